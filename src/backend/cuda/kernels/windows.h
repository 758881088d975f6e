/* Pools, depthwise convolutions and stems. In the common subset of C and CUDA. */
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

/* A convolution of a picture of at most four channels, with any strides, in float32 or in the
 * 16-bit dtype of the output. That is dense with its channels last, and has a multiple of eight. */
typedef struct sn_cuda_stem_job {
    sn_tensor output;
    sn_tensor input;
    const void *weights; /* as sn_cuda_stem_weight_at says, with zeros elsewhere */
    const float *bias;
    sn_cuda_window window;
    sn_activation activation;
} sn_cuda_stem_job;

#define SN_CUDA_STEM_CHANNELS 4

/* In elements. Taps count row by row. */
int64_t sn_cuda_stem_weight_count(int64_t filters, int64_t taps);
int64_t sn_cuda_stem_weight_at(int64_t taps, int64_t filter, int64_t tap, int64_t channel);

/* False if the weights and a tile's part of the picture are too large for shared memory. */
bool sn_cuda_stem_fits(const sn_cuda_window *window, int64_t filters);

/* An image of the output has fewer than SN_CUDA_MAX_ITEMS elements. */
snug_status sn_cuda_pool(snug_stream stream, const sn_cuda_pool_job *job);
snug_status sn_cuda_depthwise(snug_stream stream, const sn_cuda_depthwise_job *job);
snug_status sn_cuda_stem(snug_stream stream, const sn_cuda_stem_job *job);

/* Part of sn_cuda_depthwise: 16-bit vectors of channels under the common square windows. */
bool sn_cuda_tensor_cores_take_depthwise(const sn_cuda_depthwise_job *job);
snug_status sn_cuda_depthwise_on_tensor_cores(snug_stream stream, const sn_cuda_depthwise_job *job);

#ifdef __cplusplus
}
#endif
