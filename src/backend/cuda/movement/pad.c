/* The kernel class of Pad and Tile. */
#include "backend/cuda/movement/pad.h"

#include "backend/cuda/common/operands.h"

static bool pad_accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return sn_node_is(node, "Pad") || sn_node_is(node, "Tile");
}

static bool pad_describe(const sn_step *step, const sn_frame *frame, sn_pad_args *args) {
    if (!sn_cuda_reference_arguments(step, frame, args, sizeof *args)) {
        return false;
    }
    for (int axis = 0; axis < args->input.rank; axis++) {
        if (!sn_cuda_is_small(args->input.dims[axis]) || !sn_cuda_is_small(args->before[axis])) {
            return false;
        }
    }
    snug_dtype dtype = args->output.dtype;
    return sn_cuda_is_small(sn_tensor_count(&args->output)) && args->input.dtype == dtype &&
           (args->fill.dtype == dtype || args->fill.dtype == SNUG_DTYPE_NONE);
}

static snug_status pad_plan(sn_step *step) {
    sn_pad_args args;
    return sn_cuda_verdict(pad_describe(step, NULL, &args));
}

static snug_status pad_launch(const sn_step *step, const sn_frame *frame) {
    sn_pad_args args;
    SN_TRY(sn_cuda_verdict(pad_describe(step, frame, &args)));
    return sn_cuda_pad(frame->stream, &args);
}

const sn_kernel_class sn_cuda_pad_kernel = {
    .name = "pad",
    .accepts = pad_accepts,
    .prepare = sn_cuda_convert_constants,
    .plan = pad_plan,
    .launch = pad_launch,
};
