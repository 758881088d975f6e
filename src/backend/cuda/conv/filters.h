/* The constant filters and bias of a direct convolution, packed for its kernel. For C only. */
#pragma once

#include "backend/cuda/common/operands.h"

/* The kernel's state: offsets in the weight image. */
typedef struct sn_cuda_filters {
    size_t weights;
    size_t bias;
} sn_cuda_filters;

/* True for a Conv in one or two dimensions whose filters and bias are constants. */
bool sn_cuda_has_constant_filters(const sn_node *node);

/* Stores a constant of `channels` rows transposed. An omitted one has a column of zeros. */
snug_status sn_cuda_pack_transposed(sn_weights *weights, const sn_value *value, int64_t channels,
                                    snug_dtype dtype, size_t *offset);

/* Sets the state, and leaves the weights for the caller to pack. */
snug_status sn_cuda_pack_bias(sn_kernel *kernel, sn_weights *weights);

void sn_cuda_release_filters(sn_kernel *kernel);
