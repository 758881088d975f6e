/* The epilogue as a kernel of its own, for library calls that cannot apply it. */
#pragma once

#include "ir/strided.h"
#include "ops/conv/epilogue_tail.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The epilogue of ops/conv/epilogue_tail.h, in place on rows x channels. */
typedef struct sn_cuda_epilogue_args {
    void *data;
    const void *bias;      /* may be NULL */
    const void *residual;  /* may be NULL; in the dtype of `data` */
    snug_dtype dtype;      /* float32, float16 or bfloat16 */
    snug_dtype bias_dtype; /* float32, or `dtype` */
    int64_t rows;
    int64_t channels;
    int64_t gap; /* elements between the rows of `data` */
    int64_t residual_gap;
    sn_activation activation;
    const float *affine; /* may be NULL */
    sn_residual_use residual_use;
} sn_cuda_epilogue_args;

snug_status sn_cuda_epilogue(snug_stream stream, const sn_cuda_epilogue_args *args);

#ifdef __cplusplus
}
#endif
