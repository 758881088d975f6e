/* ExpandedDepthwise: a 1 x 1 convolution, and the depthwise one after it. */
#pragma once

#include "backend/cuda/fused/fused.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct sn_cuda_expand_depthwise_job {
    void *output;
    const void *input;
    sn_cuda_fused_layer expansion;
    sn_cuda_fused_layer depthwise;
    sn_cuda_fused_shape shape;
    int depth;
} sn_cuda_expand_depthwise_job;

snug_status sn_cuda_expand_depthwise(snug_stream stream, const sn_cuda_expand_depthwise_job *job);

#ifdef __cplusplus
}
#endif
