/* Vectors of 32-bit integers in the instruction set being compiled for, and their bytes. */
#pragma once

#include "backend/cpu/quantized/loops/routines.h"
#include "backend/cpu/vector/vector_types.h"

#if defined(__AVX512VNNI__) || defined(__AVXVNNI__)
#define SN_WORD_DEPTH 4
#else
#define SN_WORD_DEPTH 2
#endif

/* Unsigned, so that sums wrap. */
typedef sn_lane_bits sn_words;

SN_INLINE sn_words sn_load_words(const void *from) {
    sn_words words;
    memcpy(&words, from, sizeof words);
    return words;
}

SN_INLINE sn_floats sn_floats_from_words(sn_words words) {
    return __builtin_convertvector((sn_lane_mask)words, sn_floats);
}

/* sn_load_bytes and sn_store_bytes touch `count` bytes, from 1 to SN_LANES, each in a lane of its
 * own. sn_store_many_bytes writes SN_MANY vectors of values below 256, with the bits of `flip`
 * flipped. sn_load_weights reads a word for each lane. */
#ifdef __AVX512F__

SN_INLINE sn_words sn_round_to_words(sn_floats value) {
    return (sn_words)_mm512_cvtps_epi32(value);
}

SN_INLINE sn_words sn_load_bytes(const void *from, int64_t count) {
    return (sn_words)_mm512_cvtepu8_epi32(_mm_maskz_loadu_epi8((1u << count) - 1, from));
}

SN_INLINE void sn_store_bytes(void *to, sn_words value, int64_t count) {
    _mm_mask_storeu_epi8(to, (1u << count) - 1, _mm512_cvtepi32_epi8((__m512i)value));
}

#define SN_MANY 1

SN_INLINE void sn_store_many_bytes(void *to, const sn_words *values, uint32_t flip) {
    sn_store_bytes(to, values[0] ^ flip, SN_LANES);
}

SN_INLINE sn_words sn_load_weights(const int8_t *from) {
    return SN_WORD_DEPTH == 4
               ? sn_load_words(from)
               : (sn_words)_mm512_cvtepi8_epi16(_mm256_loadu_si256((const void *)from));
}

#else

SN_INLINE sn_words sn_round_to_words(sn_floats value) {
    return (sn_words)_mm256_cvtps_epi32(value);
}

SN_INLINE sn_words sn_load_bytes(const void *from, int64_t count) {
    int64_t bytes = 0;
    memcpy(&bytes, from, (size_t)count);
    return (sn_words)_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(bytes));
}

SN_INLINE void sn_store_bytes(void *to, sn_words value, int64_t count) {
    __m256i firsts = _mm256_shuffle_epi8((__m256i)value, _mm256_set1_epi32(0x0c080400));
    int64_t bytes = _mm_cvtsi128_si64(
        _mm_blend_epi32(_mm256_castsi256_si128(firsts), _mm256_extracti128_si256(firsts, 1), 2));
    memcpy(to, &bytes, (size_t)count);
}

#define SN_MANY 4

SN_INLINE void sn_store_many_bytes(void *to, const sn_words *values, uint32_t flip) {
    __m256i mixed = _mm256_packus_epi16(_mm256_packs_epi32((__m256i)values[0], (__m256i)values[1]),
                                        _mm256_packs_epi32((__m256i)values[2], (__m256i)values[3]));
    __m256i bytes = _mm256_permutevar8x32_epi32(mixed, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
    _mm256_storeu_si256(to, bytes ^ _mm256_set1_epi8((char)flip));
}

SN_INLINE sn_words sn_load_weights(const int8_t *from) {
    return SN_WORD_DEPTH == 4 ? sn_load_words(from)
                              : (sn_words)_mm256_cvtepi8_epi16(_mm_loadu_si128((const void *)from));
}

#endif

/* Adds to each lane of the sums the products of two words. In assembly, because from intrinsics the
 * compiler reorders a tile's products and sums until it runs out of registers. */
SN_INLINE sn_words sn_dot_add(sn_words sums, sn_words inputs, sn_words weights) {
#if defined(__AVX512VNNI__)
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(inputs), "v"(weights));
#elif defined(__AVXVNNI__)
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(inputs), "x"(weights));
#else
    sn_words products;
    __asm__("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
            : "+v"(sums), "=&v"(products)
            : "v"(inputs), "v"(weights));
#endif
    return sums;
}

/* This instruction set's routines; sn_byte_routines describes them. */
void SN_FOR_ISA(sn_pack)(const sn_byte_windows *shared, int64_t first, int64_t count,
                         uint32_t *rows, int64_t words, int32_t *row_sums);
void SN_FOR_ISA(sn_finish)(const sn_byte_epilogue *epilogue, const sn_sums *sums);
void SN_FOR_ISA(sn_centre)(float *to, int64_t pitch, const sn_byte_windows *from, int64_t count);
