/* The part of the shape rule that convolutions and pools share. */
#pragma once

#include "ir/op.h"
#include "ops/conv/window.h"

#define SN_WINDOW_ATTRIBUTES "auto_pad:s dilations:I kernel_shape:I pads:I strides:I"

/* The second also cuts a residual into bands. */
extern const sn_region_rule sn_window_region;
extern const sn_region_rule sn_convolution_region;

/* Validates the window, and gives output 0 the batch of input 0 and its spatial sizes. The caller
 * sets the channels. `weights` is NULL for a pool. */
SNUG_MUST_CHECK snug_status sn_infer_window(const sn_infer *infer, const sn_type *weights);
