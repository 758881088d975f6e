/* What the kernel classes of the fused operators share. For C only. */
#pragma once

#include "backend/cuda/common/operands.h"
#include "backend/cuda/fused/fused.h"

/* Leaves room in an int for the blocks that overhang the end. */
#define SN_CUDA_FUSED_LARGEST_COUNT (1 << 30)

/* Weights take the tensors' dtype, and biases, which follow them, float32. */
snug_status sn_cuda_fused_prepare(sn_kernel *kernel, sn_weights *weights);

/* Puts the channels of the input and the output last. */
void sn_cuda_fused_arrange(const sn_step *step, sn_layout *inputs, sn_layout *outputs);

/* True if the output is aligned, and every input but the first is a weight packed as asked. */
bool sn_cuda_fused_layers_fit(const sn_step *step);

/* True if the outputs are aligned and small enough, the first `tensors` inputs have their dtype,
 * and the rest are weights in float32. */
bool sn_cuda_fused_tensors_fit(const sn_step *step, int tensors);

/* The layer whose weights are input number `weights`, and whose bias is the next input. */
sn_cuda_fused_layer sn_cuda_fused_layer_at(const sn_step *step, const sn_frame *frame, int weights,
                                           sn_activation activation);

/* False if the step is beyond the limits of a fused depthwise convolution. */
bool sn_cuda_describe_fused_shape(const sn_step *step, sn_cuda_fused_shape *shape);
