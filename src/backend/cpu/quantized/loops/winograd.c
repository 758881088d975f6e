/* The three transforms of Winograd's F(2x2, 3x3) in whole numbers. */
#include "backend/cpu/quantized/loops/byte_vectors.h"

#define SIDE SN_BYTE_TILE_INPUTS

typedef int16_t input_run __attribute__((vector_size(2 * SN_BYTE_TILE_CHANNELS)));
typedef int16_t shorts __attribute__((vector_size(sizeof(sn_words))));

SN_INLINE void transform_inputs(const input_run *from, input_run *to, int step) {
    to[0 * step] = from[0] - from[2];
    to[1 * step] = from[1] + from[2];
    to[2 * step] = from[2] - from[1];
    to[3 * step] = from[1] - from[3];
}

void SN_FOR_ISA(sn_byte_tile_input)(int16_t *planes, int64_t plane, const uint8_t *const *pixels,
                                    int64_t channels, uint8_t flip) {
    const __m128i flips = _mm_set1_epi8((char)flip);
    for (int64_t next = 0; next < channels; next += SN_BYTE_TILE_CHANNELS) {
        int64_t at = SN_MIN(next, channels - SN_BYTE_TILE_CHANNELS);
        input_run columns[SIDE][SIDE];
        SN_UNROLL for (int y = 0; y < SIDE; y++) {
            input_run line[SIDE];
            SN_UNROLL for (int x = 0; x < SIDE; x++) {
                __m128i bytes = _mm_loadu_si128((const void *)(pixels[y * SIDE + x] + at));
                line[x] = (input_run)_mm256_cvtepu8_epi16(bytes ^ flips);
            }
            transform_inputs(line, &columns[0][y], SIDE);
        }
        SN_UNROLL for (int x = 0; x < SIDE; x++) {
            input_run column[SIDE];
            transform_inputs(columns[x], column, 1);
            SN_UNROLL for (int y = 0; y < SIDE; y++) {
                memcpy(planes + (y * SIDE + x) * plane + at, &column[y], sizeof column[y]);
            }
        }
    }
}

/* Twice the usual transform, which has halves. */
SN_INLINE shorts transform_taps(int index, shorts first, shorts second, shorts third) {
    return index == 0   ? first + first
           : index == 1 ? first + third + second
           : index == 2 ? first + third - second
                        : third + third;
}

SN_INLINE void transform_weights(uint32_t *planes, int row, const int8_t *panel, int64_t words) {
    int64_t plane = words * SN_PANEL_COLUMNS;
    for (int64_t at = 0; at < plane; at += SN_LANES) {
        shorts line[3];
        SN_UNROLL for (int x = 0; x < 3; x++) {
            const int16_t *pairs = (const int16_t *)panel + at * 9 + x * SN_LANES;
            line[x] = transform_taps(row, (shorts)sn_load_as_shorts(pairs),
                                     (shorts)sn_load_as_shorts(pairs + 3 * SN_LANES),
                                     (shorts)sn_load_as_shorts(pairs + 6 * SN_LANES));
        }
        SN_UNROLL for (int x = 0; x < SIDE; x++) {
            sn_store_words(planes + x * plane + at,
                           (sn_words)transform_taps(x, line[0], line[1], line[2]));
        }
    }
}

void SN_FOR_ISA(sn_byte_tile_weights)(uint32_t *planes, int row, const int8_t *panel,
                                      int64_t words) {
    SN_UNROLL for (int known = 0; known < SIDE; known++) {
        if (row == known) {
            transform_weights(planes, known, panel, words);
        }
    }
}

void SN_FOR_ISA(sn_byte_tile_output)(int32_t *const *lines, int64_t pitch, const int32_t *planes,
                                     int64_t plane, int64_t tiles) {
    for (int64_t at = 0; at < tiles * SN_PANEL_COLUMNS; at += SN_LANES) {
        sn_words halves[2][SIDE];
        SN_UNROLL for (int x = 0; x < SIDE; x++) {
            sn_words second = sn_load_words(planes + (1 * SIDE + x) * plane + at);
            sn_words third = sn_load_words(planes + (2 * SIDE + x) * plane + at);
            halves[0][x] = second + third + sn_load_words(planes + x * plane + at);
            halves[1][x] = second - third - sn_load_words(planes + (3 * SIDE + x) * plane + at);
        }
        SN_UNROLL for (int y = 0; y < 2; y++) {
            const sn_words *line = halves[y];
            int32_t *to = lines[y] + at / SN_PANEL_COLUMNS * 2 * pitch + at % SN_PANEL_COLUMNS;
            sn_store_words(to, (sn_words)((sn_lane_mask)(line[0] + line[1] + line[2]) >> 2));
            sn_store_words(to + pitch,
                           (sn_words)((sn_lane_mask)(line[1] - line[2] - line[3]) >> 2));
        }
    }
}
