/* The method that a device uses for each problem. */
#pragma once

#include "backend/cuda/layers/method.h"

/* What the device remembers, or else the first of our tiles, which needs neither a library nor the
 * disk. Failing both, a recorded method or a library's first. SNUG_UNSUPPORTED if there is none.
 * The caller releases it. */
SNUG_MUST_CHECK snug_status sn_choose_method(sn_cuda_device *device, const sn_problem *problem,
                                             sn_method **method);

/* What this process has tuned or another has recorded, or NULL. The caller releases it. */
sn_method *sn_tuned_method(sn_cuda_device *device, const sn_problem *problem);

/* A tuned method is never replaced. */
void sn_remember_method(sn_cuda_device *device, const sn_problem *problem, sn_method *method,
                        bool is_tuned);

void sn_forget_choices(sn_cuda_device *device);
