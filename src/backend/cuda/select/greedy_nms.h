/* GreedyNms. */
#pragma once

#include "ops/select/greedy_nms.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The scores are float32, float16 or bfloat16, and fewer than SN_CUDA_MAX_ITEMS / 2. */
size_t sn_cuda_greedy_nms_bytes(const sn_greedy_nms_args *args);
snug_status sn_cuda_greedy_nms(snug_stream stream, const sn_greedy_nms_args *args);

#ifdef __cplusplus
}
#endif
