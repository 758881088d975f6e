/* The parts of the depthwise kernel that its twin on bytes uses too. */
#pragma once

#include "backend/cpu/kernels/layer.h"

/* For a layer with constant weights: true for a convolution that is depthwise, or nearly so. */
bool sn_has_depthwise_weights(const sn_node *node);

/* Adds weights of the node's shape, in the order of sn_depthwise_row. `bias` may be NULL. */
SNUG_MUST_CHECK snug_status sn_pack_depthwise(const sn_kernel *kernel, sn_weights *image,
                                              const float *weights, const float *bias,
                                              size_t *offset);

/* The first row, without its addresses and its activation. */
sn_depthwise_row sn_depthwise_row_of(const sn_layer_images *images, int64_t group_channels);
