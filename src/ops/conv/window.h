/* The sliding window of a convolution or a pool. In the common subset of C and CUDA. */
#pragma once

#include "ir/strided.h"

#define SN_MAX_SPATIAL_RANK (SN_MAX_RANK - 2)

/* Arrays are indexed by spatial axis: 0 is the tensor's axis 2. Entries from `rank` on describe an
 * axis of size 1. All of auto_pad, ceil_mode, output_padding and output_shape is resolved.
 *
 * Conv and pools: tap k of output o reads input o * stride + k * dilation - pad_begin, and
 *     output = floor((input + pad_begin + pad_end + overhang - extent) / stride) + 1.
 * ConvTranspose: tap k of input i adds to output i * stride + k * dilation - pad_begin, and
 *     output = (input - 1) * stride + extent - pad_begin - pad_end.
 * Only ConvTranspose has negative pads: output_padding is taken off the end pad. */
typedef struct sn_window {
    int32_t rank;
    bool count_include_pad; /* AveragePool's divisor counts the pads, but never the overhang */
    int64_t groups;         /* 1 for a pool */
    int64_t kernel[SN_MAX_SPATIAL_RANK];
    int64_t strides[SN_MAX_SPATIAL_RANK];
    int64_t dilations[SN_MAX_SPATIAL_RANK];
    int64_t pads_begin[SN_MAX_SPATIAL_RANK];
    int64_t pads_end[SN_MAX_SPATIAL_RANK];
    int64_t overhang[SN_MAX_SPATIAL_RANK]; /* how far ceil_mode's last window passes the end pad */
} sn_window;

#ifdef __cplusplus
extern "C" {
#endif

struct sn_node;

/* For a Conv, ConvTranspose, MaxPool, AveragePool or LpPool whose shape rule has accepted these
 * shapes. Reads only dims. `weights` is NULL for a pool. */
sn_window sn_node_window(const struct sn_node *node, const sn_tensor *input,
                         const sn_tensor *weights);

#ifdef __cplusplus
}
#endif
