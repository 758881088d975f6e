/* The inner loops of the layers on bytes. This folder is compiled once for each instruction set.
 *
 * All of them take the input as uint8 and the weights as int8; the other types have their top bit
 * flipped and their zero point moved. A 32-bit word of a packed row holds four bytes with VNNI.
 * Without it, a word holds two numbers of 16 bits, because the instruction that multiplies bytes
 * there saturates its sums. Both ways are exact. */
#pragma once

#include "backend/cpu/kernels/layer.h"
#include "ops/quantize/layer.h"

/* The most columns that `finish` takes at once: whole panels on every instruction set. */
#define SN_SPAN_COLUMNS 64

/* One group's windows, in the order of the output's pixels. */
typedef struct sn_byte_windows {
    const sn_layer_images *images;
    const uint8_t *source; /* at the group's first channel */
    int64_t channels;
    uint8_t flip;
    uint8_t padding; /* the zero point, as uint8 */
} sn_byte_windows;

/* What is the same for all of a launch. */
typedef struct sn_byte_epilogue {
    sn_quantized_epilogue stages;
    snug_dtype output_dtype;
    int32_t input_zero; /* as uint8 */
    float input_scale;
    void (*activate)(const sn_activation *activation, float *data, int64_t count);
} sn_byte_epilogue;

/* Rows of sums on their way to the output. All but the last four are padded to whole vectors. */
typedef struct sn_sums {
    void *sums; /* int32, or float if there are no `column_sums`; they are overwritten */
    int64_t pitch;
    int64_t rows, columns;
    const float *scales, *bias;
    const int32_t *column_sums;  /* of the weights less their zero point */
    const int32_t *weight_zeros; /* NULL if all are zero, and then `row_sums` is not read */
    const int32_t *row_sums;
    const char *residual; /* may be NULL */
    char *output;
    int64_t residual_step, output_step; /* between rows, in bytes */
} sn_sums;

typedef struct sn_byte_routines {
    int64_t word_depth; /* 2 or 4 */
    int64_t panel_columns;

    /* Writes a row of `words` for each of `count` windows from `first` on, by taps and then by
     * channels. `row_sums` may be NULL. */
    void (*pack)(const sn_byte_windows *windows, int64_t first, int64_t count, uint32_t *rows,
                 int64_t words, int32_t *row_sums);

    /* Packed rows times a panel of weights, which is [word][column][word_depth]. */
    void (*multiply)(const uint32_t *rows, int64_t count, int64_t words, const int8_t *panel,
                     int32_t *sums, int64_t pitch);

    void (*finish)(const sn_byte_epilogue *epilogue, const sn_sums *sums);

    /* (byte ^ flip) - zero, for `count` pixels. Those of `to` have whole vectors, `pitch` apart. */
    void (*centre)(float *to, int64_t pitch, const sn_byte_windows *from, int64_t count);
} sn_byte_routines;

#ifdef __x86_64__
extern const sn_byte_routines sn_byte_routines_bytes_avx2;
extern const sn_byte_routines sn_byte_routines_bytes_avx2_vnni;
extern const sn_byte_routines sn_byte_routines_bytes_avx512;
extern const sn_byte_routines sn_byte_routines_bytes_avx512_vnni;
#endif
