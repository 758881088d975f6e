/* Bytes through a table of 256, by the instruction that shuffles 16.
 *
 * The shuffle reads a code's low four bits, and gives zero if its top bit is set. So a code of the
 * lower half, less 0, 16, 32 and so on, reads every row of the table up to its own, and no later
 * one. Each row is stored as its difference from the one before, and all but the last cancel. */
#include "backend/cpu/quantized/loops/byte_vectors.h"

#define ROW 16
#define HALF_ROWS 8

typedef uint8_t codes __attribute__((vector_size(sizeof(sn_words))));

#ifdef __AVX512F__
#define SHUFFLE(row, places) (codes) _mm512_shuffle_epi8((__m512i)(row), (__m512i)(places))
#define NEXT_ROW(places) (codes) _mm512_subs_epi8((__m512i)(places), _mm512_set1_epi8(ROW))
#define REPEAT(row) (codes) _mm512_broadcast_i32x4(row)
#else
#define SHUFFLE(row, places) (codes) _mm256_shuffle_epi8((__m256i)(row), (__m256i)(places))
#define NEXT_ROW(places) (codes) _mm256_subs_epi8((__m256i)(places), _mm256_set1_epi8(ROW))
#define REPEAT(row) (codes) _mm256_broadcastsi128_si256(row)
#endif

int64_t SN_FOR_ISA(sn_look_up)(uint8_t *to, const uint8_t *from, int64_t count,
                               const uint8_t *differences) {
    int64_t at = 0;
    for (; at + (int64_t)sizeof(codes) <= count; at += sizeof(codes)) {
        codes found = {0};
        SN_UNROLL for (int half = 0; half < 2; half++) {
            codes places = (codes)sn_load_words(from + at) ^ (uint8_t)(half * 0x80);
            SN_UNROLL for (int row = half * HALF_ROWS; row < (half + 1) * HALF_ROWS; row++) {
                found ^=
                    SHUFFLE(REPEAT(_mm_loadu_si128((const __m128i *)differences + row)), places);
                places = NEXT_ROW(places);
            }
        }
        sn_store_words(to + at, (sn_words)found);
    }
    return at;
}
