/* Picks a problem's algorithm by the clock. */
#pragma once

#include "backend/cuda/autotune/algorithm.h"

typedef struct sn_trial {
    sn_cuda_device *device;
    snug_stream stream; /* a created one */
    const sn_problem *problem;
    sn_addresses addresses;
    size_t writable_sizes[SN_ROLE_COUNT]; /* the bytes at each address; 0 for a constant */
    size_t moments_size;
    size_t workspace_size;
} sn_trial;

/* Times `incumbent` and the other candidates, unless the problem has been tuned, and leaves the
 * best for sn_select_algorithm. If $SNUG_TUNING_LOG names a file, each time is appended to it. */
SNUG_MUST_CHECK snug_status sn_autotune(const sn_trial *trial, sn_algorithm *incumbent);
