/* What the patterns of merged steps (backend/merge.h) share. For C only. */
#pragma once

#include "backend/cuda/device/calls.h"
#include "backend/cuda/fused/fused.h"

/* The back end's `merge_steps`. */
bool sn_cuda_merge_steps(const sn_merge_part *parts, size_t count, sn_merge *merge);

/* Each is the same for one pattern. */
bool sn_cuda_merge_b2b_gemms(const sn_merge_part *parts, size_t count, sn_merge *merge);
bool sn_cuda_merge_bottleneck(const sn_merge_part *parts, size_t count, sn_merge *merge);

/* True if the part is that operator, with one output and a kernel of this back end. */
bool sn_cuda_part_is(const sn_merge_part *part, const char *op_name);

/* False unless the part is a Linear or a 1 x 1 Conv in 16 bits, with constant weights, whose
 * tensors are matrices of 16-byte vectors. Without a frame, addresses are stand-ins. */
bool sn_cuda_describe_dense_layer(const sn_merge_part *part, const sn_frame *frame,
                                  sn_cuda_dense_layer *layer);

/* Calls `launch` with the device's context current. */
snug_status sn_cuda_launch_merged(const sn_step *step, const sn_frame *frame,
                                  snug_status (*launch)(const sn_step *, const sn_frame *));
