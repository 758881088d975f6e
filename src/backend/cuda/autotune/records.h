/* Tuning results in the cache folder, a file for each problem, and in the device's extras. */
#pragma once

#include "backend/cuda/autotune/algorithm.h"

/* False if there is none for this GPU, or if it is damaged. */
bool sn_read_record(const sn_cuda_device *device, const sn_problem *problem,
                    sn_algorithm_config *config);

/* A failure only means that another process will tune the problem again. */
void sn_write_record(const sn_cuda_device *device, const sn_problem *problem,
                     const sn_algorithm_config *config);
