/* The inner loops of the CPU's own kernels. This folder is compiled once for each instruction
 * set, and a device picks one table. Strides count elements. */
#pragma once

#include <math.h>

#include "ops/elementwise/scalar.h"
#include "ops/reduce/reduce.h"

/* A tile of a GEMM keeps this many rows in registers. */
#define SN_TILE_ROWS 6

/* No instruction set has more floats in a vector. */
#define SN_MAX_LANES 16

/* The activations that are a clamp, which costs nothing in registers. */
typedef struct sn_clamp {
    bool suffices; /* if not, the bounds are infinite and the activation is still to be applied */
    float low;
    float high;
} sn_clamp;

static inline sn_clamp sn_activation_clamp(const sn_activation *activation) {
    switch (activation->code) {
    case SN_CODE_RELU:
        return (sn_clamp){true, 0, INFINITY};
    case SN_CODE_CLIP:
        return (sn_clamp){true, activation->b, activation->c};
    default:
        return (sn_clamp){activation->code == SN_CODE_NONE, -INFINITY, INFINITY};
    }
}

/* A block of rows times one panel of weights:
 *
 *     outputs[row][column + j] = clamp(bias[j] + addends[row][column + j] +
 *         the sum over tap and k of sources[tap * pitch + row][offset + k] * weights[tap][k][j])
 *
 * A row of the panel, and the bias, are `columns` long, rounded up to whole vectors. */
typedef struct sn_gemm_block {
    const float *const *sources;
    int64_t pitch;
    int64_t offset;
    int64_t taps;
    int64_t depth;
    const float *weights;
    /* Meanwhile, the next as many weights are fetched; or, if ahead_parts is set, that fraction of
     * as many from `ahead`. They need not be mapped. */
    uintptr_t ahead;
    int64_t ahead_parts;
    const float *bias;           /* may be NULL */
    const float *const *addends; /* may be NULL, or the outputs themselves */
    float *const *outputs;
    int64_t column;
    int64_t rows;
    int64_t columns;       /* at most sn_routines.panel_columns */
    const sn_clamp *clamp; /* may be NULL */
} sn_gemm_block;

/* One output row of a depthwise convolution over channels-last pixels. For each vector of
 * channels, the weights hold the bias and then every tap.
 *
 * Groups of several channels take as many passes, each with its own taps. Between two passes, every
 * sum moves to the next lane of its group, so it meets each input of the group and ends in its own
 * lane. */
typedef struct sn_depthwise_row {
    const float *source; /* the image */
    int64_t source_row, source_pixel;
    int64_t height, width, channels;
    int64_t group_channels; /* a power of two, within a vector */
    const float *weights;
    int64_t kernel_height, kernel_width;
    int64_t row_dilation, column_dilation;
    int64_t stride;
    int64_t top, left;   /* of the first window; negative in the padding */
    const float *addend; /* may be NULL */
    int64_t addend_pixel;
    float *output;
    int64_t output_pixel;
    int64_t output_width;
    sn_activation activation;
} sn_depthwise_row;

/* The sides of a tile of Winograd's convolution. */
#define SN_WINOGRAD_INPUTS 6
#define SN_WINOGRAD_OUTPUTS 4

/* The 36 sums of a tile, for one panel, and where its outputs go. The sums and the bias are
 * padded to whole vectors. */
typedef struct sn_winograd_patch {
    const float *planes;
    int64_t plane;
    const float *bias;
    int64_t height, width, columns;
    const float *addend; /* may be NULL */
    int64_t addend_row, addend_pixel;
    float *output;
    int64_t output_row, output_pixel;
    sn_activation activation;
} sn_winograd_patch;

/* A rectangle of pixels whose channels are contiguous. */
typedef struct sn_patch {
    const float *start;
    int64_t rows, row_step;
    int64_t pixels, pixel_step;
    int64_t channels;
} sn_patch;

/* Element by element. The result may be an operand; unused operands are not read. */
typedef void (*sn_vector_loop)(void *result, const void *a, const void *b, const void *c,
                               int64_t count);

/* QuantizeLinear and DequantizeLinear of bytes as they are stored, and one after the other. The
 * second operand is one scale, and the third one zero point of the bytes' type, both as floats. */
typedef struct sn_coding_loops {
    sn_vector_loop quantize, dequantize, round_trip;
} sn_coding_loops;

typedef struct sn_moments {
    float mean;
    float variance;
} sn_moments;

/* In what follows, an output row may be the input row itself. */
typedef struct sn_routines {
    const char *name;
    int64_t lanes;
    int64_t panel_columns;
    bool has_fma;

    void (*multiply)(const sn_gemm_block *block);
    void (*depthwise)(const sn_depthwise_row *row);
    void (*activate)(const sn_activation *activation, float *data, int64_t count);

    /* Both fill planes that lie `plane` apart, in whole vectors. The first fills all 36, from
     * `count` channels of 6x6 pixels. The second fills the six of one row, from `count` floats of
     * 3x3 taps that lie `tap` apart. */
    void (*winograd_input)(float *planes, int64_t plane, const float *const *pixels, int64_t first,
                           int64_t count);
    void (*winograd_weights)(float *planes, int64_t plane, int row, const float *taps, int64_t tap,
                             int64_t count);
    void (*winograd_output)(const sn_winograd_patch *patch);

    /* By sn_code, over floats, int64_t and booleans; NULL where the code has no such form.
     * Booleans are bytes, as are the result of a comparison and the condition of SELECT. CAST
     * converts between the first two kinds. */
    const sn_vector_loop *real_loops;
    const sn_vector_loop *integer_loops;
    const sn_vector_loop *boolean_loops;

    /* Between a dtype and the kind that holds it, as ops/elementwise/formula.h says. NULL for
     * float64 and uint64. */
    sn_vector_loop (*widener)(snug_dtype dtype);
    sn_vector_loop (*narrower)(snug_dtype dtype);

    /* CAST between floats and bytes as they are stored, without int64_t between them. */
    sn_vector_loop (*byte_cast)(snug_dtype from);

    const sn_coding_loops *coding_loops; /* for uint8, and then for int8 */

    /* softmax(scale * input + mask); the mask may be NULL. */
    void (*softmax)(float *output, const float *input, int64_t count, float scale,
                    const float *mask);
    void (*log_softmax)(float *output, const float *input, int64_t count);

    /* If not `centred`, the mean is taken to be zero. */
    sn_moments (*moments)(const float *input, int64_t count, bool centred);

    /* (input - mean) * factor * scale + shift + bias; scale and bias may be NULL. */
    void (*normalize)(float *output, const float *input, int64_t count, float mean, float factor,
                      float shift, const float *scale, const float *bias);

    /* clamp(input * scale + shift), by channel, for a patch of one row. The output's pixels lie
     * `step` apart. */
    void (*scale_pixels)(float *output, int64_t step, const sn_patch *patch, const float *scale,
                         const float *shift, const sn_clamp *clamp);

    /* For the kinds SUM, MAX, MIN, L1 and SUM_SQUARE. The second gives a result for each channel,
     * times the factor. */
    float (*reduce_row)(sn_reduce_kind kind, const float *input, int64_t count);
    void (*reduce_patch)(sn_reduce_kind kind, float *results, const sn_patch *patch, float factor);

    /* The weighted sum of `rows` rows that lie `step` apart. A row of weight zero is not read. */
    void (*blend)(float *output, const float *first, int64_t step, const float *weights,
                  int64_t rows, int64_t count);
} sn_routines;

extern const sn_routines sn_routines_baseline;
#ifdef __x86_64__
extern const sn_routines sn_routines_avx2;
extern const sn_routines sn_routines_avx512;
#endif
