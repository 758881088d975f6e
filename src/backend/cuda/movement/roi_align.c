/* The kernel class of RoiAlign. */
#include "backend/cuda/movement/roi_align.h"

#include "backend/cuda/common/operands.h"

static bool roi_align_accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return sn_node_is(node, "RoiAlign") && sn_cuda_takes_reals(node);
}

static void roi_align_arrange(const sn_step *step, sn_layout *inputs, sn_layout *outputs) {
    inputs[0] = sn_cuda_unless_innermost(&step->inputs[0].tensor, 1, SN_LAYOUT_CHANNELS_LAST);
    outputs[0] = SN_LAYOUT_CHANNELS_LAST;
}

static snug_status roi_align_plan(sn_step *step) {
    return sn_cuda_verdict(sn_cuda_has_small_count(&step->outputs[0]));
}

static snug_status roi_align_launch(const sn_step *step, const sn_frame *frame) {
    sn_roi_align_args args;
    SN_TRY(sn_cuda_verdict(sn_cuda_reference_arguments(step, frame, &args, sizeof args)));
    return sn_cuda_roi_align(frame->stream, &args);
}

const sn_kernel_class sn_cuda_roi_align_kernel = {
    .name = "roi_align",
    .accepts = roi_align_accepts,
    .arrange = roi_align_arrange,
    .plan = roi_align_plan,
    .launch = roi_align_launch,
};
