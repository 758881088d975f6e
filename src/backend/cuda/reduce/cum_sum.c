/* The kernel class of CumSum. */
#include "backend/cuda/reduce/cum_sum.h"

#include "backend/cuda/common/operands.h"
#include "ops/reduce/reduce.h"

static bool accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return sn_node_is(node, "CumSum") && sn_cuda_takes_reals(node);
}

static bool describe(const sn_step *step, const sn_frame *frame, sn_cuda_cum_sum_job *job) {
    const sn_tensor input = sn_cuda_input(step, frame, 0);
    const sn_tensor axis = sn_cuda_input(step, frame, 1);
    const sn_tensor output = sn_cuda_output(step, frame);
    job->is_exclusive = sn_node_int(step->node, "exclusive", 0) != 0;
    job->is_reversed = sn_node_int(step->node, "reverse", 0) != 0;
    return sn_cuda_find_rows(&output, &input, sn_node_reduce_axes(step->node, input.rank, &axis),
                             &job->rows) &&
           sn_cuda_suits_whole_rows(job->rows.count, job->rows.length);
}

static snug_status plan(sn_step *step) {
    sn_cuda_cum_sum_job job;
    return sn_cuda_verdict(describe(step, NULL, &job));
}

static snug_status launch(const sn_step *step, const sn_frame *frame) {
    sn_cuda_cum_sum_job job;
    SN_TRY(sn_cuda_verdict(describe(step, frame, &job)));
    return sn_cuda_cum_sum(frame->stream, &job);
}

const sn_kernel_class sn_cuda_cum_sum_kernel = {
    .name = "cum_sum",
    .accepts = accepts,
    .plan = plan,
    .launch = launch,
};
