/* Several copies in one launch, for Concat. */
#pragma once

#include "ir/strided.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The most pairs that sn_cuda_copy_together takes. */
#define SN_CUDA_COPIES_TOGETHER 16

/* As sn_cuda_copy_tensor for each pair, in one launch as far as the layouts allow. */
snug_status sn_cuda_copy_together(snug_stream stream, const sn_tensor *to, const sn_tensor *from,
                                  int count);

#ifdef __cplusplus
}
#endif
