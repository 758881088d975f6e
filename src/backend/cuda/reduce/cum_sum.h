/* CumSum, CumProd and LogCumSumExp. */
#pragma once

#include "backend/cuda/reduce/rows.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum sn_cuda_scan_kind {
    SN_SCAN_SUM,
    SN_SCAN_PRODUCT,
    SN_SCAN_LOG_SUM_EXP,
} sn_cuda_scan_kind;

typedef struct sn_cuda_cum_sum_job {
    sn_cuda_scan_kind kind;
    sn_cuda_rows rows;
    bool is_exclusive;
    bool is_reversed;
} sn_cuda_cum_sum_job;

snug_status sn_cuda_cum_sum(snug_stream stream, const sn_cuda_cum_sum_job *job);

#ifdef __cplusplus
}
#endif
