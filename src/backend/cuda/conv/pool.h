/* MaxPool and AveragePool. */
#pragma once

#include "backend/cuda/conv/window.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Tensors are [N, C, H, W] in one real dtype, with channels at stride 1. */
typedef struct sn_cuda_pool_job {
    sn_tensor output;
    sn_tensor input;
    sn_cuda_window window;
    bool is_max;
    bool counts_pads;
} sn_cuda_pool_job;

/* An image of the output has fewer than SN_CUDA_MAX_ITEMS elements. */
snug_status sn_cuda_pool(snug_stream stream, const sn_cuda_pool_job *job);

#ifdef __cplusplus
}
#endif
