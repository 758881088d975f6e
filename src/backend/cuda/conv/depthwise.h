/* Depthwise convolution. */
#pragma once

#include "backend/cuda/conv/window.h"
#include "ops/elementwise/scalar.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Tensors are [N, C, H, W] in one real dtype, with channels at stride 1. */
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
snug_status sn_cuda_depthwise(snug_stream stream, const sn_cuda_depthwise_job *job);

/* Part of sn_cuda_depthwise: 16-bit vectors of channels under the common square windows. */
bool sn_cuda_tensor_cores_take_depthwise(const sn_cuda_depthwise_job *job);
snug_status sn_cuda_depthwise_on_tensor_cores(snug_stream stream, const sn_cuda_depthwise_job *job);

#ifdef __cplusplus
}
#endif
