/* The kernel classes of MaxPool on bytes, and of the casts to and from FP8. */
#include "backend/cuda/quantized/byte_moves.h"

#include "backend/cuda/quantized/operands.h"
#include "ops/quantize/layer.h"

/* A thread visits the taps in the padding too; the reference kernel does not. */
#define MOST_POOL_TAPS (1 << 16)

/* True if the first element and every step along an axis but `inner` are whole vectors. */
static bool has_vectors(const sn_operand *operand, const sn_tensor *tensor, int inner, int length) {
    bool aligned = operand->alignment >= SN_BYTE_VECTOR && tensor->strides[inner] == 1 &&
                   tensor->dims[inner] % length == 0;
    for (int axis = 0; axis < tensor->rank; axis++) {
        aligned &= axis == inner || tensor->dims[axis] == 1 || tensor->strides[axis] % length == 0;
    }
    return aligned;
}

static bool accepts_pool(const sn_device *device, const sn_node *node) {
    (void)device;
    int rank = node->outputs[0]->type.rank;
    return sn_node_is(node, "MaxPool") && node->output_count == 1 && (rank == 3 || rank == 4) &&
           sn_dtype_is_byte(node->outputs[0]->type.dtype);
}

static snug_status prepare_pool(sn_kernel *kernel, sn_weights *weights) {
    (void)weights;
    kernel->strided_output = true;
    return SNUG_OK;
}

static void arrange_pool(const sn_step *step, sn_layout *inputs, sn_layout *outputs) {
    outputs[0] = SN_LAYOUT_CHANNELS_LAST;
    inputs[0] = sn_cuda_unless_innermost(&step->inputs[0].tensor, 1, outputs[0]);
}

static snug_status plan_pool(sn_step *step) {
    sn_cuda_byte_pool *pool = step->state;
    const sn_tensor *input = &step->inputs[0].tensor;
    const sn_tensor *output = &step->outputs[0].tensor;
    const sn_window window = sn_node_window(step->node, input, NULL);
    pool->input = sn_cuda_pixels_of(*input);
    pool->output = sn_cuda_pixels_of(*output);
    pool->vectors = (int32_t)(input->dims[1] / SN_BYTE_VECTOR);
    return sn_cuda_verdict(sn_cuda_byte_window_of(&window, &pool->input, &pool->window) &&
                           window.kernel[0] * window.kernel[1] <= MOST_POOL_TAPS &&
                           sn_cuda_is_small(sn_tensor_count(output) / SN_BYTE_VECTOR) &&
                           has_vectors(&step->inputs[0], input, 1, SN_BYTE_VECTOR) &&
                           has_vectors(&step->outputs[0], output, 1, SN_BYTE_VECTOR));
}

static snug_status launch_pool(const sn_step *step, const sn_frame *frame) {
    sn_cuda_byte_pool pool = *(const sn_cuda_byte_pool *)step->state;
    pool.input.data = sn_address(frame, &step->inputs[0]);
    pool.output.data = sn_address(frame, &step->outputs[0]);
    return sn_cuda_run_byte_pool(frame->stream, &pool);
}

const sn_kernel_class sn_cuda_byte_pool_kernel = {
    .name = "byte_pool",
    .accepts = accepts_pool,
    .prepare = prepare_pool,
    .arrange = arrange_pool,
    .plan = plan_pool,
    .step_state_size = sizeof(sn_cuda_byte_pool),
    .launch = launch_pool,
};

static bool accepts_cast(const sn_device *device, const sn_node *node) {
    (void)device;
    return sn_node_is(node, "EncodeFp8") || sn_node_is(node, "DecodeFp8");
}

/* The kernel changes no layout, so the planner does that first where the readers wish for it. */
static void arrange_cast(const sn_step *step, sn_layout *inputs, sn_layout *outputs) {
    sn_layout wish = step->node->outputs[0]->layout;
    const sn_tensor *input = &step->inputs[0].tensor;
    if (wish != SN_LAYOUT_ANY && !sn_tensor_has_layout(input, wish)) {
        inputs[0] = outputs[0] = wish;
    }
}

static snug_status plan_cast(sn_step *step) {
    sn_tensor ends[] = {step->outputs[0].tensor, step->inputs[0].tensor};
    sn_tensors_collapse(ends, SN_COUNT_OF(ends));
    int last = ends[0].rank - 1;
    bool encodes = sn_node_is(step->node, "EncodeFp8");
    *(sn_cuda_fp8_cast *)step->state = (sn_cuda_fp8_cast){
        .codes_pitch = ends[!encodes].strides[0],
        .reals_pitch = ends[encodes].strides[0],
        .rows = last > 0 ? ends[0].dims[0] : 1,
        .runs = ends[0].dims[last] / SN_FP8_RUN,
        .dtype = ends[encodes].dtype,
        .scale = sn_node_float(step->node, "scale", 1),
        .encodes = encodes,
    };
    return sn_cuda_verdict(last <= 1 && sn_cuda_is_small(sn_tensor_count(&ends[0]) / SN_FP8_RUN) &&
                           has_vectors(&step->outputs[0], &ends[0], last, SN_FP8_RUN) &&
                           has_vectors(&step->inputs[0], &ends[1], last, SN_FP8_RUN));
}

static snug_status launch_cast(const sn_step *step, const sn_frame *frame) {
    sn_cuda_fp8_cast cast = *(const sn_cuda_fp8_cast *)step->state;
    cast.codes = sn_address(frame, cast.encodes ? &step->outputs[0] : &step->inputs[0]);
    cast.reals = sn_address(frame, cast.encodes ? &step->inputs[0] : &step->outputs[0]);
    return sn_cuda_run_fp8_cast(frame->stream, &cast);
}

const sn_kernel_class sn_cuda_fp8_cast_kernel = {
    .name = "fp8_cast",
    .accepts = accepts_cast,
    .arrange = arrange_cast,
    .plan = plan_cast,
    .step_state_size = sizeof(sn_cuda_fp8_cast),
    .launch = launch_cast,
};
