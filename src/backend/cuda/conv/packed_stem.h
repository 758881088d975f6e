/* Recasts a convolution of a picture with few channels as one that suits tensor cores.
 *
 * A block of pixels that the stride steps over together becomes one pixel, in a copy of the picture
 * that includes its padding. If such pixels are still thin, the library is shown several of a row
 * as one, in the input and in the output alike. The weights are regrouped to match, with zeros for
 * the taps that this adds. */
#pragma once

#include "backend/cuda/autotune/layer.h"

/* For a Conv. If it is a stem, packs its constants and sets the kernel's state, for sn_free. */
SNUG_MUST_CHECK snug_status sn_stem_prepare(sn_kernel *kernel, sn_weights *weights);

/* Turns the layer's convolution into the packed one, and feeds its input, weights and bias. */
SNUG_MUST_CHECK snug_status sn_stem_plan(const sn_step *step, sn_layer *layer);
