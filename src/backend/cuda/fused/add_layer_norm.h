/* SummedLayerNorm: a sum of two tensors, and its layer norm. */
#pragma once

#include "backend/cuda/fused/fused.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Tensors are dense, aligned to 16 bytes, and have fewer than SN_CUDA_MAX_ITEMS elements. */
typedef struct sn_cuda_add_layer_norm_job {
    void *output;
    void *sum; /* may be NULL */
    const void *terms[2];
    const float *scale;
    const float *shift; /* may be NULL */
    int64_t rows;
    int length;
    snug_dtype dtype;
    float epsilon;
} sn_cuda_add_layer_norm_job;

snug_status sn_cuda_add_layer_norm(snug_stream stream, const sn_cuda_add_layer_norm_job *job);

#ifdef __cplusplus
}
#endif
