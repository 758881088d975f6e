/* The method that a device uses for each problem. */
#pragma once

#include "backend/cuda/layers/method.h"

/* The tuned method if there is one, in memory or on disk, and otherwise the heuristics' first.
 * SNUG_UNSUPPORTED if no library takes the problem. The caller releases it. */
SNUG_MUST_CHECK snug_status sn_choose_method(sn_cuda_device *device, const sn_problem *problem,
                                             sn_method **method);

/* What an earlier call chose or another process recorded, or NULL. The caller releases it. */
sn_method *sn_known_method(sn_cuda_device *device, const sn_problem *problem, bool only_tuned);

/* A tuned method is never replaced. */
void sn_remember_method(sn_cuda_device *device, const sn_problem *problem, sn_method *method,
                        bool is_tuned);

void sn_forget_choices(sn_cuda_device *device);
