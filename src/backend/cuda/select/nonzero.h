/* The counting half of NonZero, and the prefix sum that NMS uses too. */
#pragma once

#include "ops/select/elements.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Does the work of the reference kernel with these arguments. */
snug_status sn_cuda_running_total(snug_stream stream, const sn_running_total_args *args);

/* The same, followed by the running total. */
snug_status sn_cuda_mark_nonzero(snug_stream stream, const sn_mark_nonzero_args *args,
                                 int64_t *total);

#ifdef __cplusplus
}
#endif
