/* The last step of ScatterElements and ScatterND. */
#pragma once

#include "ops/index/elements.h"

#ifdef __cplusplus
extern "C" {
#endif

/* As an sn_scatter_mover. */
snug_status sn_cuda_scatter_runs(snug_stream stream, const sn_scatter_claimed_args *args);

/* As an sn_fiber_mover. */
snug_status sn_cuda_scatter_fibers(snug_stream stream, const sn_scatter_fiber_args *args);

#ifdef __cplusplus
}
#endif
