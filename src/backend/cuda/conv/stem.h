/* A network's first convolution, straight from the caller's picture. It has two kernels: one works
 * on small regions, and the other walks down strips, which suits large windows and allows a pool.
 */
#pragma once

#include "backend/cuda/conv/window.h"
#include "ops/conv/stem.h"
#include "ops/elementwise/scalar.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The picture has any strides, and is in float32 or in `dtype`. The filters are a multiple of
 * eight, and the output has fewer than SN_CUDA_MAX_ITEMS pixels. */
typedef struct sn_cuda_stem_job {
    sn_tensor output; /* with its channels innermost */
    sn_tensor input;
    const void *weights; /* where the kernel's `weight_at` says, with zeros elsewhere */
    const float *bias;
    sn_cuda_window window;
    sn_activation activation;
    snug_dtype dtype; /* this and the next are the convolution's */
    int sizes[2];
    sn_cuda_window pool; /* 1 x 1 if there is none */
    sn_coding coding;
} sn_cuda_stem_job;

/* Weights are counted in elements. `dims` and `at` are a filter, a channel, a row and a column. */
int64_t sn_cuda_stem_weight_count(const int64_t *dims);
int64_t sn_cuda_stem_weight_at(const int64_t *dims, const int64_t *at);

/* False if the weights and a region's part of the picture are too large for shared memory. */
bool sn_cuda_stem_fits(const sn_cuda_window *window, int64_t filters);

/* Takes no pool. Offsets within one channel of a picture must fit in an int. */
snug_status sn_cuda_stem(snug_stream stream, const sn_cuda_stem_job *job);

/* The same three by strips, for what sn_is_simple_stem accepts. */
int64_t sn_cuda_strip_weight_count(const int64_t *dims);
int64_t sn_cuda_strip_weight_at(const int64_t *dims, const int64_t *at);
snug_status sn_cuda_strip_stem(snug_stream stream, const sn_cuda_stem_job *job);

#define SN_CUDA_MOST_STRIP_FILTERS (65535 * 64)

#ifdef __cplusplus
}
#endif
