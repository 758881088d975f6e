/* The kernel class of NonZero. */
#include "backend/cuda/select/nonzero.h"

#include "backend/cuda/common/operands.h"
#include "ops/select/select.h"

static bool nonzero_accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return sn_node_is(node, "NonZero") && sn_value_used(node->outputs[SN_NONZERO_MARKS]);
}

static snug_status nonzero_plan(sn_step *step) {
    return sn_cuda_verdict(sn_cuda_has_small_count(&step->inputs[0]));
}

static snug_status nonzero_launch(const sn_step *step, const sn_frame *frame) {
    const sn_tensor input = sn_cuda_input(step, frame, 0);
    sn_mark_nonzero_args args = {
        .length = sn_tensor_count(&input),
        .marks = sn_cuda_output_at(step, frame, SN_NONZERO_MARKS).data,
        .counts = sn_cuda_output_at(step, frame, SN_NONZERO_STARTS).data,
    };
    if (!sn_tensor_reshape(&input, &(sn_type){input.dtype, 1, {args.length}}, &args.input)) {
        args.input = input;
    }
    return sn_cuda_mark_nonzero(frame->stream, &args, sn_cuda_output(step, frame).data);
}

const sn_kernel_class sn_cuda_nonzero_kernel = {
    .name = "nonzero",
    .accepts = nonzero_accepts,
    .plan = nonzero_plan,
    .launch = nonzero_launch,
};
