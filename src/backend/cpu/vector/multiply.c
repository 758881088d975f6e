/* The product of rows with a panel of weights, a tile of registers at a time.
 *
 * Weights are usually too large for the caches, and blocks of them lie in the order of use. So
 * while a block is at work, the same amount after it is fetched, spread evenly over its tiles. */
#include "backend/cpu/vector/lanes.h"

#define CACHE_LINE 64

typedef sn_lanes tile_sums[SN_TILE_ROWS][SN_PANEL_VECTORS];

typedef struct tile_walk {
    int64_t row;
    uintptr_t ahead; /* what to fetch next; it need not be mapped */
    uintptr_t ahead_step;
    sn_clamp clamp;
} tile_walk;

SN_INLINE void accumulate(const sn_block *block, tile_walk *walk, int rows, int vectors,
                          tile_sums sums) {
    const float *weights = block->weights;
    uintptr_t ahead = walk->ahead;
    uintptr_t ahead_step = walk->ahead_step;
    int64_t end = block->offset + block->depth;
    for (int64_t tap = 0; tap < block->taps; tap++) {
        const float *sources[SN_TILE_ROWS];
        SN_UNROLL for (int r = 0; r < rows; r++) {
            sources[r] = block->sources[tap * block->pitch + walk->row + r];
        }
        for (int64_t k = block->offset; k < end; k++) {
            sn_lanes panel[SN_PANEL_VECTORS];
            SN_UNROLL for (int v = 0; v < vectors; v++) {
                panel[v] = sn_load(weights + v * SN_LANES);
            }
            __builtin_prefetch((const void *)ahead, 0, 2);
            SN_UNROLL for (int r = 0; r < rows; r++) {
                sn_lanes source = sn_splat(sources[r][k]);
                SN_UNROLL for (int v = 0; v < vectors; v++) {
                    sums[r][v] += source * panel[v];
                }
            }
            weights += vectors * SN_LANES;
            ahead += ahead_step;
        }
    }
    walk->ahead = ahead;
}

/* `last` is how many lanes of the last vector are columns. */
SN_INLINE void add_addends(const sn_block *block, int64_t row, int rows, int vectors, int64_t last,
                           tile_sums sums) {
    SN_UNROLL for (int r = 0; r < rows; r++) {
        const float *addend = block->addends[row + r] + block->column;
        SN_UNROLL for (int v = 0; v < vectors - 1; v++) {
            sums[r][v] += sn_load(addend + v * SN_LANES);
        }
        sums[r][vectors - 1] += sn_load_part(addend + (vectors - 1) * SN_LANES, last);
    }
}

SN_INLINE void activate(const sn_block *block, sn_clamp clamp, int rows, int vectors,
                        tile_sums sums) {
    if (clamp.suffices) {
        SN_UNROLL for (int i = 0; i < rows * vectors; i++) {
            sums[i / vectors][i % vectors] = sn_apply_clamp(sums[i / vectors][i % vectors], clamp);
        }
        return;
    }
    sn_lanes spilled[SN_TILE_ROWS * SN_PANEL_VECTORS];
    SN_UNROLL for (int i = 0; i < rows * vectors; i++) {
        spilled[i] = sums[i / vectors][i % vectors];
    }
    SN_FOR_ISA(sn_activate)(&block->activation, (float *)spilled, rows * vectors * SN_LANES);
    SN_UNROLL for (int i = 0; i < rows * vectors; i++) {
        sums[i / vectors][i % vectors] = spilled[i];
    }
}

SN_INLINE void multiply_tile(const sn_block *block, tile_walk *walk, int rows, int vectors) {
    int64_t column = block->column;
    int64_t last = block->columns - (vectors - 1) * SN_LANES;
    const float *const *touched =
        block->addends != NULL ? block->addends : (const float *const *)block->outputs;
    tile_sums sums;
    SN_UNROLL for (int v = 0; v < vectors; v++) {
        sn_lanes bias = block->bias != NULL ? sn_load(block->bias + v * SN_LANES) : sn_splat(0);
        SN_UNROLL for (int r = 0; r < rows; r++) {
            sums[r][v] = bias;
            __builtin_prefetch(touched[walk->row + r] + column + v * SN_LANES, 1, 3);
        }
    }
    accumulate(block, walk, rows, vectors, sums);
    if (block->addends != NULL) {
        add_addends(block, walk->row, rows, vectors, last, sums);
    }
    if (block->activation.code != SN_CODE_NONE) {
        activate(block, walk->clamp, rows, vectors, sums);
    }
    SN_UNROLL for (int r = 0; r < rows; r++) {
        float *output = block->outputs[walk->row + r] + column;
        SN_UNROLL for (int v = 0; v < vectors - 1; v++) {
            sn_store(output + v * SN_LANES, sums[r][v]);
        }
        sn_store_part(output + (vectors - 1) * SN_LANES, sums[r][vectors - 1], last);
    }
    walk->row += rows;
}

typedef void (*tile_function)(const sn_block *block, tile_walk *walk);

#define EACH_HEIGHT(X, vectors)                                                                    \
    X(1, vectors) X(2, vectors) X(3, vectors) X(4, vectors) X(5, vectors) X(6, vectors)
#if SN_PANEL_VECTORS == 4
#define EACH_TILE(X) EACH_HEIGHT(X, 1) EACH_HEIGHT(X, 2) EACH_HEIGHT(X, 3) EACH_HEIGHT(X, 4)
#else
#define EACH_TILE(X) EACH_HEIGHT(X, 1) EACH_HEIGHT(X, 2)
#endif

#define DEFINE_TILE(rows, vectors)                                                                 \
    static void tile_##rows##_by_##vectors(const sn_block *block, tile_walk *walk) {               \
        multiply_tile(block, walk, rows, vectors);                                                 \
    }
EACH_TILE(DEFINE_TILE)

#define TILE_ENTRY(rows, vectors) [vectors - 1][rows - 1] = tile_##rows##_by_##vectors,
static const tile_function tile_functions[SN_PANEL_VECTORS][SN_TILE_ROWS] = {EACH_TILE(TILE_ENTRY)};

/* Tiles differ in height by one at most, as a very low one would wait on its own sums. */
void SN_FOR_ISA(sn_multiply)(const sn_block *block) {
    int64_t vectors = (block->columns + SN_LANES - 1) / SN_LANES;
    int64_t tiles = (block->rows + SN_TILE_ROWS - 1) / SN_TILE_ROWS;
    int64_t height = block->rows / tiles;
    int64_t taller = block->rows % tiles;
    int64_t row_bytes = vectors * (int64_t)sizeof(sn_lanes);
    tile_walk walk = {
        .ahead = block->ahead != 0 ? block->ahead
                                   : (uintptr_t)(block->weights +
                                                 block->taps * block->depth * vectors * SN_LANES),
        .ahead_step = (uintptr_t)SN_MIN(CACHE_LINE, (row_bytes + tiles - 1) / tiles),
        .clamp = sn_activation_clamp(&block->activation),
    };
    for (int64_t tile = 0; tile < tiles; tile++) {
        tile_functions[vectors - 1][height - (tile >= taller)](block, &walk);
    }
}
