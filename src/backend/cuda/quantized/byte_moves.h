/* The kernels between the layers on bytes. In the common subset of C and CUDA. */
#pragma once

#include "backend/cuda/quantized/byte_gemm.h"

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

#define SN_FP8_RUN 8

/* Rows of aligned runs, between FP8 and a real dtype. Pitches count elements. */
typedef struct sn_cuda_fp8_cast {
    void *codes, *reals;
    int64_t codes_pitch, reals_pitch;
    int64_t rows, runs;
    snug_dtype dtype;
    float scale;
    bool encodes;
} sn_cuda_fp8_cast;

snug_status sn_cuda_run_fp8_cast(snug_stream stream, const sn_cuda_fp8_cast *cast);

#ifdef __cplusplus
}
#endif
