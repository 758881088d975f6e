/* Finds the steps that run as back-to-back GEMMs: the two layers of a narrow MLP, or the layer that
 * ends a residual block, perhaps with its shortcut, and the one that begins the next. */
#include "backend/cuda/fused/b2b_gemms.h"

#include "backend/cuda/fused/merging.h"
#include "ops/conv/epilogue.h"

static bool lie_alike(const sn_cuda_dense_layer *writer, const sn_cuda_dense_layer *reader,
                      int columns, const sn_cuda_matrix *read) {
    return writer->dtype == reader->dtype && writer->rows == reader->rows &&
           writer->columns == columns && writer->output.pitch == read->pitch;
}

/* Describes the last two of `count` parts. */
static bool describe_pair(const sn_merge_part *parts, int count, const sn_frame *frame,
                          sn_cuda_b2b_job *job) {
    const sn_merge_part *first = &parts[count - 2];
    const sn_merge_part *second = first + 1;
    if (first->step.output_count != 1 || !sn_part_reads(second, 0, first) ||
        !sn_cuda_describe_dense_layer(first, frame, &job->first) ||
        !sn_cuda_describe_dense_layer(second, frame, &job->second)) {
        return false;
    }
    job->keeps_hidden = first->lifetime > 1 || (count == 2 && job->first.residual.data != NULL);
    return lie_alike(&job->first, &job->second, job->second.depth, &job->second.input) &&
           job->first.affine == NULL && job->first.residual_use == SN_RESIDUAL_EARLY &&
           (job->second.residual_use == SN_RESIDUAL_EARLY ||
            job->second.residual_use == SN_RESIDUAL_LATE);
}

static bool describe_shortcut(const sn_merge_part *parts, const sn_frame *frame,
                              sn_cuda_b2b_job *job) {
    const sn_cuda_dense_layer *shortcut = &job->shortcut;
    if (parts[0].lifetime != 1 || !sn_part_reads(&parts[1], SN_RESIDUAL_INPUT, &parts[0]) ||
        !sn_cuda_describe_dense_layer(&parts[0], frame, &job->shortcut) ||
        !lie_alike(shortcut, &job->first, job->first.columns, &job->first.residual)) {
        return false;
    }
    job->first.residual.data = NULL;
    return shortcut->activation.code == SN_CODE_NONE && shortcut->affine == NULL &&
           shortcut->residual.data == NULL;
}

static bool describe(const sn_merge_part *parts, int count, const sn_frame *frame,
                     sn_cuda_b2b_job *job) {
    job->shortcut = (sn_cuda_dense_layer){0};
    return describe_pair(parts, count, frame, job) &&
           (count == 2 || describe_shortcut(parts, frame, job));
}

static snug_status launch_b2b(const sn_step *step, const sn_frame *frame) {
    const sn_merged *merged = step->state;
    sn_cuda_b2b_job job;
    describe(merged->parts, merged->merge.count, frame, &job);
    return sn_cuda_b2b_gemms(frame->stream, &job);
}

static snug_status launch(const sn_step *step, const sn_frame *frame) {
    return sn_cuda_launch_merged(step, frame, launch_b2b);
}

static const sn_kernel_class b2b_class = {.name = "back-to-back GEMMs", .launch = launch};

/* 0 unless input 1 looks like the weights of a Linear or a 1 x 1 convolution. */
static int64_t dense_columns(const sn_merge_part *part) {
    if (!sn_step_has_input(&part->step, 1)) {
        return 0;
    }
    const sn_tensor *weights = &part->step.inputs[1].tensor;
    bool is_dense =
        weights->rank == 2 || (weights->rank == 4 && weights->dims[2] * weights->dims[3] == 1);
    return is_dense ? weights->dims[0] : 0;
}

bool sn_cuda_merge_b2b_gemms(const sn_merge_part *parts, size_t count, sn_merge *merge) {
    bool has_shortcut = count >= 3 && parts->step.output_count == 1 &&
                        sn_part_reads(&parts[1], SN_RESIDUAL_INPUT, &parts[0]);
    int taken = has_shortcut ? 3 : 2;
    /* Every step of every new size comes here, and this dismisses most before they are described.
     */
    int64_t columns = dense_columns(&parts[taken - 1]);
    if (columns == 0 || columns > SN_CUDA_B2B_MOST_COLUMNS ||
        dense_columns(&parts[taken - 2]) < columns) {
        return false;
    }
    sn_cuda_b2b_job job;
    if (!describe(parts, taken, NULL, &job) || !sn_cuda_b2b_pays(&job)) {
        return false;
    }
    unsigned first = 1u << (taken - 2);
    unsigned second = first << 1;
    *merge = (sn_merge){
        .kind = &b2b_class,
        .count = taken,
        .links = taken - 1,
        .skipped = (has_shortcut ? 1 : 0) | (job.keeps_hidden ? 0 : first),
        .in_place = (has_shortcut ? 0 : first) | second,
    };
    return true;
}
