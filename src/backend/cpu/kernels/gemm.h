/* Conv and Linear as one GEMM, whose left side is formed only to round it to bf16.
 *
 * A row is an output pixel, and a column an output channel. For a block of rows, a table points
 * to the channels that each tap reads: in the source, or in a row of zeros for the padding. Linear
 * is the case of a single tap. Nothing is compiled or packed per shape, so planning is cheap. */
#pragma once

#include "backend/cpu/kernels/layer.h"
#include "backend/cpu/kernels/panels.h"
#include "backend/cpu/kernels/winograd.h"

#define SN_GEMM_SPATIAL_RANK 2

typedef struct sn_gemm_kernel {
    int64_t groups;
    int64_t channels; /* of the source, in one group */
    int64_t taps;
    bool has_handmade_filter;         /* see winograd.h */
    sn_panels panels;                 /* of one group; the depth runs over taps, then channels */
    const sn_bfloat_routines *bfloat; /* NULL if it multiplies in fp32 */
    int64_t bfloat_depth;             /* taps x channels, padded */
    /* Offsets in the weights. */
    size_t weights;
    size_t bias; /* padded like the panels */
    size_t zeros;
} sn_gemm_kernel;

typedef struct sn_tap {
    int64_t offset;                              /* from the corner of a row's window */
    sn_index_range inside[SN_GEMM_SPATIAL_RANK]; /* on the last two axes of the rows */
} sn_tap;

typedef struct sn_gemm_step {
    /* The rows, as tensors of rank 2 or more without the axis of channels. The source's strides
     * lead from one window to the next. */
    sn_tensor output, source, residual;

    /* Where neighbouring pixels are contiguous, a tap covers a whole row of the window. Those
     * that reach into the padding are then copied to patches, with zeros for what is outside. */
    int64_t depth; /* floats that a tap reads */
    int64_t merged_pixels;
    int64_t source_width, pixel_stride, left_pad;

    sn_grid grid;
    int64_t block_rows;
    int64_t blocks, spans; /* a task's rows and its panels are cut so, into the pieces of a queue */
    sn_share pointers, patches;
    sn_share rounded; /* for bf16: the rows of a block, with their taps end to end */
    int64_t rounded_pitch;
    sn_activation activation;

    sn_winograd_step winograd; /* if it has a block of tiles, it runs instead */

    int64_t tap_count;
    sn_tap taps[];
} sn_gemm_step;

typedef struct sn_gemm_addresses {
    const float *source, *residual, *weights, *bias, *zeros;
    float *output;
} sn_gemm_addresses;

sn_gemm_addresses sn_gemm_bind(const sn_cpu_job *job);

/* Also for a ConvTranspose with one group. */
snug_status sn_gemm_prepare(sn_kernel *kernel, sn_weights *image);
snug_status sn_gemm_launch(const sn_step *step, const sn_frame *frame);
