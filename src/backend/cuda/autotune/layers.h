/* Convolutions and GEMMs by our GEMM kernels, cuDNN and cuBLASLt, as the device sees them.
 *
 * A kernel class (convolution.c, matmul.c) turns a step into a problem, which says nothing of any
 * model, and into feeds, which bring its inputs into the problem's form. An algorithm is one way to
 * solve a problem. selection.c picks one by heuristics, autotune.c by the clock, and both
 * share their selections among all the steps of a device. */
#pragma once

#include "backend/cuda/device/device.h"

extern const sn_kernel_class sn_cuda_convolution_layer;
extern const sn_kernel_class sn_cuda_matmul_layer;

/* Loads nothing: a library is loaded when it is first asked for an algorithm. */
SNUG_MUST_CHECK snug_status sn_cuda_open_libraries(sn_cuda_device *device);
void sn_cuda_close_libraries(sn_cuda_device *device);
