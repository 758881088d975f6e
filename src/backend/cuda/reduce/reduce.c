/* The kernel class of the reductions and the global pools. */
#include "backend/cuda/reduce/reduce.h"

#include "backend/cuda/common/operands.h"

static bool reduce_accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    sn_reduce_kind kind = sn_node_reduce_kind(node);
    return (kind == SN_REDUCE_SUM || kind == SN_REDUCE_MEAN || kind == SN_REDUCE_MAX ||
            kind == SN_REDUCE_MIN || kind == SN_REDUCE_L1 || kind == SN_REDUCE_L2 ||
            kind == SN_REDUCE_SUM_SQUARE) &&
           sn_cuda_takes_reals(node);
}

static bool reduce_describe(const sn_step *step, const sn_frame *frame, sn_cuda_reduce_job *job) {
    const sn_tensor input = sn_cuda_input(step, frame, 0);
    const sn_tensor listed = sn_cuda_input(step, frame, 1);
    unsigned axes = sn_node_reduce_axes(step->node, input.rank, &listed);
    sn_tensor output = sn_cuda_output(step, frame);
    output = sn_reduce_keep_axes(&output, input.rank, axes);
    output = sn_tensor_broadcast(&output, &input);
    *job = (sn_cuda_reduce_job){.kind = sn_node_reduce_kind(step->node)};
    if (!sn_cuda_find_rows(&output, &input, axes, &job->rows)) {
        return false;
    }
    job->parts = sn_cuda_row_parts(step, job->rows.count, job->rows.length);
    return true;
}

static snug_status reduce_plan(sn_step *step) {
    sn_cuda_reduce_job job;
    SN_TRY(sn_cuda_verdict(reduce_describe(step, NULL, &job)));
    step->workspace_size = job.parts > 1 ? (size_t)(job.parts * job.rows.count) * sizeof(float) : 0;
    return SNUG_OK;
}

static snug_status reduce_launch(const sn_step *step, const sn_frame *frame) {
    sn_cuda_reduce_job job;
    SN_TRY(sn_cuda_verdict(reduce_describe(step, frame, &job)));
    job.partials = job.parts > 1 ? sn_workspace(frame, step) : NULL;
    return sn_cuda_reduce(frame->stream, &job);
}

const sn_kernel_class sn_cuda_reduce_kernel = {
    .name = "reduce",
    .accepts = reduce_accepts,
    .plan = reduce_plan,
    .launch = reduce_launch,
};
