/* An elementwise chain from one tensor of bytes to another, as a table of its 256 results. Files
 * that quantise every operator write an activation such as SiLU as a long chain of this kind. */
#include "backend/cpu/quantized/loops/routines.h"
#include "ops/evaluate.h"
#include "ops/quantize/layer.h"
#include "ops/traits.h"

#define CODES 256
#define RUN 4096 /* the most elements in a piece of work */

typedef struct lookup_kernel {
    uint8_t table[CODES];
    uint8_t differences[CODES]; /* as sn_byte_routines.look_up takes the table */
} lookup_kernel;

static bool accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return node->op->emit != NULL && node->input_count == 1 &&
           sn_dtype_is_byte(node->inputs[0]->type.dtype) &&
           sn_dtype_is_byte(node->outputs[0]->type.dtype) && !sn_node_can_fault(node);
}

static snug_status prepare(sn_kernel *kernel, sn_weights *image) {
    (void)image;
    lookup_kernel *state = kernel->state = sn_alloc(1, sizeof *state);
    if (state == NULL) {
        return sn_fail_host_memory();
    }
    kernel->overwritable = SN_INPUT(0);
    kernel->strided_output = true;
    uint8_t codes[CODES];
    for (int code = 0; code < CODES; code++) {
        codes[code] = (uint8_t)code;
    }
    const sn_node *node = kernel->node;
    const sn_fact input = {.type = {node->inputs[0]->type.dtype, 1, {CODES}}, .data = codes};
    SN_TRY(sn_evaluate(node, &input, &(sn_type){node->outputs[0]->type.dtype, 1, {CODES}},
                       (void *[]){state->table}));
    for (int code = 0; code < CODES; code++) {
        uint8_t before = code % (CODES / 2) >= 16 ? state->table[code - 16] : 0;
        state->differences[code] = state->table[code] ^ before;
    }
    return SNUG_OK;
}

/* The state is the output and the input, with joint axes. */
static snug_status plan(sn_step *step) {
    sn_tensor *ends = step->state;
    ends[0] = step->outputs[0].tensor;
    ends[1] = step->inputs[0].tensor;
    sn_tensors_collapse(ends, 2);
    return SNUG_OK;
}

static void look_up_run(const sn_kernel *kernel, uint8_t *to, int64_t to_step, const uint8_t *from,
                        int64_t from_step, int64_t count) {
    const lookup_kernel *state = kernel->state;
    const sn_byte_routines *routines = sn_cpu(kernel->device)->bytes;
    int64_t done = routines != NULL && to_step == 1 && from_step == 1
                       ? routines->look_up(to, from, count, state->differences)
                       : 0;
#pragma GCC unroll 8
    for (int64_t i = done; i < count; i++) {
        to[i * to_step] = state->table[from[i * from_step]];
    }
}

static void look_up(const void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const sn_cpu_job *job = context;
    const sn_tensor *ends = job->step->state;
    uint8_t *output = sn_address(job->frame, &job->step->outputs[0]);
    const uint8_t *input = sn_input_address(job->frame, job->step, 0);
    int last = ends[0].rank - 1;
    int64_t length = ends[0].dims[last];
    int64_t at = begin * RUN;
    int64_t stop = SN_MIN(end * RUN, sn_tensor_count(&ends[0]));
    sn_cpu_cursor row = sn_cpu_cursor_at(ends[0].dims, last, at / length);
    for (int64_t x = at % length; at < stop; x = 0, sn_cpu_cursor_advance(&row)) {
        int64_t count = SN_MIN(length - x, stop - at);
        int64_t to = sn_cpu_cursor_offset(&row, ends[0].strides) + x * ends[0].strides[last];
        int64_t from = sn_cpu_cursor_offset(&row, ends[1].strides) + x * ends[1].strides[last];
        look_up_run(job->step->kernel, output + to, ends[0].strides[last], input + from,
                    ends[1].strides[last], count);
        at += count;
    }
}

static snug_status launch(const sn_step *step, const sn_frame *frame) {
    sn_cpu_parallel(frame->device, sn_divide_up(sn_tensor_count(&step->outputs[0].tensor), RUN),
                    RUN, look_up, &(sn_cpu_job){step, frame});
    return SNUG_OK;
}

const sn_kernel_class sn_cpu_byte_lookup = {
    .name = "int8 lookup",
    .accepts = accepts,
    .prepare = prepare,
    .release = sn_cpu_release_kernel,
    .plan = plan,
    .step_state_size = 2 * sizeof(sn_tensor),
    .launch = launch,
};
