/* A network's first convolution, straight from the caller's picture. */
#pragma once

#include "backend/cuda/conv/window.h"
#include "ops/elementwise/scalar.h"

#ifdef __cplusplus
extern "C" {
#endif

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
snug_status sn_cuda_stem(snug_stream stream, const sn_cuda_stem_job *job);

#ifdef __cplusplus
}
#endif
