/* Our own convolutions and GEMMs on tensor cores. Sizes are arguments, so a new shape
 * needs no planning; there is no workspace, and results repeat bit for bit. In the common subset of
 * C and CUDA. */
#pragma once

#include "ir/strided.h"
#include "ops/conv/epilogue_tail.h"
#include "ops/linalg/row_moments.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct sn_cuda_gemm_axis {
    int64_t input;
    int64_t output;
    int64_t kernel;
    int64_t stride;
    int64_t dilation;
    int64_t pad_begin;
} sn_cuda_gemm_axis;

/* A convolution and its epilogue, on pixels in row-major order with channels last.
 * The weights are dense [output channels, height, width, input channels / groups].
 *
 * A GEMM with weights [columns, depth] has a pixel for each row: `batch` is the rows,
 * and both axes are {1, 1, 1, 1, 1, 0}. */
typedef struct sn_cuda_gemm {
    snug_dtype operand_dtype; /* float16, bfloat16, or float32, which is multiplied as tf32 */
    snug_dtype dtype;         /* of the output, bias and residual: the operands', or float32 */
    sn_activation activation;
    bool has_residual;
    sn_residual_use residual_use;
    int64_t batch;
    int64_t groups;
    int64_t input_channels;
    int64_t output_channels;
    int64_t input_pitch; /* in elements, from one pixel to the next */
    int64_t output_pitch;
    int64_t residual_pitch;
    sn_cuda_gemm_axis axes[2];
    int64_t output_gaps[2]; /* elements left out after each image, and after each row of pixels */

    /* If not 0, and there are gaps: a pixel's output channels are those of several pixels, this
     * many each, in rows of `spread_across`, with these pitches down and across. They share one
     * bias. */
    int64_t spread_channels;
    int64_t spread_across;
    int64_t spread_pitches[2];

    /* With 2 x 2 such pixels: the windows of those in the first row lie one pixel further down,
     * and of those in the first column one further across. */
    bool spread_moves_windows;

    /* The rest needs 16-bit operands. */
    bool gives_moments;
    sn_layer_norm_use norm;
    sn_chain chain;
} sn_cuda_gemm;

/* All are aligned to 16 bytes, except an output whose pitch or channels are not. */
typedef struct sn_cuda_gemm_tensors {
    const void *input;
    const void *weights;
    const void *bias;     /* may be NULL */
    const void *residual; /* may be the output itself, unless a chain reads it */
    const float *affine;  /* may be NULL */
    void *output;
    bool has_constant_weights; /* no earlier kernel writes them, so they may be read early */
    const float *moments;      /* for `norm` */
    float *result_moments;     /* for `gives_moments` */

    /* The next layer's weights, which this one brings into the L2 cache. There may be none. */
    const void *upcoming;
    uint32_t upcoming_bytes;
} sn_cuda_gemm_tensors;

/* Configurations are numbered below this. */
#define SN_CUDA_GEMM_CONFIGURATIONS 50

/* Lists up to `capacity` configurations that can solve it on the current device, the most promising
 * first, and returns how many: 0 if it is declined. Numbers are stable within a release. */
int sn_cuda_gemm_configurations(const sn_cuda_gemm *gemm, int *configurations, int capacity);

/* If not, the caller launches the GEMM without its chain, and then that. */
bool sn_cuda_gemm_runs_chains(int configuration);

/* Refuses a configuration that cannot solve it. */
snug_status sn_cuda_gemm_launch(snug_stream stream, const sn_cuda_gemm *gemm, int configuration,
                                const sn_cuda_gemm_tensors *tensors);

/* Such as "64x32/4": the tile, and how many blocks share its depth. */
typedef struct sn_cuda_gemm_name {
    char chars[24];
} sn_cuda_gemm_name;

sn_cuda_gemm_name sn_cuda_name_gemm(int configuration);

#ifdef __cplusplus
}
#endif
