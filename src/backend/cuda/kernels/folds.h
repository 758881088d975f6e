/* Reductions and normalisations. In the common subset of C and CUDA. */
#pragma once

#include "ir/strided.h"
#include "ops/reduce/reduce.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Rows of equally spaced elements, in one real dtype. The tensors have one shape: their last axis
 * runs along a row, and the others are collapsed. Both counts are below SN_CUDA_MAX_ITEMS / 2. */
typedef struct sn_cuda_rows {
    sn_tensor output; /* for a reduction, with stride 0 along a row */
    sn_tensor input;
    int64_t count;
    int64_t length;
} sn_cuda_rows;

typedef struct sn_cuda_reduce_job {
    sn_cuda_rows rows;
    sn_reduce_kind kind; /* SUM, MEAN, MAX, MIN, L1, L2 or SUM_SQUARE */
    int parts;           /* of each row, folded by different blocks */
    float *partials;     /* parts x rows, if there are several parts */
} sn_cuda_reduce_job;

typedef enum sn_cuda_norm_kind {
    SN_CUDA_LAYER_NORM,
    SN_CUDA_RMS_NORM,
    SN_CUDA_SOFTMAX,
    SN_CUDA_LOG_SOFTMAX,
} sn_cuda_norm_kind;

/* Dense, in float32 or in the dtype of the data. `data` may be NULL. */
typedef struct sn_cuda_parameter {
    const void *data;
    bool is_float;
} sn_cuda_parameter;

typedef struct sn_cuda_norm_job {
    sn_cuda_rows rows;
    sn_cuda_norm_kind kind;
    sn_cuda_parameter scale;
    sn_cuda_parameter bias;
    float epsilon;
} sn_cuda_norm_job;

/* On dense [images, pixels, channels] of fewer than SN_CUDA_MAX_ITEMS elements. */
typedef struct sn_cuda_group_norm_job {
    void *output;
    const void *input;
    snug_dtype dtype;
    int images;
    int pixels;
    int channels;
    int groups;
    int parts; /* of each image, measured by different blocks */
    sn_cuda_parameter scale;
    sn_cuda_parameter bias;
    float epsilon;
    float *workspace; /* 2 x (parts + 1) x images x channels */
} sn_cuda_group_norm_job;

snug_status sn_cuda_reduce(snug_stream stream, const sn_cuda_reduce_job *job);
snug_status sn_cuda_normalize(snug_stream stream, const sn_cuda_norm_job *job);
snug_status sn_cuda_group_norm(snug_stream stream, const sn_cuda_group_norm_job *job);

#ifdef __cplusplus
}
#endif
