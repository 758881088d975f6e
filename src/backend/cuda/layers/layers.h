/* Convolutions and matrix products by our tiles, cuDNN and cuBLASLt, as the device sees them.
 *
 * A kernel class (convolution.c, matrix.c) turns a step into a problem, which says nothing of any
 * model, and into feeds, which bring its inputs into the problem's form. A method is one way to
 * solve a problem. choice.c picks one by heuristics, tuner.c by the clock, and both
 * share their picks among all the steps of a device. */
#pragma once

#include "backend/cuda/device.h"

extern const sn_kernel_class sn_cuda_convolution_layer;
extern const sn_kernel_class sn_cuda_matrix_layer;

/* Loads nothing: a library is loaded when it is first asked for a method. */
SNUG_MUST_CHECK snug_status sn_cuda_open_libraries(sn_cuda_device *device);
void sn_cuda_close_libraries(sn_cuda_device *device);
