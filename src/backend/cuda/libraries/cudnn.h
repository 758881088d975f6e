/* Convolutions through the graph interface of cuDNN. */
#pragma once

#include "backend/cuda/autotune/algorithm.h"

/* Loads the library and makes the device's handles, once. */
SNUG_MUST_CHECK snug_status sn_cudnn_open(sn_cuda_device *device);
void sn_cudnn_close(sn_cuda_device *device);

/* Of the library that has been loaded. */
size_t sn_cudnn_version(void);

/* Takes any descriptor, or NULL. */
void sn_cudnn_destroy(void *descriptor);

snug_status sn_cudnn_find(sn_cuda_device *device, const sn_problem *problem,
                          const sn_algorithm_search *search, sn_algorithms *algorithms);
snug_status sn_cudnn_launch(sn_cuda_device *device, const sn_problem *problem, void *plan,
                            const sn_addresses *addresses, snug_stream stream);
