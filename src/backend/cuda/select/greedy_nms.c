/* The kernel class of GreedyNms. */
#include "backend/cuda/select/greedy_nms.h"

#include "backend/cuda/common/operands.h"

static bool greedy_accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return sn_node_is(node, "GreedyNms");
}

static snug_status greedy_plan(sn_step *step) {
    return sn_cuda_verdict(sn_cuda_has_small_count(&step->inputs[0]));
}

static snug_status greedy_launch(const sn_step *step, const sn_frame *frame) {
    const sn_tensor boxes = sn_cuda_input(step, frame, 0);
    const sn_tensor groups = sn_cuda_input(step, frame, 1);
    const sn_tensor kept = sn_cuda_output(step, frame);
    const sn_greedy_nms_args args = sn_greedy_nms_arguments(step->node, &boxes, &groups, &kept);
    return sn_cuda_greedy_nms(frame->stream, &args);
}

const sn_kernel_class sn_cuda_greedy_nms_kernel = {
    .name = "greedy nms",
    .accepts = greedy_accepts,
    .plan = greedy_plan,
    .launch = greedy_launch,
};
