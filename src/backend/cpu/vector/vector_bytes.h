/* Bytes in the lanes of a vector, one to each.
 *
 * sn_load_bytes and sn_store_bytes touch `count` bytes, from 1 to SN_LANES. sn_store_many_bytes
 * writes SN_MANY vectors of values below 256, with the bits of `flip` flipped. */
#pragma once

#include "backend/cpu/vector/vector_types.h"

#if defined(__AVX512F__)

SN_INLINE sn_lane_bits sn_load_bytes(const void *from, int64_t count) {
    return (sn_lane_bits)_mm512_cvtepu8_epi32(_mm_maskz_loadu_epi8((1u << count) - 1, from));
}

SN_INLINE void sn_store_bytes(void *to, sn_lane_bits value, int64_t count) {
    _mm_mask_storeu_epi8(to, (1u << count) - 1, _mm512_cvtepi32_epi8((__m512i)value));
}

#elif defined(__AVX2__)

SN_INLINE sn_lane_bits sn_load_bytes(const void *from, int64_t count) {
    int64_t bytes = 0;
    memcpy(&bytes, from, (size_t)count);
    return (sn_lane_bits)_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(bytes));
}

SN_INLINE void sn_store_bytes(void *to, sn_lane_bits value, int64_t count) {
    __m256i firsts = _mm256_shuffle_epi8((__m256i)value, _mm256_set1_epi32(0x0c080400));
    int64_t bytes = _mm_cvtsi128_si64(
        _mm_blend_epi32(_mm256_castsi256_si128(firsts), _mm256_extracti128_si256(firsts, 1), 2));
    memcpy(to, &bytes, (size_t)count);
}

#define SN_MANY 4

SN_INLINE void sn_store_many_bytes(void *to, const sn_lane_bits *values, uint32_t flip) {
    __m256i mixed = _mm256_packus_epi16(_mm256_packs_epi32((__m256i)values[0], (__m256i)values[1]),
                                        _mm256_packs_epi32((__m256i)values[2], (__m256i)values[3]));
    __m256i bytes = _mm256_permutevar8x32_epi32(mixed, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
    _mm256_storeu_si256(to, bytes ^ _mm256_set1_epi8((char)flip));
}

#else

SN_INLINE sn_lane_bits sn_load_bytes(const void *from, int64_t count) {
    sn_lane_bits value = {0};
    for (int64_t lane = 0; lane < count; lane++) {
        value[lane] = ((const uint8_t *)from)[lane];
    }
    return value;
}

SN_INLINE void sn_store_bytes(void *to, sn_lane_bits value, int64_t count) {
    for (int64_t lane = 0; lane < count; lane++) {
        ((uint8_t *)to)[lane] = (uint8_t)value[lane];
    }
}

#endif

#ifndef SN_MANY
#define SN_MANY 1

SN_INLINE void sn_store_many_bytes(void *to, const sn_lane_bits *values, uint32_t flip) {
    sn_store_bytes(to, values[0] ^ flip, SN_LANES);
}

#endif
