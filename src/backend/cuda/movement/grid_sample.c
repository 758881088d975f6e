/* The kernel class of GridSample. */
#include "backend/cuda/movement/grid_sample.h"

#include "backend/cuda/common/operands.h"

static bool accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return sn_node_is(node, "GridSample") && sn_cuda_takes_reals(node);
}

/* The input is read as it lies: a few points of a large picture would not repay copying it. */
static void arrange(const sn_step *step, sn_layout *inputs, sn_layout *outputs) {
    (void)inputs;
    sn_layout wish = step->node->outputs[0]->layout;
    outputs[0] = wish == SN_LAYOUT_CHANNELS_LAST ? wish : SN_LAYOUT_ROW_MAJOR;
}

static bool takes_volumes(const sn_step *step) {
    sn_grid_sample_args args;
    return step->outputs[0].tensor.rank == 5 && sn_cuda_has_small_count(&step->inputs[0]) &&
           sn_cuda_reference_arguments(step, NULL, &args, sizeof args) && args.tap_bits < 2;
}

static snug_status plan(sn_step *step) {
    return sn_cuda_verdict((step->outputs[0].tensor.rank == 4 || takes_volumes(step)) &&
                           sn_cuda_has_small_count(&step->outputs[0]));
}

static snug_status launch(const sn_step *step, const sn_frame *frame) {
    sn_grid_sample_args args;
    SN_TRY(sn_cuda_verdict(sn_cuda_reference_arguments(step, frame, &args, sizeof args)));
    return sn_cuda_grid_sample(frame->stream, &args);
}

const sn_kernel_class sn_cuda_grid_sample_kernel = {
    .name = "grid_sample",
    .accepts = accepts,
    .arrange = arrange,
    .plan = plan,
    .launch = launch,
};
