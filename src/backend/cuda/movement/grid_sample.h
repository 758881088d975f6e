/* GridSample. */
#pragma once

#include "ops/sample/elements.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Does the work of the reference kernel with these arguments, for tensors of rank 4, or of rank 5
 * unless the mode is cubic. The output, and an input of rank 5, have fewer than
 * SN_CUDA_MAX_ITEMS / 2 elements. */
snug_status sn_cuda_grid_sample(snug_stream stream, const sn_grid_sample_args *args);

#ifdef __cplusplus
}
#endif
