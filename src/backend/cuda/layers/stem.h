/* Recasts a convolution of a picture with few channels as one that suits tensor cores.
 *
 * Neighbouring pixels that the stride steps over together become the channels of one pixel, in a
 * copy of the picture that includes its padding. The weights are regrouped to match, with zeros for
 * the taps that this adds. */
#pragma once

#include "backend/cuda/layers/layer.h"

typedef struct sn_stem {
    int block;        /* as sn_cuda_pack_image takes it */
    int64_t channels; /* of a packed pixel */
    int64_t fold;     /* how many packed pixels of a row the library sees as one */
    int64_t kernel[2];
    size_t weights_offset;
} sn_stem;

/* For a Conv. If it is a stem, packs its weights and makes an sn_stem the kernel's state. */
SNUG_MUST_CHECK snug_status sn_stem_prepare(sn_kernel *kernel, sn_weights *weights);

/* Turns the layer's convolution into the packed one, and feeds its input and weights. */
SNUG_MUST_CHECK snug_status sn_stem_plan(const sn_step *step, sn_layer *layer);
