/* The kernel class of GreedyNms. */
#include "backend/cuda/select/greedy_nms.h"

#include "backend/cuda/common/operands.h"

static bool greedy_accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return sn_node_is(node, "GreedyNms") &&
           sn_dtype_fits_float(node->inputs[SN_GREEDY_SCORES]->type.dtype);
}

static sn_greedy_nms_args greedy_describe(const sn_step *step, const sn_frame *frame) {
    sn_tensor inputs[SN_GREEDY_INPUTS];
    sn_tensor outputs[SN_GREEDY_OUTPUTS];
    for (int i = 0; i < SN_GREEDY_INPUTS; i++) {
        inputs[i] = sn_cuda_input(step, frame, i);
    }
    for (int i = 0; i < SN_GREEDY_OUTPUTS; i++) {
        outputs[i] = sn_cuda_output_at(step, frame, i);
    }
    return sn_greedy_nms_arguments(step->node, inputs, outputs);
}

static snug_status greedy_plan(sn_step *step) {
    SN_TRY(sn_cuda_verdict(sn_cuda_has_small_count(&step->inputs[SN_GREEDY_SCORES])));
    const sn_greedy_nms_args args = greedy_describe(step, NULL);
    step->workspace_size = sn_cuda_greedy_nms_bytes(&args);
    return SNUG_OK;
}

static snug_status greedy_launch(const sn_step *step, const sn_frame *frame) {
    sn_greedy_nms_args args = greedy_describe(step, frame);
    args.workspace = sn_workspace(frame, step);
    return sn_cuda_greedy_nms(frame->stream, &args);
}

const sn_kernel_class sn_cuda_greedy_nms_kernel = {
    .name = "greedy nms",
    .accepts = greedy_accepts,
    .plan = greedy_plan,
    .launch = greedy_launch,
};
