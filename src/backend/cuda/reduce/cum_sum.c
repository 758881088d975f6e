/* The kernel class of CumSum, CumProd and LogCumSumExp. */
#include "backend/cuda/reduce/cum_sum.h"

#include "backend/cuda/common/operands.h"
#include "ops/element.h"

static bool accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return (sn_node_is(node, "CumSum") || sn_node_is(node, "CumProd") ||
            sn_node_is(node, "LogCumSumExp")) &&
           sn_cuda_takes_reals(node);
}

static bool describe(const sn_step *step, const sn_frame *frame, sn_cuda_cum_sum_job *job) {
    const sn_tensor input = sn_cuda_input(step, frame, 0);
    const sn_tensor given = sn_cuda_input(step, frame, 1);
    int64_t axis =
        sn_step_has_input(step, 1) ? sn_load_int(&given, 0) : sn_node_int(step->node, "axis", 0);
    const sn_tensor output = sn_cuda_output(step, frame);
    job->kind = sn_node_is(step->node, "CumSum")    ? SN_SCAN_SUM
                : sn_node_is(step->node, "CumProd") ? SN_SCAN_PRODUCT
                                                    : SN_SCAN_LOG_SUM_EXP;
    job->is_exclusive = sn_node_int(step->node, "exclusive", 0) != 0;
    job->is_reversed = sn_node_int(step->node, "reverse", 0) != 0;
    return sn_cuda_find_rows(&output, &input, 1u << (axis < 0 ? axis + input.rank : axis),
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
