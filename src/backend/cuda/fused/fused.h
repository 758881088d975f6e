/* What the kernels of the operators in ops/fused/fused.h share. */
#pragma once

#include "ir/strided.h"
#include "ops/conv/epilogue_tail.h"
#include "ops/elementwise/scalar.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct sn_cuda_fused_layer {
    const void *weights; /* row-major, in the tensors' dtype */
    const float *bias;   /* NULL where the operator lets it be omitted */
    sn_activation activation;
} sn_cuda_fused_layer;

/* Rows of 16-byte vectors, which span fewer than 2^30 elements. */
typedef struct sn_cuda_matrix {
    void *data; /* NULL if it is absent */
    int64_t pitch;
} sn_cuda_matrix;

/* A Linear or a 1 x 1 convolution in 16 bits, with the epilogue of ops/conv/epilogue_tail.h. */
typedef struct sn_cuda_dense_layer {
    snug_dtype dtype;
    int rows;
    int depth;
    int columns;
    sn_cuda_matrix input;
    sn_cuda_matrix residual;
    sn_cuda_matrix output;
    const void *weights; /* dense [columns, depth] */
    const void *bias;    /* in `dtype`; may be NULL */
    const float *affine; /* may be NULL */
    sn_activation activation;
    sn_residual_use residual_use;
} sn_cuda_dense_layer;

/* A depthwise convolution whose input and output are dense with channels last, in 16 bits. All
 * addresses are aligned to 16 bytes, the sizes are within the limits that the passes keep, and the
 * output has fewer than 8 * SN_CUDA_MAX_ITEMS elements. Pairs are vertical, then horizontal. */
typedef struct sn_cuda_fused_shape {
    snug_dtype dtype;
    int images;
    int channels;
    int input_size[2];
    int output_size[2];
    int pads_begin[2];
    int window;
    int stride;
} sn_cuda_fused_shape;

#ifdef __cplusplus
}
#endif
