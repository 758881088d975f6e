/* Gather, GatherElements and GatherND. */
#pragma once

#include "ops/index/elements.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Agrees with the reference kernel of the same arguments. All data has the output's dtype, and the
 * output and every axis have fewer than SN_CUDA_MAX_ITEMS / 2 elements. */
snug_status sn_cuda_gather(snug_stream stream, const sn_gather_args *args);

#ifdef __cplusplus
}
#endif
