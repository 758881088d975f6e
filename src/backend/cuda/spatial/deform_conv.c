/* The kernel class of DeformConv. */
#include "backend/cuda/spatial/deform_conv.h"

#include "backend/cuda/common/operands.h"

static bool accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return sn_node_is(node, "DeformConv") && sn_cuda_takes_reals(node);
}

static snug_status plan(sn_step *step) {
    const sn_tensor *output = &step->outputs[0].tensor;
    bool fits = output->rank == 4 && output->dims[1] <= UINT16_MAX &&
                sn_cuda_has_small_count(&step->outputs[0]);
    for (int i = 0; i < step->input_count; i++) {
        fits &= !sn_step_has_input(step, i) || (step->inputs[i].tensor.dtype == output->dtype &&
                                                sn_cuda_has_small_count(&step->inputs[i]));
    }
    return sn_cuda_verdict(fits);
}

static snug_status launch(const sn_step *step, const sn_frame *frame) {
    sn_deform_args args;
    SN_TRY(sn_cuda_verdict(sn_cuda_reference_arguments(step, frame, &args, sizeof args)));
    return sn_cuda_deform_conv(frame->stream, &args);
}

const sn_kernel_class sn_cuda_deform_conv_kernel = {
    .name = "deform_conv",
    .accepts = accepts,
    .prepare = sn_cuda_convert_constants,
    .plan = plan,
    .launch = launch,
};
