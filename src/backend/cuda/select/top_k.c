/* The kernel class of TopK. */
#include "backend/cuda/select/top_k.h"

#include "backend/cuda/common/operands.h"
#include "ops/select/select.h"

static bool top_k_accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return sn_node_is(node, "TopK") && snug_dtype_size(node->inputs[0]->type.dtype) <= 4;
}

static sn_cuda_selection top_k_describe(const sn_step *step, const sn_frame *frame,
                                        sn_top_k_args *args) {
    const sn_tensor input = sn_cuda_input(step, frame, 0);
    const sn_tensor outputs[] = {sn_cuda_output_at(step, frame, 0),
                                 sn_cuda_output_at(step, frame, 1)};
    *args = sn_top_k_tensors(step->node, &input, &outputs[0], &outputs[1]);
    int last = input.rank - 1;
    return (sn_cuda_selection){
        .input = args->input,
        .rows = sn_tensor_count(&input) / args->input.dims[last],
        .length = args->input.dims[last],
        .keep = args->values.dims[last],
        .descending = sn_node_int(step->node, "largest", 1) != 0,
    };
}

static snug_status top_k_plan(sn_step *step) {
    SN_TRY(sn_cuda_verdict(sn_cuda_has_small_count(&step->inputs[0])));
    sn_top_k_args args;
    const sn_cuda_selection selection = top_k_describe(step, NULL, &args);
    step->workspace_size = sn_cuda_selection_bytes(&selection);
    return SNUG_OK;
}

static snug_status top_k_launch(const sn_step *step, const sn_frame *frame) {
    sn_top_k_args args;
    const sn_cuda_selection selection = top_k_describe(step, frame, &args);
    return sn_cuda_top_k(frame->stream, &selection, &args, sn_workspace(frame, step));
}

const sn_kernel_class sn_cuda_top_k_kernel = {
    .name = "top_k",
    .accepts = top_k_accepts,
    .plan = top_k_plan,
    .launch = top_k_launch,
};
