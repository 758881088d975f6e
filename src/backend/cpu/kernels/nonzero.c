/* NonZero's marking of row-major booleans and float32. */
#include "backend/cpu/kernels/reference.h"

static bool accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return sn_node_is(node, "NonZero") && (node->inputs[0]->type.dtype == SNUG_BOOL ||
                                           node->inputs[0]->type.dtype == SNUG_FLOAT32);
}

static void arrange(const sn_step *step, sn_layout *inputs, sn_layout *outputs) {
    (void)step;
    (void)outputs;
    inputs[0] = SN_LAYOUT_ROW_MAJOR;
}

static uint32_t mark_word(const sn_tensor *input, int64_t first, int64_t count) {
    uint32_t marks = 0;
    for (int64_t bit = 0; bit < count && input->dtype == SNUG_BOOL; bit++) {
        marks |= (uint32_t)(((const uint8_t *)input->data)[first + bit] != 0) << bit;
    }
    for (int64_t bit = 0; bit < count && input->dtype == SNUG_FLOAT32; bit++) {
        marks |= (uint32_t)(((const float *)input->data)[first + bit] != 0) << bit;
    }
    return marks;
}

static void mark_tiles(const void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const sn_mark_nonzero_args *args = context;
    for (int64_t tile = begin; tile < end; tile++) {
        args->counts[tile] = 0;
        for (int64_t word = tile * SN_TILE_WORDS; word < (tile + 1) * SN_TILE_WORDS; word++) {
            uint32_t marks =
                mark_word(&args->input, 32 * word, SN_MIN(32, args->length - 32 * word));
            args->counts[tile] += sn_count_bits(marks);
            if (args->marks != NULL) {
                args->marks[word] = marks;
            }
        }
    }
}

static bool substitute(const sn_device *device, int element, const void *arguments, int64_t count) {
    if (element == SN_ELEMENT_mark_nonzero) {
        sn_cpu_parallel(device, count, 2 * SN_TILE_BITS, mark_tiles, arguments);
    }
    return element == SN_ELEMENT_mark_nonzero;
}

static snug_status launch(const sn_step *step, const sn_frame *frame) {
    return sn_cpu_launch_substituted(step, frame, substitute);
}

const sn_kernel_class sn_cpu_nonzero = {
    .name = "nonzero",
    .accepts = accepts,
    .arrange = arrange,
    .plan = sn_cpu_plan_substituted,
    .launch = launch,
};
