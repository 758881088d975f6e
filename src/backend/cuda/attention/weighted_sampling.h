/* Deformable attention. */
#pragma once

#include "ops/sample/elements.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Agrees with the reference kernel. The output is row-major, the weights and pictures have its
 * dtype, and the grids that or float32. All have fewer than SN_CUDA_MAX_ITEMS / 2 elements. */
snug_status sn_cuda_weighted_sampling(snug_stream stream, const sn_weighted_sampling_args *args);

#ifdef __cplusplus
}
#endif
