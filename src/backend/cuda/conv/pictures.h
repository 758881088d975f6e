/* What the kernel classes of pools and direct convolutions share. For C only. */
#pragma once

#include "backend/cuda/common/operands.h"
#include "backend/cuda/conv/window.h"
#include "ops/conv/window.h"

/* True for the ranks of sequences and pictures. */
bool sn_cuda_is_picture(int rank);

/* A sequence becomes a picture of height 1. */
sn_tensor sn_cuda_as_picture(sn_tensor tensor);

/* Converts a window to ints. False if it, or an image of the output, is too large for them. */
bool sn_cuda_narrow_window(const sn_window *window, const sn_tensor *input, const sn_tensor *output,
                           sn_cuda_window *narrow);

/* An `arrange` that puts the channels innermost. */
void sn_cuda_window_arrange(const sn_step *step, sn_layout *inputs, sn_layout *outputs);
