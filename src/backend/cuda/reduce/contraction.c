/* Prepares contractions, and is the kernel class of Einsum. */
#include "backend/cuda/reduce/contraction.h"

#include "backend/cuda/common/operands.h"
#include "backend/cuda/reduce/rows.h"
#include "ops/algebra/elements.h"

bool sn_cuda_settle_contraction(sn_cuda_contraction_job *job) {
    sn_tensors_collapse(job->kept, 1 + job->factors);
    sn_tensors_collapse(job->reduced, job->factors);
    return sn_cuda_suits_whole_rows(sn_tensor_count(&job->kept[0]),
                                    sn_tensor_count(&job->reduced[0]));
}

static bool accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return sn_node_is(node, "Einsum") && node->input_count <= SN_CUDA_MOST_FACTORS &&
           sn_cuda_takes_reals(node);
}

static bool describe(const sn_step *step, const sn_frame *frame, sn_cuda_contraction_job *job) {
    sn_einsum_args args;
    if (!sn_cuda_reference_arguments(step, frame, &args, sizeof args)) {
        return false;
    }
    job->kind = SN_REDUCE_SUM;
    job->factors = args.count;
    job->kept[0] = args.output;
    for (int i = 0; i < args.count; i++) {
        if (args.factors[i].dtype != args.output.dtype) {
            return false;
        }
        job->kept[1 + i] = args.factors[i];
        job->reduced[i] = args.summed[i];
    }
    return sn_cuda_settle_contraction(job);
}

static snug_status plan(sn_step *step) {
    sn_cuda_contraction_job job;
    return sn_cuda_verdict(describe(step, NULL, &job));
}

static snug_status launch(const sn_step *step, const sn_frame *frame) {
    sn_cuda_contraction_job job;
    SN_TRY(sn_cuda_verdict(describe(step, frame, &job)));
    return sn_cuda_contract(frame->stream, &job);
}

const sn_kernel_class sn_cuda_einsum_kernel = {
    .name = "einsum",
    .accepts = accepts,
    .plan = plan,
    .launch = launch,
};
