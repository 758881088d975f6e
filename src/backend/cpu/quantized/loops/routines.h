/* The inner loops of the layers on bytes. This folder is compiled once for each instruction set.
 *
 * All of them take the input as uint8 and the weights as int8; the other types have their top bit
 * flipped and their zero point moved. Every sum is exact.
 *
 * Without VNNI, the instruction that multiplies bytes adds each pair of products in 16 bits, where
 * two large weights of one sign would saturate. One of them is then taken out of the panel, as an
 * excess weight. A layer with many such pairs multiplies numbers of 16 bits instead. */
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

typedef struct sn_excess_weight {
    uint16_t depth; /* its place in a packed row */
    uint8_t column; /* of its panel */
    int8_t weight;
} sn_excess_weight;

/* Packed rows of 32-bit words times a panel of weights, which is [word][column][word_depth]. */
typedef struct sn_byte_product {
    const uint32_t *rows;
    int64_t count, words;
    const void *panel;
    const sn_excess_weight *excess;
    int64_t excess_count;
    int32_t *sums;
    int64_t pitch;
    /* Unless it is zero, where the first row's results will go as floats. Those of each row, `step`
     * apart, are fetched meanwhile. They need not be mapped. */
    uintptr_t ahead, ahead_step;
} sn_byte_product;

typedef struct sn_byte_gemm_routines {
    int64_t word_depth; /* how many inputs a word holds */

    /* Writes a row of `words` for each of `count` windows from `first` on, by taps and then by
     * channels. `row_sums` may be NULL. Returns `rows`, or the source if it has that form already.
     */
    const uint32_t *(*pack)(const sn_byte_windows *windows, int64_t first, int64_t count,
                            uint32_t *rows, int64_t words, int32_t *row_sums);
    void (*multiply)(const sn_byte_product *product);
} sn_byte_gemm_routines;

/* The side of a tile's input in Winograd's method, and the fewest channels that it may have. */
#define SN_BYTE_TILE_INPUTS 4
#define SN_BYTE_TILE_CHANNELS 16

/* The 16 planes of a block of tiles lie `plane` elements apart. */
typedef struct sn_byte_winograd_routines {
    /* Writes one tile's row in each plane, from its 4x4 pixels. */
    void (*input)(int16_t *planes, int64_t plane, const uint8_t *const *pixels, int64_t channels,
                  uint8_t flip);

    /* Writes the four planes of one row as panels of 16 bits, end to end. The given panel is
     * [word][vector][tap][lane][2]. */
    void (*weights)(uint32_t *planes, int row, const int8_t *panel, int64_t words);
    void (*multiply)(const sn_byte_product *product);

    /* From products of one panel, gives each of two lines two pixels for each tile. */
    void (*output)(int32_t *const *lines, int64_t pitch, const int32_t *planes, int64_t plane,
                   int64_t tiles);
} sn_byte_winograd_routines;

typedef struct sn_byte_routines {
    bool has_vnni;
    int64_t lanes, panel_columns;

    sn_byte_gemm_routines bytes;
    /* With VNNI these two are empty. */
    sn_byte_gemm_routines shorts;
    sn_byte_winograd_routines winograd;

    void (*finish)(const sn_byte_epilogue *epilogue, const sn_sums *sums);

    /* (byte ^ flip) - zero, for `count` pixels. Those of `to` have whole vectors, `pitch` apart. */
    void (*centre)(float *to, int64_t pitch, const sn_byte_windows *from, int64_t count);

    /* Takes whole vectors of bytes through a table, and returns how many bytes that was. Each of
     * the table's entries comes XORed with the one 16 before it in the same half. */
    int64_t (*look_up)(uint8_t *to, const uint8_t *from, int64_t count, const uint8_t *differences);
} sn_byte_routines;

#ifdef __x86_64__
extern const sn_byte_routines sn_byte_routines_bytes_avx2;
extern const sn_byte_routines sn_byte_routines_bytes_avx2_vnni;
extern const sn_byte_routines sn_byte_routines_bytes_avx512;
extern const sn_byte_routines sn_byte_routines_bytes_avx512_vnni;
#endif
