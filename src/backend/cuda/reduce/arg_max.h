/* ArgMax and ArgMin. */
#pragma once

#include "backend/cuda/reduce/rows.h"

#ifdef __cplusplus
extern "C" {
#endif

/* One block at most takes a row, and positions are compared as floats. */
#define SN_CUDA_LONGEST_ARG_MAX (1 << 17)

/* The input holds reals, and the output int64. The first NaN beats everything. */
typedef struct sn_cuda_arg_max_job {
    sn_cuda_rows rows;
    bool seeks_minimum;
    bool prefers_last; /* among equal extremes */
} sn_cuda_arg_max_job;

snug_status sn_cuda_arg_max(snug_stream stream, const sn_cuda_arg_max_job *job);

#ifdef __cplusplus
}
#endif
