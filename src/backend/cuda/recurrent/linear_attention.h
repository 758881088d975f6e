/* LinearAttention. */
#pragma once

#include "ops/attention/elements.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The widest keys. */
#define SN_CUDA_LINEAR_ATTENTION_DEPTH 256

/* All inputs but the first state have the output's dtype. */
snug_status sn_cuda_linear_attention(snug_stream stream, const sn_linear_attention_args *args);

#ifdef __cplusplus
}
#endif
