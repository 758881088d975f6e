/* The kernel class of LinearAttention. */
#include "backend/cuda/recurrent/linear_attention.h"

#include "backend/cuda/common/operands.h"

static bool accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return sn_node_is(node, "LinearAttention") && sn_dtype_fits_float(node->outputs[0]->type.dtype);
}

static snug_status describe(const sn_step *step, const sn_frame *frame,
                            sn_linear_attention_args *args) {
    SN_TRY(sn_cuda_verdict(sn_cuda_reference_arguments(step, frame, args, sizeof *args)));
    snug_dtype dtype = args->output.dtype;
    return sn_cuda_verdict(
        args->queries.dtype == dtype && args->keys.dtype == dtype && args->values.dtype == dtype &&
        (!sn_is_present(&args->decay) || args->decay.dtype == dtype) &&
        (!sn_is_present(&args->beta) || args->beta.dtype == dtype) &&
        args->keys.dims[3] <= SN_CUDA_LINEAR_ATTENTION_DEPTH &&
        sn_cuda_is_small(32 * args->output.dims[0] * args->output.dims[1] * args->output.dims[3]));
}

static snug_status plan(sn_step *step) {
    sn_linear_attention_args args;
    return describe(step, NULL, &args);
}

static snug_status launch(const sn_step *step, const sn_frame *frame) {
    sn_linear_attention_args args;
    SN_TRY(describe(step, frame, &args));
    return sn_cuda_linear_attention(frame->stream, &args);
}

const sn_kernel_class sn_cuda_linear_attention_kernel = {
    .name = "linear_attention",
    .accepts = accepts,
    .prepare = sn_cuda_convert_constants,
    .plan = plan,
    .launch = launch,
};
