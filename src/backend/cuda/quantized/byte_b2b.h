/* Layers on bytes as merged steps (backend/merge.h). For C only. */
#pragma once

#include "backend/cuda/quantized/byte_gemm.h"
#include "backend/merge.h"

/* As the back end's `merge_steps`, for the pattern of b2b_bytes.h. */
bool sn_cuda_merge_byte_b2b(const sn_merge_part *parts, size_t count, sn_merge *merge);

/* False unless the step is a layer on bytes that maps each pixel to the same pixel. It need not be
 * planned. Without a frame, addresses are stand-ins. */
bool sn_cuda_describe_pointwise_bytes(const sn_step *step, const sn_frame *frame,
                                      sn_cuda_byte_layer *layer);
