/* The bf16 GEMM, with AVX-512's dot products and with AMX's tiles. */
#include "backend/cpu/bfloat/gemm.h"

#include "backend/cpu/vector/vector_types.h"

#define TILE SN_BFLOAT_TILE
#define HALF (TILE / 2)
#define CACHE_LINE 64
#define DOT_ROWS 8

typedef float square[TILE][TILE];

/* The next panel is fetched meanwhile, a share with each square. It need not be mapped. */
typedef struct lookahead {
    uintptr_t address;
    int64_t lines; /* for each TILE steps of the depth */
} lookahead;

typedef void (*square_function)(square sums, const sn_bfloat_operands *operands, int64_t row,
                                int64_t rows, lookahead *ahead);

SN_INLINE void fetch(lookahead *ahead) {
    for (int64_t line = 0; line < ahead->lines; line++) {
        __builtin_prefetch((const void *)(ahead->address + (uintptr_t)line * CACHE_LINE), 0, 2);
    }
    ahead->address += (uintptr_t)ahead->lines * CACHE_LINE;
}

static void round_row(uint16_t *to, const float *from, int64_t count) {
    SN_FOR_EACH_VECTOR(count, {
        __m256i rounded = (__m256i)_mm512_cvtneps_pbh(sn_load_part(from + at, lanes));
        _mm256_mask_storeu_epi16(to + at, (__mmask16)((1u << lanes) - 1), rounded);
    });
}

SN_INLINE void finish_vector(const sn_gemm_block *block, int64_t row, int64_t at, int64_t lanes,
                             sn_floats sum) {
    sum += sn_load(block->bias + at);
    if (block->addends != NULL) {
        sum += sn_load_part(block->addends[row] + block->column + at, lanes);
    }
    if (block->clamp != NULL) {
        sum = sn_apply_clamp(sum, *block->clamp);
    }
    sn_store_part(block->outputs[row] + block->column + at, sum, lanes);
}

SN_INLINE void multiply(const sn_gemm_block *shared, const sn_bfloat_operands *operands,
                        square_function sum_square) {
    const sn_gemm_block block = *shared; /* which the stores cannot alias */
    int64_t squares = (block.rows + TILE - 1) / TILE;
    lookahead ahead = {(uintptr_t)(operands->panel + operands->depth * TILE),
                       (TILE + squares - 1) / squares};
    const float *const *touched =
        block.addends != NULL ? block.addends : (const float *const *)block.outputs;
    _Alignas(CACHE_LINE) square sums;
    for (int64_t row = 0; row < block.rows; row += TILE) {
        int64_t rows = SN_MIN(TILE, block.rows - row);
        for (int64_t r = 0; r < rows; r++) {
            __builtin_prefetch(touched[row + r] + block.column, 1, 3);
            __builtin_prefetch(touched[row + r] + block.column + block.columns - 1, 1, 3);
        }
        sum_square(sums, operands, row, rows, &ahead);
        for (int64_t r = 0; r < rows; r++) {
            SN_FOR_EACH_VECTOR(block.columns,
                               finish_vector(&block, row + r, at, lanes, sn_load(sums[r] + at)););
        }
    }
}

SN_INLINE void dot_rows(square sums, const sn_bfloat_operands *operands, const uint16_t *source,
                        int rows, lookahead *ahead) {
    sn_floats totals[DOT_ROWS][2];
    SN_UNROLL for (int r = 0; r < rows; r++) {
        totals[r][0] = sn_splat(0);
        totals[r][1] = sn_splat(0);
    }
    for (int64_t k = 0; k < operands->depth; k += 2) {
        if (ahead != NULL && k % TILE == 0) {
            fetch(ahead);
        }
        __m512bh left = (__m512bh)_mm512_loadu_si512(operands->panel + k * TILE);
        __m512bh right = (__m512bh)_mm512_loadu_si512(operands->panel + (k + 1) * TILE);
        SN_UNROLL for (int r = 0; r < rows; r++) {
            int32_t bits = 0;
            memcpy(&bits, source + r * operands->pitch + k, sizeof bits);
            __m512bh pair = (__m512bh)_mm512_set1_epi32(bits);
            totals[r][0] = _mm512_dpbf16_ps(totals[r][0], pair, left);
            totals[r][1] = _mm512_dpbf16_ps(totals[r][1], pair, right);
        }
    }
    SN_UNROLL for (int r = 0; r < rows; r++) {
        sn_store(sums[r], totals[r][0]);
        sn_store(sums[r] + HALF, totals[r][1]);
    }
}

static void dot_square(square sums, const sn_bfloat_operands *operands, int64_t row, int64_t rows,
                       lookahead *ahead) {
    for (int64_t r = 0; r < rows; r += DOT_ROWS, ahead = NULL) {
        const uint16_t *source = operands->rows + (row + r) * operands->pitch;
        if (rows - r <= 2) {
            dot_rows(sums + r, operands, source, 2, ahead);
        } else {
            dot_rows(sums + r, operands, source, DOT_ROWS, ahead);
        }
    }
}

static void multiply_avx512(const sn_gemm_block *block, const sn_bfloat_operands *operands) {
    multiply(block, operands, dot_square);
}

static void keep_registers(void) {
}

const sn_bfloat_routines sn_bfloat_avx512 = {
    .name = "avx512_bf16",
    .round = round_row,
    .multiply = multiply_avx512,
    .begin = keep_registers,
    .end = keep_registers,
};

/* All eight tiles have 16 rows of 64 bytes. */
static void configure_tiles(void) {
    static const struct {
        _Alignas(CACHE_LINE) uint8_t palette;
        uint8_t reserved[15];
        uint16_t row_bytes[16];
        uint8_t rows[16];
    } configuration = {
        .palette = 1,
        .row_bytes = {64, 64, 64, 64, 64, 64, 64, 64},
        .rows = {16, 16, 16, 16, 16, 16, 16, 16},
    };
    _tile_loadconfig(&configuration);
}

static void release_tiles(void) {
    _tile_release();
}

/* Tiles 0 to 3 hold the quarters of the square, 4 and 5 the rows, and 6 and 7 the panel. */
static void tile_square(square sums, const sn_bfloat_operands *operands, int64_t row, int64_t rows,
                        lookahead *ahead) {
    const uint16_t *upper = operands->rows + row * operands->pitch;
    const uint16_t *lower = upper + HALF * operands->pitch;
    int64_t row_bytes = operands->pitch * (int64_t)sizeof *upper;
    int64_t pair_bytes = (int64_t)sizeof *upper * 2 * TILE;
    _tile_zero(0);
    _tile_zero(1);
    _tile_zero(2);
    _tile_zero(3);
    for (int64_t k = 0; k < operands->depth; k += TILE) {
        _tile_loadd(4, upper + k, row_bytes);
        _tile_loadd(6, operands->panel + k * TILE, pair_bytes);
        _tile_dpbf16ps(0, 4, 6);
        _tile_loadd(7, operands->panel + (k + 1) * TILE, pair_bytes);
        _tile_dpbf16ps(1, 4, 7);
        if (rows > HALF) {
            _tile_loadd(5, lower + k, row_bytes);
            _tile_dpbf16ps(2, 5, 6);
            _tile_dpbf16ps(3, 5, 7);
        }
        fetch(ahead);
    }
    _tile_stored(0, sums[0], sizeof sums[0]);
    _tile_stored(1, sums[0] + HALF, sizeof sums[0]);
    if (rows > HALF) {
        _tile_stored(2, sums[HALF], sizeof sums[0]);
        _tile_stored(3, sums[HALF] + HALF, sizeof sums[0]);
    }
}

static void multiply_amx(const sn_gemm_block *block, const sn_bfloat_operands *operands) {
    multiply(block, operands, tile_square);
}

const sn_bfloat_routines sn_bfloat_amx = {
    .name = "amx_bf16",
    .round = round_row,
    .multiply = multiply_amx,
    .begin = configure_tiles,
    .end = release_tiles,
};
