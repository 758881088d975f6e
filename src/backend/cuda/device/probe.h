/* Finds out whether a GPU can run this build's kernels. In the common subset of C and CUDA. */
#pragma once

#include "base/status.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Which of the architectures that were built a GPU runs. */
typedef struct sn_cuda_code {
    int capability; /* that the code was written for: 80, 90, ... */
    bool has_warpgroups;
} sn_cuda_code;

/* Launches an empty kernel on the GPU whose context is current. The caller waits for it. */
snug_status sn_cuda_probe(snug_stream stream, sn_cuda_code *code);

#ifdef __cplusplus
}
#endif
