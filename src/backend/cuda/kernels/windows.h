/* Pools and depthwise convolutions over pictures. In the common subset of C and CUDA. */
#pragma once

#include "ir/strided.h"
#include "ops/elementwise/scalar.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Pairs are vertical, then horizontal. Every coordinate that a window touches fits in an int. */
typedef struct sn_cuda_window {
    int kernel[2];
    int strides[2];
    int dilations[2];
    int pads_begin[2];
    int pads_end[2];
} sn_cuda_window;

/* Tensors are [N, C, H, W] in one real dtype, with channels at stride 1. */
typedef struct sn_cuda_pool_job {
    sn_tensor output;
    sn_tensor input;
    sn_cuda_window window;
    bool is_max;
    bool counts_pads;
} sn_cuda_pool_job;

typedef struct sn_cuda_depthwise_job {
    sn_tensor output;
    sn_tensor input;
    sn_tensor residual;  /* may be absent */
    const void *weights; /* dense [height, width, C] in the tensors' dtype */
    const float *bias;
    sn_cuda_window window;
    sn_activation activation;
} sn_cuda_depthwise_job;

/* An image of the output has fewer than SN_CUDA_MAX_ITEMS elements. */
snug_status sn_cuda_pool(snug_stream stream, const sn_cuda_pool_job *job);
snug_status sn_cuda_depthwise(snug_stream stream, const sn_cuda_depthwise_job *job);

#ifdef __cplusplus
}
#endif
