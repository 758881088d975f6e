/* Convolutions and GEMMs on bytes, on tensor cores. Sizes are arguments, so a new shape needs no
 * planning. In the common subset of C and CUDA. */
#pragma once

#include "backend/cuda/common/items.h"
#include "ops/elementwise/scalar.h"
#include "ops/quantize/coding.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Kernels copy bytes in vectors of this many. */
#define SN_BYTE_VECTOR 16

/* False if the TMA unit's boxes would be mostly zeros, for a window with this many channels. */
static inline bool sn_cuda_fills_boxes(int64_t channels) {
    return channels == 32 || channels >= 64;
}

/* Pixels of some dtype. A matrix is one row of pixels. Strides count elements. */
typedef struct sn_cuda_pixels {
    void *data;
    snug_dtype dtype;
    int64_t images, height, width;
    int64_t image, row, pixel, channel;
} sn_cuda_pixels;

/* Each array has the vertical axis first. */
typedef struct sn_cuda_byte_window {
    int32_t kernel[2], strides[2], dilations[2], pads[2];
} sn_cuda_byte_window;

/* A layer as ops/quantize/layer.h defines it. The weights are int8 or FP8, as
 * [column][tap][channel] with each column padded by zeros to whole vectors, and with SN_BYTE_VECTOR
 * columns or a multiple. The channels of the
 * output and of the residual are contiguous. */
typedef struct sn_cuda_byte_layer {
    sn_cuda_pixels input, residual, output; /* the residual may have no data */
    sn_cuda_byte_window window;
    int32_t groups;
    int32_t channels, columns; /* in one group */
    sn_code_format format;     /* of the input */
    sn_coding inner, residual_coding, output_coding;
    sn_activation activation;
    bool is_late;
    bool is_reversed; /* a hint: take the last rows first, which the cache may still hold */
    const void *weights;
    const float *scales, *bias;
    const int32_t *column_sums;  /* of the weights less their zero point */
    const int32_t *weight_zeros; /* NULL if all are zero */
    /* May be NULL. For 3 x 3 taps, as [y][x][column]: the sum of the weights in row y and column x
     * of the window, where 1 stands for neither edge. */
    const int32_t *border_sums;
    const void *input_zero; /* these two may be NULL */
    const float *input_scale;
} sn_cuda_byte_layer;

static inline int64_t sn_cuda_pixel_count(const sn_cuda_pixels *pixels) {
    return pixels->images * pixels->height * pixels->width;
}

/* Not zero if the windows must first be packed into rows: where the input is not made of aligned
 * vectors, or the weights have zero points. Of the addresses, only their alignment is read. */
size_t sn_cuda_byte_layer_workspace(const sn_cuda_byte_layer *layer);

/* `workspace` is NULL if none was asked for. */
snug_status sn_cuda_run_byte_layer(snug_stream stream, const sn_cuda_byte_layer *layer,
                                   void *workspace);

#ifdef __cplusplus
}
#endif
