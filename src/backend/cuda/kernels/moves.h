/* Kernels that mostly move elements about. In the common subset of C and CUDA. */
#pragma once

#include "ops/index/elements.h"
#include "ops/movement/elements.h"
#include "ops/resize/elements.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The most pairs that sn_cuda_copy_together takes. */
#define SN_CUDA_COPIES_TOGETHER 16

/* As sn_cuda_copy_tensor for each pair, in one launch as far as the layouts allow. */
snug_status sn_cuda_copy_together(snug_stream stream, const sn_tensor *to, const sn_tensor *from,
                                  int count);

/* Each agrees with the element function of the same arguments. All data has the output's dtype,
 * and the output and every axis have fewer than SN_CUDA_MAX_ITEMS / 2 elements. */
snug_status sn_cuda_pad(snug_stream stream, const sn_pad_args *args);
snug_status sn_cuda_gather(snug_stream stream, const sn_gather_args *args);

/* For reals of rank 4 whose last two axes alone are resized, by the nearest or the linear mode,
 * with no antialiasing or cropping. The limits above hold for one image. */
snug_status sn_cuda_resize(snug_stream stream, const sn_resize_args *args);

#ifdef __cplusplus
}
#endif
