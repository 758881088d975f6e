/* Two GEMMs back to back (B2B): the second reads the hidden rows that the first has just made. */
#pragma once

#include "backend/cuda/fused/fused.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Of the second layer. */
#define SN_CUDA_B2B_MOST_COLUMNS 192

typedef struct sn_cuda_b2b_job {
    /* A plain product whose result is the first layer's residual. Its depth is 0 if it is absent.
     */
    sn_cuda_dense_layer shortcut;
    sn_cuda_dense_layer first;
    sn_cuda_dense_layer second;
    bool keeps_hidden; /* the first layer's output is written too */
} sn_cuda_b2b_job;

/* True if the kernel can run the job on the current device, and sooner than separate GEMMs. */
bool sn_cuda_b2b_pays(const sn_cuda_b2b_job *job);

/* Either output may be its layer's residual. */
snug_status sn_cuda_b2b_gemms(snug_stream stream, const sn_cuda_b2b_job *job);

#ifdef __cplusplus
}
#endif
