/* The kernel class of NonMaxSuppression. */
#include "backend/cuda/select/nms.h"

#include "backend/cuda/common/operands.h"
#include "ops/select/select.h"

static bool nms_accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return sn_node_is(node, "NonMaxSuppression");
}

static sn_cuda_nms_job nms_describe(const sn_step *step, const sn_frame *frame) {
    sn_tensor inputs[SN_NMS_INPUTS];
    for (int i = 0; i < SN_NMS_INPUTS; i++) {
        inputs[i] = sn_cuda_input(step, frame, i);
    }
    const sn_tensor scores = inputs[SN_NMS_SCORES];
    return (sn_cuda_nms_job){
        .scores =
            {
                .input = scores,
                .rows = scores.dims[0] * scores.dims[1],
                .length = scores.dims[2],
                .keep = scores.dims[2],
                .descending = true,
                .filters = true,
                .rule = sn_read_suppression(step->node, inputs),
            },
        .boxes = inputs[SN_NMS_BOXES],
        .output = sn_cuda_output_at(step, frame, 1),
        .total = sn_cuda_output_at(step, frame, 0).data,
    };
}

static snug_status nms_plan(sn_step *step) {
    SN_TRY(sn_cuda_verdict(sn_cuda_has_small_count(&step->inputs[SN_NMS_SCORES])));
    const sn_cuda_nms_job job = nms_describe(step, NULL);
    step->workspace_size = sn_cuda_nms_bytes(&job);
    return SNUG_OK;
}

static snug_status nms_launch(const sn_step *step, const sn_frame *frame) {
    const sn_cuda_nms_job job = nms_describe(step, frame);
    return sn_cuda_nms(frame->stream, &job, sn_workspace(frame, step));
}

const sn_kernel_class sn_cuda_nms_kernel = {
    .name = "suppression",
    .accepts = nms_accepts,
    .plan = nms_plan,
    .launch = nms_launch,
};
