/* ScaledConcat: a concatenation with a scale and a shift for each channel. */
#pragma once

#include "backend/cuda/fused/fused.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The parts that one launch takes. */
#define SN_CUDA_SCALED_PARTS 32

/* Tensors are dense with channels last, aligned to 16 bytes, and have fewer than
 * SN_CUDA_MAX_ITEMS elements. */
typedef struct sn_cuda_scaled_concat_job {
    void *output;
    const void *parts[SN_CUDA_SCALED_PARTS];
    const float *scale;
    const float *shift;
    int64_t pixels; /* of all images */
    snug_dtype dtype;
    sn_activation activation;
    int channels;
    int count;
    int starts[SN_CUDA_SCALED_PARTS + 1]; /* each part's first channel, then the last one's end */
} sn_cuda_scaled_concat_job;

snug_status sn_cuda_scaled_concat(snug_stream stream, const sn_cuda_scaled_concat_job *job);

#ifdef __cplusplus
}
#endif
