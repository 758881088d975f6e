/* The kernel classes of MaxPool on bytes, and of the casts to and from FP8, with or without a norm.
 */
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

static bool is_norm(const sn_node *node) {
    return sn_node_is(node, "LayerNormFp8");
}

static bool accepts_cast(const sn_device *device, const sn_node *node) {
    (void)device;
    return sn_node_is(node, "EncodeFp8") || sn_node_is(node, "DecodeFp8") || is_norm(node);
}

static snug_status prepare_cast(sn_kernel *kernel, sn_weights *weights) {
    (void)weights;
    for (int i = 1; i < kernel->node->input_count; i++) {
        kernel->packing[i].dtype = SNUG_FLOAT32;
    }
    return SNUG_OK;
}

/* The kernel can reorder the outer axes, but not the innermost: the planner does that first, where
 * the readers wish for it. */
static void arrange_cast(const sn_step *step, sn_layout *inputs, sn_layout *outputs) {
    sn_layout wish = is_norm(step->node) ? SN_LAYOUT_ROW_MAJOR : step->node->outputs[0]->layout;
    const sn_tensor *input = &step->inputs[0].tensor;
    int last = input->rank - 1;
    if (last > 0 && input->strides[last] == 1 &&
        (wish == SN_LAYOUT_ROW_MAJOR || wish == SN_LAYOUT_ANY)) {
        outputs[0] = SN_LAYOUT_ROW_MAJOR;
    } else if (wish != SN_LAYOUT_ANY) {
        outputs[0] = wish;
        inputs[0] = sn_tensor_has_layout(input, wish) ? SN_LAYOUT_ANY : wish;
    }
}

static snug_status plan_cast(sn_step *step) {
    sn_tensor ends[] = {step->outputs[0].tensor, step->inputs[0].tensor};
    if (!is_norm(step->node)) {
        sn_tensors_collapse(ends, SN_COUNT_OF(ends));
    }
    int last = ends[0].rank - 1;
    bool encodes = !sn_node_is(step->node, "DecodeFp8");
    *(sn_cuda_fp8_cast *)step->state = (sn_cuda_fp8_cast){
        .codes = ends[!encodes],
        .reals = ends[encodes],
        .scale = sn_node_float(step->node, "scale", 1),
        .encodes = encodes,
        .epsilon = is_norm(step->node) ? sn_node_float(step->node, "epsilon", 0) : 0,
    };
    bool fits =
        ends[encodes].dtype != SNUG_FLOAT64 &&
        sn_cuda_is_small(sn_tensor_count(&ends[0]) / (is_norm(step->node) ? 1 : SN_FP8_RUN));
    for (int i = 1; i < step->input_count; i++) {
        fits &= !sn_step_has_input(step, i) || (step->inputs[i].tensor.dtype == SNUG_FLOAT32 &&
                                                step->inputs[i].alignment >= SN_BYTE_VECTOR);
    }
    return sn_cuda_verdict(fits && has_vectors(&step->outputs[0], &ends[0], last, SN_FP8_RUN) &&
                           has_vectors(&step->inputs[0], &ends[1], last, SN_FP8_RUN));
}

static snug_status launch_cast(const sn_step *step, const sn_frame *frame) {
    sn_cuda_fp8_cast cast = *(const sn_cuda_fp8_cast *)step->state;
    cast.codes.data = sn_address(frame, cast.encodes ? &step->outputs[0] : &step->inputs[0]);
    cast.reals.data = sn_address(frame, cast.encodes ? &step->inputs[0] : &step->outputs[0]);
    cast.gains = sn_cuda_input(step, frame, 1).data;
    cast.shifts = sn_cuda_input(step, frame, 2).data;
    return sn_cuda_run_fp8_cast(frame->stream, &cast);
}

const sn_kernel_class sn_cuda_fp8_cast_kernel = {
    .name = "fp8_cast",
    .accepts = accepts_cast,
    .prepare = prepare_cast,
    .arrange = arrange_cast,
    .plan = plan_cast,
    .step_state_size = sizeof(sn_cuda_fp8_cast),
    .launch = launch_cast,
};
