/* RotaryEmbedding of float32, a head of one token at a time. */
#include "backend/cpu/kernels/reference.h"

enum {
    POSITIONS = 3
};

static bool accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    bool fits = sn_node_is(node, "RotaryEmbedding") && node->outputs[0]->type.dtype == SNUG_FLOAT32;
    for (int input = 0; input < POSITIONS && fits; input++) {
        fits = node->inputs[input]->type.dtype == SNUG_FLOAT32;
    }
    return fits;
}

static void arrange(const sn_step *step, sn_layout *inputs, sn_layout *outputs) {
    for (int input = 0; input < POSITIONS; input++) {
        const sn_tensor *tensor = &step->inputs[input].tensor;
        bool has_rows = sn_axis_is_contiguous(tensor, tensor->rank - 1);
        inputs[input] = has_rows ? SN_LAYOUT_ANY : SN_LAYOUT_ROW_MAJOR;
    }
    outputs[0] = SN_LAYOUT_ROW_MAJOR;
}

/* Pairs start `step` apart, and their two elements lie `gap` apart. */
static inline __attribute__((always_inline)) void rotate(float *output, const float *input,
                                                         const float *cosines, const float *sines,
                                                         int64_t pairs, int64_t step, int64_t gap) {
#pragma omp simd
    for (int64_t pair = 0; pair < pairs; pair++) {
        float first = input[pair * step];
        float second = input[pair * step + gap];
        output[pair * step] = first * cosines[pair] - second * sines[pair];
        output[pair * step + gap] = second * cosines[pair] + first * sines[pair];
    }
}

static void rotate_head(const sn_rotary_args *args, int64_t sample, int64_t head, int64_t token) {
    const float *input =
        (float *)args->input.data + sn_offset_of(&args->input, sample, head, token, 0);
    float *output =
        (float *)args->output.data + sn_offset_of(&args->output, sample, head, token, 0);
    int64_t row = sample;
    if (sn_is_present(&args->positions)) {
        row = sn_get_index(&args->positions, sample, token, args->sines.dims[0], args->fault);
        token = 0;
    }
    int64_t pairs = row >= 0 ? args->pairs : 0;
    row = SN_MAX(row, 0);
    const float *cosines =
        (float *)args->cosines.data + sn_offset_of(&args->cosines, row, token, 0, 0);
    const float *sines = (float *)args->sines.data + sn_offset_of(&args->sines, row, token, 0, 0);
    if (args->interleaved) {
        rotate(output, input, cosines, sines, pairs, 2, 1);
    } else {
        rotate(output, input, cosines, sines, pairs, 1, pairs);
    }
    for (int64_t column = 2 * pairs; column < args->input.dims[3]; column++) {
        output[column] = input[column];
    }
}

static void rotate_heads(const void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const sn_rotary_args *args = context;
    sn_cpu_cursor cursor = sn_cpu_cursor_at(args->input.dims, 3, begin);
    for (int64_t index = begin; index < end; index++, sn_cpu_cursor_advance(&cursor)) {
        rotate_head(args, cursor.at[0], cursor.at[1], cursor.at[2]);
    }
}

static snug_status launch(const sn_step *step, const sn_frame *frame) {
    sn_rotary_args args;
    SN_TRY(SN_REFERENCE_ARGUMENTS(step, frame, rotary, &args));
    sn_cpu_parallel(frame->device, sn_dims_product(args.input.dims, 3),
                    40 + (double)args.input.dims[3], rotate_heads, &args);
    return SNUG_OK;
}

const sn_kernel_class sn_cpu_rotary = {
    .name = "rotary",
    .accepts = accepts,
    .arrange = arrange,
    .launch = launch,
};
