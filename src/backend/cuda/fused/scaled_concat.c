/* The kernel class of ScaledConcat. */
#include "backend/cuda/fused/scaled_concat.h"

#include "backend/cuda/common/attributes.h"
#include "backend/cuda/fused/steps.h"
#include "ops/fused/fused.h"

static bool scaled_accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return sn_node_is(node, "ScaledConcat") && sn_cuda_takes_reals(node);
}

static void scaled_arrange(const sn_step *step, sn_layout *inputs, sn_layout *outputs) {
    for (int i = 0; i < sn_scaled_parts(step->node); i++) {
        inputs[i] = SN_LAYOUT_CHANNELS_LAST;
    }
    outputs[0] = SN_LAYOUT_CHANNELS_LAST;
}

static snug_status scaled_plan(sn_step *step) {
    return sn_cuda_verdict(sn_cuda_fused_tensors_fit(step, sn_scaled_parts(step->node)));
}

static snug_status scaled_launch(const sn_step *step, const sn_frame *frame) {
    const sn_tensor output = sn_cuda_output(step, frame);
    int parts = sn_scaled_parts(step->node);
    sn_cuda_scaled_concat_job job = {
        .output = output.data,
        .scale = sn_input_address(frame, step, parts),
        .shift = sn_input_address(frame, step, parts + 1),
        .pixels = sn_tensor_count(&output) / output.dims[1],
        .dtype = output.dtype,
        .activation = sn_cuda_activation(step),
        .channels = (int)output.dims[1],
    };
    for (int first = 0; first < parts; first += SN_CUDA_SCALED_PARTS) {
        job.starts[0] = job.starts[job.count];
        job.count = SN_MIN(parts - first, SN_CUDA_SCALED_PARTS);
        for (int i = 0; i < job.count; i++) {
            job.parts[i] = sn_input_address(frame, step, first + i);
            job.starts[i + 1] = job.starts[i] + (int)step->inputs[first + i].tensor.dims[1];
        }
        SN_TRY(sn_cuda_scaled_concat(frame->stream, &job));
    }
    return SNUG_OK;
}

const sn_kernel_class sn_cuda_scaled_concat_kernel = {
    .name = "scaled concat",
    .accepts = scaled_accepts,
    .arrange = scaled_arrange,
    .plan = scaled_plan,
    .launch = scaled_launch,
};
