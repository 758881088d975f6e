/* The micro-kernel of the GEMM on bytes, and the table of one instruction set's routines. */
#include "backend/cpu/quantized/loops/byte_vectors.h"

#define PANEL_COLUMNS (SN_PANEL_VECTORS * SN_LANES)
#define VECTOR_BYTES (SN_LANES * SN_WORD_DEPTH)

SN_INLINE void multiply_tile(const uint32_t *rows, int height, int64_t words, const int8_t *panel,
                             int32_t *results, int64_t pitch) {
    sn_words sums[SN_TILE_ROWS][SN_PANEL_VECTORS];
    SN_UNROLL for (int i = 0; i < height * SN_PANEL_VECTORS; i++) {
        sums[i / SN_PANEL_VECTORS][i % SN_PANEL_VECTORS] = (sn_words){0};
    }
    int64_t k = 0;
    do {
        sn_words weights[SN_PANEL_VECTORS];
        SN_UNROLL for (int v = 0; v < SN_PANEL_VECTORS; v++) {
            weights[v] = sn_load_weights(panel + (k * SN_PANEL_VECTORS + v) * VECTOR_BYTES);
        }
        SN_UNROLL for (int r = 0; r < height; r++) {
            sn_words inputs = rows[r * words + k] + (sn_words){0};
            SN_UNROLL for (int v = 0; v < SN_PANEL_VECTORS; v++) {
                sums[r][v] = sn_dot_add(sums[r][v], inputs, weights[v]);
            }
        }
    } while (++k < words);
    SN_UNROLL for (int r = 0; r < height; r++) {
        SN_UNROLL for (int v = 0; v < SN_PANEL_VECTORS; v++) {
            sn_store((float *)results + r * pitch + v * SN_LANES, (sn_floats)sums[r][v]);
        }
    }
}

#define TILE_CASE(height)                                                                          \
    case height:                                                                                   \
        multiply_tile(rows + row * words, height, words, panel, sums + row * pitch, pitch);        \
        break;

/* Tiles differ in height by one at most, as a very low one would mostly load weights. */
static void multiply(const uint32_t *rows, int64_t count, int64_t words, const int8_t *panel,
                     int32_t *sums, int64_t pitch) {
    int64_t tiles = sn_divide_up(count, SN_TILE_ROWS);
    int64_t lower = count / tiles;
    int64_t taller_tiles = count % tiles;
    for (int64_t tile = 0, row = 0; tile < tiles; tile++) {
        int64_t height = lower + (tile < taller_tiles);
        switch (height) {
            TILE_CASE(1)
            TILE_CASE(2)
            TILE_CASE(3)
            TILE_CASE(4)
            TILE_CASE(5)
        default:
            TILE_CASE(6)
        }
        row += height;
    }
}

const sn_byte_routines SN_FOR_ISA(sn_byte_routines) = {
    .word_depth = SN_WORD_DEPTH,
    .panel_columns = PANEL_COLUMNS,
    .pack = SN_FOR_ISA(sn_pack),
    .multiply = multiply,
    .finish = SN_FOR_ISA(sn_finish),
    .centre = SN_FOR_ISA(sn_centre),
};
