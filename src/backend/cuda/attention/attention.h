/* Attention that never stores its scores. In the common subset of C and CUDA. */
#pragma once

#include "ops/linalg/elements.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Each agrees with the reference kernel. The mask is in float32 or in the one dtype of the rest,
 * which only an output of FP8 does not share. The output and every axis have fewer than
 * SN_CUDA_MAX_ITEMS / 2 elements. */
snug_status sn_cuda_attend_plainly(snug_stream stream, const sn_attend_args *args);

/* For heads of at most 128 elements that are whole, aligned vectors. Floats multiply as tf32. */
bool sn_cuda_tensor_cores_attend(const sn_attend_args *args);
snug_status sn_cuda_attend_on_tensor_cores(snug_stream stream, const sn_attend_args *args);

/* For such heads in 16 bits on Hopper, where there are enough queries and keys to pay. */
bool sn_cuda_wgmma_attends(const sn_attend_args *args);
snug_status sn_cuda_attend_with_wgmma(snug_stream stream, const sn_attend_args *args);

#ifdef __cplusplus
}
#endif
