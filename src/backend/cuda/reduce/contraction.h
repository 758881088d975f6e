/* Reductions of any kind over any axes, and Einsum: a reduction of a product of tensors. */
#pragma once

#include "ops/reduce/reduce.h"

#ifdef __cplusplus
extern "C" {
#endif

#define SN_CUDA_MOST_FACTORS 3

/* All tensors have one real dtype. */
typedef struct sn_cuda_contraction_job {
    /* The output, then the factors, over the axes that stay. */
    sn_tensor kept[1 + SN_CUDA_MOST_FACTORS];
    /* The factors over the axes that are reduced. Only their sizes and strides count. */
    sn_tensor reduced[SN_CUDA_MOST_FACTORS];
    int factors;
    sn_reduce_kind kind; /* any but LP */
} sn_cuda_contraction_job;

/* Merges the job's axes. False if it is better left to the reference kernel. */
bool sn_cuda_settle_contraction(sn_cuda_contraction_job *job);

snug_status sn_cuda_contract(snug_stream stream, const sn_cuda_contraction_job *job);

#ifdef __cplusplus
}
#endif
