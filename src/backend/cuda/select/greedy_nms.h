/* GreedyNms. */
#pragma once

#include "ops/select/greedy_nms.h"

#ifdef __cplusplus
extern "C" {
#endif

snug_status sn_cuda_greedy_nms(snug_stream stream, const sn_greedy_nms_args *args);

#ifdef __cplusplus
}
#endif
