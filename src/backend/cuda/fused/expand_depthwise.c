/* The kernel class of ExpandedDepthwise. */
#include "backend/cuda/fused/expand_depthwise.h"

#include "backend/cuda/common/attributes.h"
#include "backend/cuda/fused/steps.h"
#include "ops/conv/epilogue.h"
#include "ops/fused/fused.h"

static bool expand_depthwise_accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return sn_node_is(node, "ExpandedDepthwise") && sn_dtype_is_half(node->inputs[0]->type.dtype);
}

static bool expand_depthwise_describe(const sn_step *step, const sn_frame *frame,
                                      sn_cuda_expand_depthwise_job *job) {
    *job = (sn_cuda_expand_depthwise_job){
        .output = sn_cuda_output(step, frame).data,
        .input = sn_cuda_input(step, frame, 0).data,
        .expansion =
            sn_cuda_fused_layer_at(step, frame, SN_EXPANSION, sn_cuda_inner_activation(step)),
        .depthwise = sn_cuda_fused_layer_at(step, frame, 1, sn_cuda_activation(step)),
        .depth = (int)step->inputs[0].tensor.dims[1],
    };
    return sn_cuda_describe_fused_shape(step, &job->shape) && sn_cuda_fused_layers_fit(step);
}

static snug_status expand_depthwise_plan(sn_step *step) {
    sn_cuda_expand_depthwise_job job;
    return sn_cuda_verdict(expand_depthwise_describe(step, NULL, &job));
}

static snug_status expand_depthwise_launch(const sn_step *step, const sn_frame *frame) {
    sn_cuda_expand_depthwise_job job;
    SN_TRY(sn_cuda_verdict(expand_depthwise_describe(step, frame, &job)));
    return sn_cuda_expand_depthwise(frame->stream, &job);
}

const sn_kernel_class sn_cuda_expand_depthwise_kernel = {
    .name = "expanded depthwise",
    .accepts = expand_depthwise_accepts,
    .prepare = sn_cuda_fused_prepare,
    .arrange = sn_cuda_fused_arrange,
    .plan = expand_depthwise_plan,
    .launch = expand_depthwise_launch,
};
