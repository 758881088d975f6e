/* CumSum. */
#pragma once

#include "backend/cuda/reduce/rows.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct sn_cuda_cum_sum_job {
    sn_cuda_rows rows;
    bool is_exclusive;
    bool is_reversed;
} sn_cuda_cum_sum_job;

snug_status sn_cuda_cum_sum(snug_stream stream, const sn_cuda_cum_sum_job *job);

#ifdef __cplusplus
}
#endif
