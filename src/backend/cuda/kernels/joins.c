/* The kernel classes of ScaledConcat and SummedLayerNorm. */
#include "backend/cuda/kernels/fused.h"
#include "backend/cuda/kernels/operands.h"
#include "ops/fused/fused.h"

/* The first inputs are tensors in the output's dtype, and the rest weights in float32. */
static bool lies_as_asked(const sn_step *step, int tensors) {
    const sn_tensor *output = &step->outputs[0].tensor;
    bool fits = sn_tensor_count(output) < SN_CUDA_MAX_ITEMS;
    for (int i = 0; i < step->input_count; i++) {
        const sn_operand *input = &step->inputs[i];
        fits &= i < tensors ? input->tensor.dtype == output->dtype
                            : !sn_step_has_input(step, i) || (input->space == SN_SPACE_WEIGHTS &&
                                                              input->tensor.dtype == SNUG_FLOAT32);
    }
    for (int i = 0; i < step->output_count; i++) {
        fits &= step->outputs[i].tensor.dtype == SNUG_DTYPE_NONE ||
                step->outputs[i].alignment >= SN_PORT_ALIGNMENT;
    }
    return fits;
}

/* ScaledConcat. */

static bool scaled_accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return sn_node_is(node, "ScaledConcat") && sn_cuda_takes_reals(node);
}

static void scaled_arrange(const sn_step *step, sn_layout *inputs, sn_layout *outputs) {
    for (int i = 0; i < sn_scaled_parts(step->node); i++) {
        inputs[i] = SN_LAYOUT_CHANNELS_LAST;
    }
    outputs[0] = SN_LAYOUT_CHANNELS_LAST;
}

static snug_status scaled_plan(sn_step *step) {
    return sn_cuda_verdict(lies_as_asked(step, sn_scaled_parts(step->node)));
}

static snug_status scaled_launch(const sn_step *step, const sn_frame *frame) {
    const sn_tensor output = sn_cuda_output(step, frame);
    int parts = sn_scaled_parts(step->node);
    sn_cuda_scaled_job job = {
        .output = output.data,
        .scale = sn_input_address(frame, step, parts),
        .shift = sn_input_address(frame, step, parts + 1),
        .pixels = sn_tensor_count(&output) / output.dims[1],
        .dtype = output.dtype,
        .activation = sn_node_activation(step->node),
        .channels = (int)output.dims[1],
    };
    for (int first = 0; first < parts; first += SN_CUDA_SCALED_PARTS) {
        job.starts[0] = job.starts[job.count];
        job.count = SN_MIN(parts - first, SN_CUDA_SCALED_PARTS);
        for (int i = 0; i < job.count; i++) {
            job.parts[i] = sn_input_address(frame, step, first + i);
            job.starts[i + 1] = job.starts[i] + (int)step->inputs[first + i].tensor.dims[1];
        }
        SN_TRY(sn_cuda_scaled_concat(frame->stream, &job));
    }
    return SNUG_OK;
}

const sn_kernel_class sn_cuda_scaled_concat_kernel = {
    .name = "scaled concat",
    .accepts = scaled_accepts,
    .arrange = scaled_arrange,
    .plan = scaled_plan,
    .launch = scaled_launch,
};

/* SummedLayerNorm. */

static bool summed_accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return sn_node_is(node, "SummedLayerNorm");
}

static snug_status summed_prepare(sn_kernel *kernel, sn_weights *weights) {
    (void)weights;
    kernel->packing[SN_SUMMED_SCALE].dtype = SNUG_FLOAT32;
    kernel->packing[SN_SUMMED_SHIFT].dtype = SNUG_FLOAT32;
    return SNUG_OK;
}

static void summed_arrange(const sn_step *step, sn_layout *inputs, sn_layout *outputs) {
    inputs[0] = SN_LAYOUT_ROW_MAJOR;
    inputs[1] = SN_LAYOUT_ROW_MAJOR;
    for (int i = 0; i < step->output_count; i++) {
        outputs[i] = SN_LAYOUT_ROW_MAJOR;
    }
}

static snug_status summed_plan(sn_step *step) {
    return sn_cuda_verdict(lies_as_asked(step, SN_SUMMED_SCALE));
}

static snug_status summed_launch(const sn_step *step, const sn_frame *frame) {
    const sn_tensor output = sn_cuda_output(step, frame);
    int64_t length = output.dims[output.rank - 1];
    bool gives_sum = step->output_count > 1 && step->outputs[1].tensor.dtype != SNUG_DTYPE_NONE;
    const sn_cuda_summed_job job = {
        .output = output.data,
        .sum = gives_sum ? sn_address(frame, &step->outputs[1]) : NULL,
        .terms = {sn_input_address(frame, step, 0), sn_input_address(frame, step, 1)},
        .scale = sn_input_address(frame, step, SN_SUMMED_SCALE),
        .shift = sn_input_address(frame, step, SN_SUMMED_SHIFT),
        .rows = sn_tensor_count(&output) / length,
        .length = (int)length,
        .dtype = output.dtype,
        .epsilon = sn_node_float(step->node, "epsilon", 0),
    };
    return sn_cuda_summed_norm(frame->stream, &job);
}

const sn_kernel_class sn_cuda_summed_norm_kernel = {
    .name = "sum and layer norm",
    .accepts = summed_accepts,
    .prepare = summed_prepare,
    .arrange = summed_arrange,
    .plan = summed_plan,
    .launch = summed_launch,
};
