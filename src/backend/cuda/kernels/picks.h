/* The jobs of the kernels that sort, select and sample. */
#pragma once

#include "backend/cuda/kernels/items.h"
#include "ops/index/elements.h"
#include "ops/sample/elements.h"
#include "ops/select/elements.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Finds the first `keep` elements of each row, in order, as records: a key in the high half and
 * an index in the low. Elements have at most 32 bits, and are fewer than SN_CUDA_MAX_ITEMS / 2. */
typedef struct sn_cuda_ranking {
    sn_tensor input; /* rows lie along the last axis */
    int64_t rows;
    int64_t length;
    int64_t keep;
    bool descending;
    bool filters; /* scores that fail `rule` come last, as records of all ones */
    sn_suppression rule;
} sn_cuda_ranking;

size_t sn_cuda_ranking_bytes(const sn_cuda_ranking *ranking);

/* The records, [rows, keep], lie in the workspace. */
snug_status sn_cuda_rank(snug_stream stream, const sn_cuda_ranking *ranking, void *workspace,
                         const uint64_t **records);

/* `args` has no order. */
snug_status sn_cuda_top_k(snug_stream stream, const sn_cuda_ranking *ranking,
                          const sn_top_k_args *args, void *workspace);

typedef struct sn_cuda_suppression_job {
    sn_cuda_ranking scores;
    sn_tensor boxes;
    sn_tensor output; /* may be absent */
    int64_t *total;
} sn_cuda_suppression_job;

size_t sn_cuda_suppression_bytes(const sn_cuda_suppression_job *job);
snug_status sn_cuda_suppress(snug_stream stream, const sn_cuda_suppression_job *job,
                             void *workspace);

/* Each does the work of the element function with these arguments. */
snug_status sn_cuda_running_total(snug_stream stream, const sn_running_total_args *args);
snug_status sn_cuda_roi_align(snug_stream stream, const sn_roi_align_args *args);

/* The same, followed by the running total. */
snug_status sn_cuda_mark_nonzero(snug_stream stream, const sn_mark_nonzero_args *args,
                                 int64_t *total);

/* As an sn_scatter_mover. */
snug_status sn_cuda_scatter_runs(snug_stream stream, const sn_scatter_claimed_args *args);

#ifdef __cplusplus
}
#endif
