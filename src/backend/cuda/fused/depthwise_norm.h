/* NormalizedDepthwise: a depthwise convolution, and the layer norm after it. */
#pragma once

#include "backend/cuda/fused/fused.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct sn_cuda_depthwise_norm_job {
    void *output;
    const void *input;
    const void *filters;
    const float *bias; /* may be NULL */
    const float *scale;
    const float *shift; /* may be NULL */
    sn_cuda_fused_shape shape;
    float epsilon;
} sn_cuda_depthwise_norm_job;

snug_status sn_cuda_depthwise_norm(snug_stream stream, const sn_cuda_depthwise_norm_job *job);

#ifdef __cplusplus
}
#endif
