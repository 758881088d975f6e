/* DeformConv. */
#pragma once

#include "ops/spatial/elements.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Does the work of the reference kernel with these arguments, for tensors of rank 4 in one dtype.
 * Each has fewer than SN_CUDA_MAX_ITEMS / 2 elements, and there are at most 65,535 filters. */
snug_status sn_cuda_deform_conv(snug_stream stream, const sn_deform_args *args);

#ifdef __cplusplus
}
#endif
