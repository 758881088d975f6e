/* The kernel class of the reductions and the global pools. */
#include "backend/cuda/reduce/reduce.h"

#include "backend/cuda/common/operands.h"
#include "backend/cuda/reduce/contraction.h"

static sn_reduce_kind kind_of(const sn_node *node) {
    sn_reduce_kind kind = sn_node_reduce_kind(node);
    int64_t power = kind == SN_REDUCE_LP ? sn_node_int(node, "p", 2) : 0;
    return power == 1 ? SN_REDUCE_L1 : power == 2 ? SN_REDUCE_L2 : kind;
}

static bool reduce_accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    sn_reduce_kind kind = kind_of(node);
    return kind != SN_REDUCE_NONE && kind != SN_REDUCE_LP && sn_cuda_takes_reals(node);
}

/* Gives the output the input's shape, and returns the axes that are reduced. */
static unsigned find_operands(const sn_step *step, const sn_frame *frame, sn_tensor *output,
                              sn_tensor *input) {
    *input = sn_cuda_input(step, frame, 0);
    const sn_tensor listed = sn_cuda_input(step, frame, 1);
    unsigned axes = sn_node_reduce_axes(step->node, input->rank, &listed);
    *output = sn_cuda_output(step, frame);
    *output = sn_reduce_keep_axes(output, input->rank, axes);
    *output = sn_tensor_broadcast(output, input);
    return axes;
}

static bool reduce_describe(const sn_step *step, const sn_frame *frame, sn_cuda_reduce_job *job) {
    sn_tensor output;
    sn_tensor input;
    unsigned axes = find_operands(step, frame, &output, &input);
    *job = (sn_cuda_reduce_job){.kind = kind_of(step->node)};
    if (job->kind == SN_REDUCE_PROD || job->kind == SN_REDUCE_LOG_SUM ||
        job->kind == SN_REDUCE_LOG_SUM_EXP ||
        !sn_cuda_find_rows(&output, &input, axes, &job->rows)) {
        return false;
    }
    job->parts = sn_cuda_row_parts(step, job->rows.count, job->rows.length);
    return true;
}

/* For what reduce_describe refuses. */
static bool describe_contraction(const sn_step *step, const sn_frame *frame,
                                 sn_cuda_contraction_job *job) {
    sn_tensor output;
    sn_tensor input;
    unsigned axes = find_operands(step, frame, &output, &input);
    job->kind = kind_of(step->node);
    job->factors = 1;
    job->kept[0] = sn_cuda_keep_axes(output, ~axes);
    job->kept[1] = sn_cuda_keep_axes(input, ~axes);
    job->reduced[0] = sn_cuda_keep_axes(input, axes);
    return sn_cuda_settle_contraction(job);
}

static snug_status reduce_plan(sn_step *step) {
    sn_cuda_reduce_job job;
    if (!reduce_describe(step, NULL, &job)) {
        sn_cuda_contraction_job contraction;
        return sn_cuda_verdict(describe_contraction(step, NULL, &contraction));
    }
    step->workspace_size = job.parts > 1 ? (size_t)(job.parts * job.rows.count) * sizeof(float) : 0;
    return SNUG_OK;
}

static snug_status reduce_launch(const sn_step *step, const sn_frame *frame) {
    sn_cuda_reduce_job job;
    if (!reduce_describe(step, frame, &job)) {
        sn_cuda_contraction_job contraction;
        SN_TRY(sn_cuda_verdict(describe_contraction(step, frame, &contraction)));
        return sn_cuda_contract(frame->stream, &contraction);
    }
    job.partials = job.parts > 1 ? sn_workspace(frame, step) : NULL;
    return sn_cuda_reduce(frame->stream, &job);
}

const sn_kernel_class sn_cuda_reduce_kernel = {
    .name = "reduce",
    .accepts = reduce_accepts,
    .plan = reduce_plan,
    .launch = reduce_launch,
};
