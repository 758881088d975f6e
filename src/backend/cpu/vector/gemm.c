/* The GEMM micro-kernel: rows times a panel of weights, a tile of registers at a time.
 *
 * Weights are usually too large for the caches, so while one block is at work the next is fetched,
 * spread evenly over its tiles. */
#include "backend/cpu/vector/vector_types.h"

#define CACHE_LINE 64
#define ROW_STREAMS 4

typedef sn_floats tile_sums[SN_TILE_ROWS][SN_PANEL_VECTORS];

typedef struct tile_walk {
    int64_t row;
    uintptr_t ahead;
    uintptr_t ahead_step;
} tile_walk;

SN_INLINE void accumulate(const sn_gemm_block *block, tile_walk *walk, int rows, int vectors,
                          tile_sums sums) {
    const float *weights = block->weights;
    const float *const *table = block->sources + walk->row;
    int64_t end = block->offset + block->depth;
    int64_t taps = block->taps;
    do {
        const float *sources[SN_TILE_ROWS];
        SN_UNROLL for (int r = 0; r < rows; r++) {
            sources[r] = table[r];
        }
        int64_t k = block->offset;
        do {
            sn_floats panel[SN_PANEL_VECTORS];
            SN_UNROLL for (int v = 0; v < vectors; v++) {
                panel[v] = sn_load(weights + v * SN_LANES);
            }
            __builtin_prefetch((const void *)walk->ahead, 0, 2);
            SN_UNROLL for (int r = 0; r < rows; r++) {
                sn_floats source = sn_splat(sources[r][k]);
                SN_UNROLL for (int v = 0; v < vectors; v++) {
                    sums[r][v] += source * panel[v];
                }
            }
            weights += vectors * SN_LANES;
            walk->ahead += walk->ahead_step;
        } while (++k < end);
    } while (--taps > 0 && (table += block->pitch));
}

/* A single row is bound by memory, which serves several streams at once faster than one. */
SN_INLINE void accumulate_row(const sn_gemm_block *block, int vectors, tile_sums sums) {
    int64_t width = vectors * SN_LANES;
    int64_t part = block->depth / ROW_STREAMS;
    SN_UNROLL for (int i = vectors; i < ROW_STREAMS * vectors; i++) {
        sums[i / vectors][i % vectors] = sn_splat(0);
    }
    for (int64_t tap = 0; tap < block->taps; tap++) {
        const float *source = block->sources[tap * block->pitch] + block->offset;
        const float *weights = block->weights + tap * block->depth * width;
        for (int64_t k = 0; k < part; k++) {
            SN_UNROLL for (int i = 0; i < ROW_STREAMS * vectors; i++) {
                int64_t at = i / vectors * part + k;
                sums[i / vectors][i % vectors] +=
                    source[at] * sn_load(weights + at * width + i % vectors * SN_LANES);
            }
        }
        for (int64_t k = part * ROW_STREAMS; k < block->depth; k++) {
            SN_UNROLL for (int v = 0; v < vectors; v++) {
                sums[0][v] += source[k] * sn_load(weights + k * width + v * SN_LANES);
            }
        }
    }
    SN_UNROLL for (int i = vectors; i < ROW_STREAMS * vectors; i++) {
        sums[0][i % vectors] += sums[i / vectors][i % vectors];
    }
}

/* `last` is how many lanes of the last vector are columns. */
SN_INLINE void finish_tile(const sn_gemm_block *block, int64_t row, int rows, int vectors,
                           int64_t last, tile_sums sums) {
    int64_t column = block->column;
    if (block->addends != NULL) {
        SN_UNROLL for (int r = 0; r < rows; r++) {
            const float *addend = block->addends[row + r] + column;
            SN_UNROLL for (int v = 0; v < vectors; v++) {
                sums[r][v] +=
                    sn_load_part(addend + v * SN_LANES, v < vectors - 1 ? SN_LANES : last);
            }
        }
    }
    if (block->clamp != NULL) {
        SN_UNROLL for (int i = 0; i < rows * vectors; i++) {
            sums[i / vectors][i % vectors] =
                sn_apply_clamp(sums[i / vectors][i % vectors], *block->clamp);
        }
    }
    float *const *outputs = block->outputs + row;
    SN_UNROLL for (int r = 0; r < rows; r++) {
        float *output = outputs[r] + column;
        SN_UNROLL for (int v = 0; v < vectors; v++) {
            sn_store_part(output + v * SN_LANES, sums[r][v], v < vectors - 1 ? SN_LANES : last);
        }
    }
}

SN_INLINE void multiply_tile(const sn_gemm_block *block, tile_walk *walk, int rows, int vectors) {
    const float *const *touched =
        block->addends != NULL ? block->addends : (const float *const *)block->outputs;
    tile_sums sums;
    SN_UNROLL for (int v = 0; v < vectors; v++) {
        sn_floats bias = block->bias != NULL ? sn_load(block->bias + v * SN_LANES) : sn_splat(0);
        SN_UNROLL for (int r = 0; r < rows; r++) {
            sums[r][v] = bias;
            if (v * sizeof(sn_floats) % CACHE_LINE == 0) {
                __builtin_prefetch(touched[walk->row + r] + block->column + v * SN_LANES, 1, 3);
            }
        }
    }
    if (rows == 1) {
        accumulate_row(block, vectors, sums);
    } else {
        accumulate(block, walk, rows, vectors, sums);
    }
    int64_t last = block->columns - (vectors - 1) * SN_LANES;
    if (last == SN_LANES) {
        finish_tile(block, walk->row, rows, vectors, SN_LANES, sums);
    } else {
        finish_tile(block, walk->row, rows, vectors, last, sums);
    }
    walk->row += rows;
}

typedef void (*tile_function)(const sn_gemm_block *block, tile_walk *walk, int64_t count);

#define EACH_HEIGHT(X, vectors)                                                                    \
    X(1, vectors) X(2, vectors) X(3, vectors) X(4, vectors) X(5, vectors) X(6, vectors)
#if SN_PANEL_VECTORS == 4
#define EACH_TILE(X) EACH_HEIGHT(X, 1) EACH_HEIGHT(X, 2) EACH_HEIGHT(X, 3) EACH_HEIGHT(X, 4)
#else
#define EACH_TILE(X) EACH_HEIGHT(X, 1) EACH_HEIGHT(X, 2)
#endif

#define DEFINE_TILE(rows, vectors)                                                                 \
    static void tiles_##rows##_by_##vectors(const sn_gemm_block *block, tile_walk *shared,         \
                                            int64_t count) {                                       \
        tile_walk walk = *shared;                                                                  \
        for (; count > 0; count--) {                                                               \
            multiply_tile(block, &walk, rows, vectors);                                            \
        }                                                                                          \
        *shared = walk;                                                                            \
    }
EACH_TILE(DEFINE_TILE)

#define TILE_ENTRY(rows, vectors) [vectors - 1][rows - 1] = tiles_##rows##_by_##vectors,
static const tile_function tile_functions[SN_PANEL_VECTORS][SN_TILE_ROWS] = {EACH_TILE(TILE_ENTRY)};

/* Tiles differ in height by one at most, as a very low one would wait on its own sums. */
void SN_FOR_ISA(sn_multiply)(const sn_gemm_block *block) {
    int64_t vectors = (block->columns + SN_LANES - 1) / SN_LANES;
    int64_t tiles = (block->rows + SN_TILE_ROWS - 1) / SN_TILE_ROWS;
    int64_t height = block->rows / tiles;
    int64_t taller = block->rows % tiles;
    int64_t shares = tiles * SN_MAX(1, block->ahead_parts);
    int64_t row_bytes = vectors * (int64_t)sizeof(sn_floats);
    tile_walk walk = {
        .ahead = block->ahead_parts > 0 ? block->ahead
                                        : (uintptr_t)(block->weights + block->taps * block->depth *
                                                                           vectors * SN_LANES),
        .ahead_step = (uintptr_t)SN_MIN(CACHE_LINE, (row_bytes + shares - 1) / shares),
    };
    if (taller > 0) {
        tile_functions[vectors - 1][height](block, &walk, taller);
    }
    tile_functions[vectors - 1][height - 1](block, &walk, tiles - taller);
}
