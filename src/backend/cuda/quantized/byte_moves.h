/* The kernels between the layers on bytes. In the common subset of C and CUDA. */
#pragma once

#include "backend/cuda/quantized/byte_gemm.h"
#include "ops/quantize/layer_elements.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A MaxPool of int8 or uint8, whose pixels are aligned vectors. */
typedef struct sn_cuda_byte_pool {
    sn_cuda_pixels input, output;
    sn_cuda_byte_window window;
    int32_t vectors; /* of a pixel */
} sn_cuda_byte_pool;

snug_status sn_cuda_run_byte_pool(snug_stream stream, const sn_cuda_byte_pool *pool);

/* Between FP8 and a real dtype. The tensors' last axes are aligned runs. */
typedef struct sn_cuda_fp8_cast {
    sn_tensor codes, reals;
    float scale;
    bool encodes;
    const float *gains; /* not NULL if the last axis is normalised first */
    const float *shifts;
    float epsilon;
} sn_cuda_fp8_cast;

snug_status sn_cuda_run_fp8_cast(snug_stream stream, const sn_cuda_fp8_cast *cast);

#ifdef __cplusplus
}
#endif
