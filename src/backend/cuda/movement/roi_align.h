/* RoiAlign. */
#pragma once

#include "ops/sample/elements.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Does the work of the reference kernel with these arguments. */
snug_status sn_cuda_roi_align(snug_stream stream, const sn_roi_align_args *args);

#ifdef __cplusplus
}
#endif
