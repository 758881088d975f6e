/* The kernels of the operators in ops/fused/fused.h. In the common subset of C and CUDA. */
#pragma once

#include "backend/cuda/kernels/kernels.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Rows of the kernel table. */
#define SN_CUDA_FUSED_KERNELS(X)                                                                   \
    X(excite) X(expansion) X(depthwise_norm) X(scaled_concat) X(summed_norm)

SN_CUDA_FUSED_KERNELS(SN_CUDA_DECLARE_KERNEL)

typedef struct sn_cuda_fused_layer {
    const void *weights; /* row-major, in the tensors' dtype */
    const float *bias;   /* NULL where the operator lets it be omitted */
    sn_activation activation;
} sn_cuda_fused_layer;

/* Input and output are dense [images, pixels, channels], and may be the same. All addresses are
 * aligned to 16 bytes, and the sizes are within the limits that the passes keep. */
typedef struct sn_cuda_excite_job {
    void *output;
    const void *input;
    float *workspace;
    sn_cuda_fused_layer first;
    sn_cuda_fused_layer second;
    snug_dtype dtype;
    int images;
    int pixels;
    int channels;
    int hidden;
} sn_cuda_excite_job;

/* Reads no address. Zero if one launch does it all. */
size_t sn_cuda_excite_workspace(const sn_cuda_excite_job *job);

snug_status sn_cuda_excite(snug_stream stream, const sn_cuda_excite_job *job);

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

typedef struct sn_cuda_expansion_job {
    void *output;
    const void *input;
    sn_cuda_fused_layer expansion;
    sn_cuda_fused_layer depthwise;
    sn_cuda_fused_shape shape;
    int depth;
} sn_cuda_expansion_job;

typedef struct sn_cuda_depthwise_norm_job {
    void *output;
    const void *input;
    const void *filters;
    const float *bias; /* may be NULL */
    const float *scale;
    const float *shift; /* may be NULL */
    sn_cuda_fused_shape shape;
    float epsilon;
} sn_cuda_depthwise_norm_job;

snug_status sn_cuda_expanded_depthwise(snug_stream stream, const sn_cuda_expansion_job *job);
snug_status sn_cuda_normalized_depthwise(snug_stream stream, const sn_cuda_depthwise_norm_job *job);

/* The parts that one launch takes. */
#define SN_CUDA_SCALED_PARTS 32

/* Here and below, tensors are dense with channels last, aligned to 16 bytes, and have fewer than
 * SN_CUDA_MAX_ITEMS elements. */
typedef struct sn_cuda_scaled_job {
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
} sn_cuda_scaled_job;

typedef struct sn_cuda_summed_job {
    void *output;
    void *sum; /* may be NULL */
    const void *terms[2];
    const float *scale;
    const float *shift; /* may be NULL */
    int64_t rows;
    int length;
    snug_dtype dtype;
    float epsilon;
} sn_cuda_summed_job;

snug_status sn_cuda_scaled_concat(snug_stream stream, const sn_cuda_scaled_job *job);
snug_status sn_cuda_summed_norm(snug_stream stream, const sn_cuda_summed_job *job);

#ifdef __cplusplus
}
#endif
