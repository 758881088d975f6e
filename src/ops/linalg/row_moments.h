/* How a LayerNormalization between Linears runs within them. In the common subset of C and CUDA.
 *
 * The Linear before it also gives the moments of its rows: for each part of SN_MOMENTS_PART
 * columns, a sum and a sum of squares in float32. A Linear after it takes those, with the rows as
 * they were before the norm. */
#pragma once

#include "ops/element.h"

#define SN_MOMENTS_PART 64

enum {
    SN_MOMENTS_INPUT = 5,
    SN_MOMENTS_OUTPUT = 1,
};

/* Which of its inputs a Linear normalises. */
typedef enum sn_normed_input {
    SN_NORMS_NOTHING,
    /* The weights have taken in the norm's scale, and each column of them sums to zero, which
     * removes the mean. So the products only need the row's factor. */
    SN_NORMS_ROWS,
    /* The residual is late, and the layer's affine input is the norm's scale and shift. */
    SN_NORMS_RESIDUAL,
} sn_normed_input;

typedef struct sn_layer_norm_use {
    sn_normed_input input;
    float epsilon;
} sn_layer_norm_use;

/* The norm takes x to (x - mean) * factor. */
typedef struct sn_row_norm {
    float mean;
    float factor;
} sn_row_norm;

SN_HOST_OR_DEVICE int64_t sn_moments_parts(int64_t length) {
    return (length + SN_MOMENTS_PART - 1) / SN_MOMENTS_PART;
}

/* A variance this far below the mean's square is the rounding of the sums, and less than 16-bit
 * elements can express. The row is then constant, and its norm zero. */
#define SN_NEGLIGIBLE_VARIANCE 5e-7F

SN_ELEMENT sn_row_norm sn_row_norm_of(float mean, float mean_square, float epsilon) {
    float variance = mean_square - mean * mean;
    bool is_constant = variance <= SN_NEGLIGIBLE_VARIANCE * mean * mean;
#ifdef __CUDA_ARCH__
    const sn_row_norm norm = {mean, is_constant ? 0 : rsqrtf(variance + epsilon)};
#else
    const sn_row_norm norm = {mean, is_constant ? 0 : 1 / sqrtf(variance + epsilon)};
#endif
    return norm;
}

/* The rest is for reference kernels. */

SN_ELEMENT sn_row_norm sn_read_row_norm(const sn_tensor *moments, int64_t row, int64_t length,
                                        float epsilon) {
    int64_t count = moments->dims[moments->rank - 1];
    double sums[2] = {0};
    for (int64_t i = 0; i < count; i++) {
        sums[i % 2] += sn_load_real(moments, sn_locate_index(moments, row * count + i));
    }
    return sn_row_norm_of((float)(sums[0] / (double)length), (float)(sums[1] / (double)length),
                          epsilon);
}

typedef struct {
    sn_tensor moments;
    sn_tensor rows;
} sn_row_moments_args;

SN_ELEMENT void sn_row_moments_element(const sn_row_moments_args *args, int64_t index) {
    int64_t count = args->moments.dims[args->moments.rank - 1];
    int64_t length = args->rows.dims[args->rows.rank - 1];
    int64_t first = index % count / 2 * SN_MOMENTS_PART;
    double sum = 0;
    for (int64_t column = first; column < length && column < first + SN_MOMENTS_PART; column++) {
        int64_t at = sn_locate_index(&args->rows, index / count * length + column);
        double value = sn_load_real(&args->rows, at);
        sum += index % 2 == 0 ? value : value * value;
    }
    sn_store_real(&args->moments, sn_locate_index(&args->moments, index), sum);
}
