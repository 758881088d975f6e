/* Resize. */
#pragma once

#include "ops/resize/elements.h"

#ifdef __cplusplus
extern "C" {
#endif

/* For reals of rank 4 whose last two axes alone are resized, by the nearest or the linear mode,
 * with no antialiasing or cropping. One image of the output has fewer than SN_CUDA_MAX_ITEMS
 * elements, and every axis fewer than half of that. The nearest mode takes bytes too. */
snug_status sn_cuda_resize(snug_stream stream, const sn_resize_args *args);

/* For reals of rank 3 to 5 whose first two axes are not resized, in any mode. Both tensors have
 * fewer than SN_CUDA_MAX_ITEMS / 2 elements. */
snug_status sn_cuda_resample(snug_stream stream, const sn_resize_args *args);

#ifdef __cplusplus
}
#endif
