/* GroupNormalization and InstanceNormalization. */
#pragma once

#include "backend/cuda/norm/norm.h"
#include "ops/elementwise/scalar.h"

#ifdef __cplusplus
extern "C" {
#endif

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
    sn_activation activation;
    float *workspace; /* 2 x (parts + 1) x images x channels */
} sn_cuda_group_norm_job;

snug_status sn_cuda_group_norm(snug_stream stream, const sn_cuda_group_norm_job *job);

/* Its first launch alone. The workspace gets a plane of means and one of spreads for each part. */
snug_status sn_cuda_measure_parts(snug_stream stream, const sn_cuda_group_norm_job *job);

/* Its last launch alone. The workspace has a plane of means and one of factors. */
snug_status sn_cuda_apply_norm(snug_stream stream, const sn_cuda_group_norm_job *job);

#ifdef __cplusplus
}
#endif
