/* The kernel class of ArgMax and ArgMin. */
#include "backend/cuda/reduce/arg_max.h"

#include "backend/cuda/common/operands.h"
#include "ops/reduce/reduce.h"
#include "ops/rules.h"

static bool accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    if (!sn_node_is(node, "ArgMax") && !sn_node_is(node, "ArgMin")) {
        return false;
    }
    snug_dtype dtype = node->inputs[0]->type.dtype;
    return dtype == SNUG_FLOAT32 || sn_dtype_is_half(dtype);
}

static bool describe(const sn_step *step, const sn_frame *frame, sn_cuda_arg_max_job *job) {
    const sn_tensor input = sn_cuda_input(step, frame, 0);
    unsigned axes = 1U << sn_node_axis(step->node, 0, input.rank);
    sn_tensor output = sn_cuda_output(step, frame);
    output = sn_reduce_keep_axes(&output, input.rank, axes);
    output = sn_tensor_broadcast(&output, &input);
    job->seeks_minimum = sn_node_is(step->node, "ArgMin");
    job->prefers_last = sn_node_int(step->node, "select_last_index", 0) != 0;
    return sn_cuda_find_rows(&output, &input, axes, &job->rows) &&
           job->rows.length <= SN_CUDA_LONGEST_ARG_MAX;
}

static snug_status plan(sn_step *step) {
    sn_cuda_arg_max_job job;
    return sn_cuda_verdict(describe(step, NULL, &job));
}

static snug_status launch(const sn_step *step, const sn_frame *frame) {
    sn_cuda_arg_max_job job;
    SN_TRY(sn_cuda_verdict(describe(step, frame, &job)));
    return sn_cuda_arg_max(frame->stream, &job);
}

const sn_kernel_class sn_cuda_arg_max_kernel = {
    .name = "arg_max",
    .accepts = accepts,
    .plan = plan,
    .launch = launch,
};
