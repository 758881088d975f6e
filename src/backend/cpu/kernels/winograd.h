/* Convolutions of 3x3 with a stride of 1, by Winograd's method: a tile of 4x4 outputs takes 36
 * multiplications for each pair of channels instead of 144.
 *
 * The transformed weights would be four times as large. So they are made anew in each run, a
 * cached block at a time, from the panels that the direct GEMM reads. That also leaves the
 * choice between the two methods to each plan.
 *
 * The transforms mix all the pixels of a tile, so an output takes rounding errors, NaN and infinity
 * from outside its own window. Where that would show, the direct GEMM runs instead: for a whole
 * layer whose filters count pixels, and for a tile with a window of zeros or a value that is not
 * finite. */
#pragma once

#include "backend/cpu/kernels/layer.h"

typedef struct sn_winograd_step {
    sn_layer_images images;
    int64_t patches[3]; /* images, down and across; a dilation interleaves that many grids */
    int64_t block_patches;
    int64_t block_channels;
    sn_grid grid;
    int64_t blocks, spans; /* as in sn_gemm_step */
    sn_share inputs, weights, sums;
} sn_winograd_step;

/* True if one of the filters, which are `length` weights each, looks made by hand and not trained:
 * its weights are whole numbers, or differ only in sign and by being zero. Such filters count or
 * compare pixels, and models test their results for exact values. */
bool sn_has_handmade_filter(const float *weights, int64_t filters, int64_t length);

/* Plans a step of the GEMM kernel if this method applies and takes fewer than `cycles` on its
 * slowest thread. Otherwise leaves block_patches at zero. */
SNUG_MUST_CHECK snug_status sn_winograd_plan(sn_step *step, double cycles, sn_winograd_step *plan);

void sn_winograd_launch(const sn_step *step, const sn_frame *frame);
