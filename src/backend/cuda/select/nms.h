/* NonMaxSuppression (NMS). */
#pragma once

#include "backend/cuda/select/top_k.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct sn_cuda_nms_job {
    sn_cuda_selection scores;
    sn_tensor boxes;
    sn_tensor output; /* may be absent */
    int64_t *total;
} sn_cuda_nms_job;

size_t sn_cuda_nms_bytes(const sn_cuda_nms_job *job);
snug_status sn_cuda_nms(snug_stream stream, const sn_cuda_nms_job *job, void *workspace);

#ifdef __cplusplus
}
#endif
