/* GEMMs through cuBLASLt. */
#pragma once

#include "backend/cuda/autotune/algorithm.h"

/* Loads the library and makes the device's handle, once. */
SNUG_MUST_CHECK snug_status sn_cublas_open(sn_cuda_device *device);
void sn_cublas_close(sn_cuda_device *device);

/* True if the config is from the version that is installed, and so can be launched. */
bool sn_cublas_knows(sn_cuda_device *device, const sn_algorithm_config *config);

snug_status sn_cublas_find(sn_cuda_device *device, const sn_problem *problem,
                           const sn_algorithm_search *search, sn_algorithms *algorithms);
snug_status sn_cublas_launch(sn_cuda_device *device, const sn_problem *problem,
                             const sn_algorithm_config *config, const sn_addresses *addresses,
                             snug_stream stream);
