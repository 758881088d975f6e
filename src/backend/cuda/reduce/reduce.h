/* Reductions, global pools among them. */
#pragma once

#include "backend/cuda/reduce/rows.h"
#include "ops/reduce/reduce.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct sn_cuda_reduce_job {
    sn_cuda_rows rows;
    sn_reduce_kind kind; /* SUM, MEAN, MAX, MIN, L1, L2 or SUM_SQUARE */
    int parts;           /* of each row, folded by different blocks */
    float *partials;     /* parts x rows, if there are several parts */
} sn_cuda_reduce_job;

snug_status sn_cuda_reduce(snug_stream stream, const sn_cuda_reduce_job *job);

#ifdef __cplusplus
}
#endif
