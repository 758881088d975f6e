/* The micro-kernels of the GEMM on bytes, and the table of one instruction set's routines. */
#include "backend/cpu/quantized/loops/byte_vectors.h"

#define CACHE_LINE 64

/* What a word of the rows and a word of the weights hold. */
typedef enum operands {
    BYTES,
    SHORTS_AND_BYTES,
    SHORTS,
} operands;

/* Without VNNI a product needs registers of its own, and 16 of them leave room for no more. */
#define MOST_ROWS (SN_HAS_VNNI || SN_LANES == 16 ? SN_TILE_ROWS : 4)

SN_INLINE sn_words load_weights(const void *panel, int64_t vector, operands kind) {
    return kind == SHORTS_AND_BYTES ? sn_load_as_shorts((const int16_t *)panel + vector * SN_LANES)
                                    : sn_load_words((const uint32_t *)panel + vector * SN_LANES);
}

SN_INLINE void prefetch_results(const sn_byte_product *product, int64_t row, int height) {
    uintptr_t start = product->ahead + (uintptr_t)row * product->ahead_step;
    SN_UNROLL for (int r = 0; r < height; r++) {
        SN_UNROLL for (size_t at = 0; at < SN_PANEL_COLUMNS * sizeof(float); at += CACHE_LINE) {
            __builtin_prefetch((const void *)(start + at), 1, 3);
        }
        start += product->ahead_step;
    }
}

SN_INLINE void multiply_tile(const sn_byte_product *product, int64_t row, int height,
                             operands kind) {
    const uint32_t *rows = product->rows + row * product->words;
    sn_words sums[SN_TILE_ROWS][SN_PANEL_VECTORS];
    SN_UNROLL for (int i = 0; i < height * SN_PANEL_VECTORS; i++) {
        sums[i / SN_PANEL_VECTORS][i % SN_PANEL_VECTORS] = (sn_words){0};
    }
    if (product->ahead != 0) {
        prefetch_results(product, row, height);
    }
    int64_t k = 0;
    do {
        sn_words weights[SN_PANEL_VECTORS];
        SN_UNROLL for (int v = 0; v < SN_PANEL_VECTORS; v++) {
            weights[v] = load_weights(product->panel, k * SN_PANEL_VECTORS + v, kind);
        }
        SN_UNROLL for (int r = 0; r < height; r++) {
            sn_words inputs = rows[r * product->words + k] + (sn_words){0};
            SN_UNROLL for (int v = 0; v < SN_PANEL_VECTORS; v++) {
                sums[r][v] = kind == BYTES ? sn_dot_add_bytes(sums[r][v], inputs, weights[v])
                                           : sn_dot_add_shorts(sums[r][v], inputs, weights[v]);
            }
        }
    } while (++k < product->words);
    int32_t *results = product->sums + row * product->pitch;
    SN_UNROLL for (int r = 0; r < height; r++) {
        SN_UNROLL for (int v = 0; v < SN_PANEL_VECTORS; v++) {
            sn_store_words(results + r * product->pitch + v * SN_LANES, sums[r][v]);
        }
    }
    for (int64_t i = 0; kind == BYTES && !SN_HAS_VNNI && i < product->excess_count; i++) {
        const sn_excess_weight excess = product->excess[i];
        SN_UNROLL for (int r = 0; r < height; r++) {
            int32_t input = ((const uint8_t *)(rows + r * product->words))[excess.depth];
            ((uint32_t *)results)[r * product->pitch + excess.column] +=
                (uint32_t)(input * excess.weight);
        }
    }
}

/* Tiles differ in height by one at most, as a very low one would mostly load weights. */
SN_INLINE void multiply(const sn_byte_product *shared, operands kind) {
    const sn_byte_product product = *shared; /* a copy cannot be changed by the stores */
    int64_t tiles = sn_divide_up(product.count, MOST_ROWS);
    int64_t row = 0;
    SN_UNROLL for (int height = MOST_ROWS; height > 0; height--) {
        for (; product.count - row > tiles * (height - 1) && tiles > 0; row += height, tiles--) {
            multiply_tile(&product, row, height, kind);
        }
    }
}

static void multiply_bytes(const sn_byte_product *product) {
    multiply(product, BYTES);
}

#if !SN_HAS_VNNI
static void multiply_shorts_and_bytes(const sn_byte_product *product) {
    multiply(product, SHORTS_AND_BYTES);
}

static void multiply_shorts(const sn_byte_product *product) {
    multiply(product, SHORTS);
}
#endif

const sn_byte_routines SN_FOR_ISA(sn_byte_routines) = {
    .has_vnni = SN_HAS_VNNI,
    .lanes = SN_LANES,
    .panel_columns = SN_PANEL_COLUMNS,
    .bytes = {4, SN_FOR_ISA(sn_pack_bytes), multiply_bytes},
    .finish = SN_FOR_ISA(sn_finish),
    .centre = SN_FOR_ISA(sn_centre),
    .look_up = SN_FOR_ISA(sn_look_up),
#if !SN_HAS_VNNI
    .shorts = {2, SN_FOR_ISA(sn_pack_shorts), multiply_shorts_and_bytes},
    .winograd = {SN_FOR_ISA(sn_byte_tile_input), SN_FOR_ISA(sn_byte_tile_weights), multiply_shorts,
                 SN_FOR_ISA(sn_byte_tile_output)},
#endif
};
