/* The algorithm that a device uses for each problem. */
#pragma once

#include "backend/cuda/autotune/algorithm.h"

/* What the device remembers, or else the first of our GEMM kernels, which needs neither a library
 * nor the disk. Failing both, a recorded algorithm or a library's first. SNUG_UNSUPPORTED if there
 * is none. The caller releases it. */
SNUG_MUST_CHECK snug_status sn_select_algorithm(sn_cuda_device *device, const sn_problem *problem,
                                                sn_algorithm **algorithm);

/* What this process has tuned or another has recorded, or NULL. The caller releases it.
 * `is_tuning` is as in a search. */
sn_algorithm *sn_tuned_algorithm(sn_cuda_device *device, const sn_problem *problem, bool is_tuning);

/* A tuned algorithm is never replaced. */
void sn_remember_algorithm(sn_cuda_device *device, const sn_problem *problem,
                           sn_algorithm *algorithm, bool is_tuned);

void sn_forget_selections(sn_cuda_device *device);
