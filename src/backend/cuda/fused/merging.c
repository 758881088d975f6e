/* Tries the patterns of merged steps, and reads the layers that they are made of. */
#include "backend/cuda/fused/merging.h"

#include "backend/cuda/common/attributes.h"
#include "backend/cuda/common/operands.h"
#include "backend/cuda/quantized/byte_b2b.h"
#include "ops/fused/fused.h"

bool sn_cuda_merge_steps(const sn_merge_part *parts, size_t count, sn_merge *merge) {
    return sn_cuda_merge_bottleneck(parts, count, merge) ||
           sn_cuda_merge_byte_b2b(parts, count, merge) ||
           (count >= 2 && sn_cuda_merge_b2b_gemms(parts, count, merge));
}

bool sn_cuda_part_is(const sn_merge_part *part, const char *op_name) {
    const sn_step *step = &part->step;
    return sn_node_is(step->node, op_name) && step->kernel->device != NULL &&
           step->output_count == 1;
}

/* The channels make a row. An absent tensor is a matrix with no data. */
static bool describe_matrix(sn_tensor tensor, int channel_axis, snug_dtype dtype,
                            sn_cuda_matrix *matrix) {
    *matrix = (sn_cuda_matrix){tensor.data, 0};
    if (tensor.dtype == SNUG_DTYPE_NONE) {
        return true;
    }
    int64_t columns = tensor.dims[channel_axis];
    bool fits = tensor.dtype == dtype && tensor.strides[channel_axis] == 1;
    int64_t rows = 1;
    matrix->pitch = columns;
    for (int axis = tensor.rank - 1; axis >= 0; axis--) {
        if (axis != channel_axis && tensor.dims[axis] > 1) {
            matrix->pitch = rows == 1 ? tensor.strides[axis] : matrix->pitch;
            fits &= tensor.strides[axis] == rows * matrix->pitch;
            rows *= tensor.dims[axis];
        }
    }
    return fits && matrix->pitch >= columns && sn_cuda_is_small(rows * matrix->pitch) &&
           (columns | matrix->pitch) % SN_FUSED_MULTIPLE == 0 &&
           (uintptr_t)tensor.data % SN_PORT_ALIGNMENT == 0;
}

static bool is_weight(const sn_step *step, int input, snug_dtype dtype) {
    const sn_operand *operand = &step->inputs[input];
    return !sn_step_has_input(step, input) ||
           (operand->space == SN_SPACE_WEIGHTS && operand->tensor.dtype == dtype &&
            operand->alignment >= SN_PORT_ALIGNMENT && step->node->inputs[input]->is_constant &&
            !step->kernel->packing[input].is_private);
}

static bool is_pointwise_convolution(const sn_step *step) {
    const sn_tensor *input = &step->inputs[0].tensor;
    const sn_tensor *weights = &step->inputs[1].tensor;
    if (input->rank != 4 || weights->dims[2] * weights->dims[3] != 1 ||
        weights->dims[1] != input->dims[1]) {
        return false;
    }
    const sn_window window = sn_cuda_step_window(step);
    bool fits = true;
    for (int i = 0; i < 2; i++) {
        fits &= window.strides[i] == 1 && window.pads_begin[i] == 0 &&
                step->outputs[0].tensor.dims[2 + i] == input->dims[2 + i];
    }
    return fits;
}

bool sn_cuda_describe_dense_layer(const sn_merge_part *part, const sn_frame *frame,
                                  sn_cuda_dense_layer *layer) {
    const sn_step *step = &part->step;
    bool is_linear = sn_cuda_part_is(part, "Linear");
    if (!is_linear && !(sn_cuda_part_is(part, "Conv") && is_pointwise_convolution(step))) {
        return false;
    }
    const sn_tensor output = sn_cuda_output(step, frame);
    snug_dtype dtype = output.dtype;
    if (!sn_dtype_is_half(dtype) || step->input_count > SN_AFFINE_INPUT + 1 ||
        step->kernel->state != NULL || !sn_chain_is_empty(sn_cuda_chain(step)) ||
        !is_weight(step, 1, dtype) || !is_weight(step, SN_BIAS_INPUT, dtype) ||
        !is_weight(step, SN_AFFINE_INPUT, SNUG_FLOAT32) ||
        !sn_cuda_has_small_count(&step->inputs[1]) || !sn_cuda_has_small_count(step->outputs)) {
        return false;
    }
    int axis = is_linear ? output.rank - 1 : 1;
    *layer = (sn_cuda_dense_layer){
        .dtype = dtype,
        .rows = (int)(sn_tensor_count(&output) / output.dims[axis]),
        .depth = (int)step->inputs[1].tensor.dims[1],
        .columns = (int)output.dims[axis],
        .weights = sn_cuda_input(step, frame, 1).data,
        .bias = sn_cuda_input(step, frame, SN_BIAS_INPUT).data,
        .affine = sn_cuda_input(step, frame, SN_AFFINE_INPUT).data,
        .activation = sn_cuda_activation(step),
        .residual_use = sn_cuda_residual_use(step),
    };
    return describe_matrix(sn_cuda_input(step, frame, 0), axis, dtype, &layer->input) &&
           describe_matrix(sn_cuda_input(step, frame, SN_RESIDUAL_INPUT), axis, dtype,
                           &layer->residual) &&
           describe_matrix(output, axis, dtype, &layer->output);
}

snug_status sn_cuda_launch_merged(const sn_step *step, const sn_frame *frame,
                                  snug_status (*launch)(const sn_step *, const sn_frame *)) {
    sn_cuda_note_request(frame->device);
    sn_cuda_scope scope = sn_cuda_enter(frame->device);
    snug_status status = launch(step, frame);
    sn_cuda_leave(scope);
    return status;
}
