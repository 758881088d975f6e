/* The kernel class of Gather, GatherElements and GatherND. */
#include "backend/cuda/movement/gather.h"

#include "backend/cuda/common/operands.h"

static bool gather_accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return sn_node_is(node, "Gather") || sn_node_is(node, "GatherElements") ||
           sn_node_is(node, "GatherND");
}

static bool gather_describe(const sn_step *step, const sn_frame *frame, sn_gather_args *args) {
    return sn_cuda_reference_arguments(step, frame, args, sizeof *args) &&
           sn_cuda_is_small(sn_tensor_count(&args->output)) &&
           args->data.tensor.dtype == args->output.dtype;
}

static snug_status gather_plan(sn_step *step) {
    sn_gather_args args;
    return sn_cuda_verdict(gather_describe(step, NULL, &args));
}

static snug_status gather_launch(const sn_step *step, const sn_frame *frame) {
    sn_gather_args args;
    SN_TRY(sn_cuda_verdict(gather_describe(step, frame, &args)));
    return sn_cuda_gather(frame->stream, &args);
}

const sn_kernel_class sn_cuda_gather_kernel = {
    .name = "gather",
    .accepts = gather_accepts,
    .prepare = sn_cuda_convert_constants,
    .plan = gather_plan,
    .launch = gather_launch,
};
