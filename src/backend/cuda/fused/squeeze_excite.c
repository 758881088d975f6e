/* The kernel class of SqueezeExcite. */
#include "backend/cuda/fused/squeeze_excite.h"

#include "backend/cuda/common/attributes.h"
#include "backend/cuda/fused/steps.h"
#include "ops/conv/epilogue.h"
#include "ops/fused/fused.h"

static bool squeeze_excite_accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return sn_node_is(node, "SqueezeExcite") && sn_cuda_takes_reals(node);
}

static bool squeeze_excite_describe(const sn_step *step, const sn_frame *frame,
                                    sn_cuda_squeeze_excite_job *job) {
    const sn_tensor input = sn_cuda_input(step, frame, 0);
    int64_t pixels = sn_tensor_count(&input) / input.dims[0] / input.dims[1];
    *job = (sn_cuda_squeeze_excite_job){
        .output = sn_cuda_output(step, frame).data,
        .input = input.data,
        .first =
            sn_cuda_fused_layer_at(step, frame, SN_EXCITE_FIRST, sn_cuda_inner_activation(step)),
        .second = sn_cuda_fused_layer_at(step, frame, SN_EXCITE_SECOND, sn_cuda_activation(step)),
        .dtype = input.dtype,
        .images = (int)input.dims[0],
        .pixels = (int)pixels,
        .channels = (int)input.dims[1],
        .hidden = (int)step->inputs[SN_EXCITE_FIRST].tensor.dims[1],
    };
    return input.dims[0] <= SN_CUDA_FUSED_LARGEST_COUNT && pixels <= SN_CUDA_FUSED_LARGEST_COUNT &&
           sn_cuda_fused_layers_fit(step);
}

static snug_status squeeze_excite_plan(sn_step *step) {
    sn_cuda_squeeze_excite_job job;
    SN_TRY(sn_cuda_verdict(squeeze_excite_describe(step, NULL, &job)));
    step->workspace_size = sn_cuda_squeeze_excite_workspace(&job);
    step->variant = step->workspace_size == 0 ? "excite in a cluster" : "excite in two passes";
    return SNUG_OK;
}

static snug_status squeeze_excite_launch(const sn_step *step, const sn_frame *frame) {
    sn_cuda_squeeze_excite_job job;
    SN_TRY(sn_cuda_verdict(squeeze_excite_describe(step, frame, &job)));
    job.workspace = sn_workspace(frame, step);
    return sn_cuda_squeeze_excite(frame->stream, &job);
}

const sn_kernel_class sn_cuda_squeeze_excite_kernel = {
    .name = "excite",
    .accepts = squeeze_excite_accepts,
    .prepare = sn_cuda_fused_prepare,
    .arrange = sn_cuda_fused_arrange,
    .plan = squeeze_excite_plan,
    .launch = squeeze_excite_launch,
};
