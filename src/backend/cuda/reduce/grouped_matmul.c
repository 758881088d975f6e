/* The kernel class of GroupedMatMul. */
#include "backend/cuda/reduce/grouped_matmul.h"

#include "backend/cuda/common/operands.h"

static bool accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return sn_node_is(node, "GroupedMatMul") && sn_dtype_fits_float(node->outputs[0]->type.dtype);
}

static snug_status describe(const sn_step *step, const sn_frame *frame,
                            sn_grouped_product_args *args) {
    SN_TRY(sn_cuda_verdict(sn_cuda_reference_arguments(step, frame, args, sizeof *args)));
    snug_dtype dtype = args->output.dtype;
    return sn_cuda_verdict(args->input.dtype == dtype && args->weights.dtype == dtype &&
                           sn_cuda_has_small_count(&step->outputs[0]) &&
                           sn_cuda_is_small(args->input.dims[1]));
}

static snug_status plan(sn_step *step) {
    sn_grouped_product_args args;
    return describe(step, NULL, &args);
}

static snug_status launch(const sn_step *step, const sn_frame *frame) {
    sn_grouped_product_args args;
    SN_TRY(describe(step, frame, &args));
    return sn_cuda_grouped_matmul(frame->stream, &args);
}

const sn_kernel_class sn_cuda_grouped_matmul_kernel = {
    .name = "grouped_matmul",
    .accepts = accepts,
    .prepare = sn_cuda_convert_constants,
    .plan = plan,
    .launch = launch,
};
