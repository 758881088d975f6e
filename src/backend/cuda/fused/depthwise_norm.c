/* The kernel class of NormalizedDepthwise. */
#include "backend/cuda/fused/depthwise_norm.h"

#include "backend/cuda/fused/steps.h"
#include "ops/conv/epilogue.h"
#include "ops/fused/fused.h"

static bool norm_accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return sn_node_is(node, "NormalizedDepthwise") && sn_dtype_is_half(node->inputs[0]->type.dtype);
}

static snug_status norm_prepare(sn_kernel *kernel, sn_weights *weights) {
    SN_TRY(sn_cuda_fused_prepare(kernel, weights));
    kernel->packing[SN_NORMALIZED_SCALE].dtype = SNUG_FLOAT32;
    return SNUG_OK;
}

static snug_status norm_plan(sn_step *step) {
    sn_cuda_fused_shape shape;
    return sn_cuda_verdict(sn_cuda_describe_fused_shape(step, &shape) &&
                           sn_cuda_fused_layers_fit(step));
}

static snug_status norm_launch(const sn_step *step, const sn_frame *frame) {
    sn_cuda_depthwise_norm_job job = {
        .output = sn_cuda_output(step, frame).data,
        .input = sn_input_address(frame, step, 0),
        .filters = sn_input_address(frame, step, 1),
        .bias = sn_input_address(frame, step, SN_BIAS_INPUT),
        .scale = sn_input_address(frame, step, SN_NORMALIZED_SCALE),
        .shift = sn_input_address(frame, step, SN_NORMALIZED_SHIFT),
        .epsilon = sn_node_float(step->node, "epsilon", 0),
    };
    SN_TRY(sn_cuda_verdict(sn_cuda_describe_fused_shape(step, &job.shape)));
    return sn_cuda_depthwise_norm(frame->stream, &job);
}

const sn_kernel_class sn_cuda_depthwise_norm_kernel = {
    .name = "depthwise and norm",
    .accepts = norm_accepts,
    .prepare = norm_prepare,
    .arrange = sn_cuda_fused_arrange,
    .plan = norm_plan,
    .launch = norm_launch,
};
