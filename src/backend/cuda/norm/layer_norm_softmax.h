/* Layer-, RMS- and LpNormalization, Softmax, LogSoftmax and SoftArgMax, which share one launch
 * function. */
#pragma once

#include "backend/cuda/norm/norm.h"
#include "backend/cuda/reduce/rows.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum sn_cuda_norm_kind {
    SN_CUDA_LAYER_NORM,
    SN_CUDA_RMS_NORM,
    SN_CUDA_L2_NORM,
    SN_CUDA_SOFTMAX,
    SN_CUDA_LOG_SOFTMAX,
    SN_CUDA_SOFT_ARG_MAX, /* the scale holds the bins, and the output may be float32 in any case */
} sn_cuda_norm_kind;

typedef struct sn_cuda_norm_job {
    sn_cuda_rows rows;
    sn_cuda_norm_kind kind;
    sn_cuda_parameter scale;
    sn_cuda_parameter bias;
    float epsilon;
} sn_cuda_norm_job;

snug_status sn_cuda_normalize(snug_stream stream, const sn_cuda_norm_job *job);

#ifdef __cplusplus
}
#endif
