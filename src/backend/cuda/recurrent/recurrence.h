/* RNN, GRU and LSTM. */
#pragma once

#include "ops/recurrent/elements.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Does the work of the reference kernel in its phases RESET and STEP. The weights are float32,
 * float16 or bfloat16. `count`, the hidden units of all samples and directions, is below
 * SN_CUDA_MAX_ITEMS / 64. */
snug_status sn_cuda_recurrence_step(snug_stream stream, const sn_recurrence_args *args,
                                    int64_t count);

#define SN_CUDA_MOST_PERSISTENT_UNITS 256

/* Does the work of all phases. The rows of the weights are aligned vectors of 16 bytes. The
 * projected input has their dtype, and fewer than SN_CUDA_MAX_ITEMS / 2 elements. */
snug_status sn_cuda_persistent_recurrence(snug_stream stream, const sn_recurrence_args *args);

#ifdef __cplusplus
}
#endif
