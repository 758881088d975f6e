/* Vectors of 32-bit integers in the instruction set being compiled for, and their bytes. */
#pragma once

#include "backend/cpu/quantized/loops/routines.h"
#include "backend/cpu/vector/vector_bytes.h"

#if defined(__AVX512VNNI__) || defined(__AVXVNNI__)
#define SN_HAS_VNNI 1
#else
#define SN_HAS_VNNI 0
#endif

#define SN_PANEL_COLUMNS (SN_PANEL_VECTORS * SN_LANES)

/* Unsigned, so that sums wrap. */
typedef sn_lane_bits sn_words;

SN_INLINE sn_words sn_load_words(const void *from) {
    sn_words words;
    memcpy(&words, from, sizeof words);
    return words;
}

SN_INLINE void sn_store_words(void *to, sn_words words) {
    memcpy(to, &words, sizeof words);
}

SN_INLINE sn_floats sn_floats_from_words(sn_words words) {
    return __builtin_convertvector((sn_lane_mask)words, sn_floats);
}

/* sn_load_as_shorts widens two signed bytes for each lane. */
#ifdef __AVX512F__

SN_INLINE sn_words sn_round_to_words(sn_floats value) {
    return (sn_words)_mm512_cvtps_epi32(value);
}

SN_INLINE sn_words sn_load_as_shorts(const void *from) {
    return (sn_words)_mm512_cvtepi8_epi16(_mm256_loadu_si256(from));
}

#else

SN_INLINE sn_words sn_round_to_words(sn_floats value) {
    return (sn_words)_mm256_cvtps_epi32(value);
}

SN_INLINE sn_words sn_load_as_shorts(const void *from) {
    return (sn_words)_mm256_cvtepi8_epi16(_mm_loadu_si128(from));
}

#endif

/* These two add to each lane of the sums the products of two words. In assembly, because from
 * intrinsics the compiler reorders a tile's products and sums until it runs out of registers; and
 * through a fixed register, because it otherwise moves the sums to and fro. */
#ifdef __AVX512F__
#define SN_SPARE "%%zmm15"
#else
#define SN_SPARE "%%ymm15"
#endif

SN_INLINE sn_words sn_dot_add_shorts(sn_words sums, sn_words inputs, sn_words weights) {
    __asm__("vpmaddwd %2, %1, " SN_SPARE "\n\t"
            "vpaddd " SN_SPARE ", %0, %0"
            : "+v"(sums)
            : "v"(inputs), "v"(weights)
            : "xmm15");
    return sums;
}

SN_INLINE sn_words sn_dot_add_bytes(sn_words sums, sn_words inputs, sn_words weights) {
#if defined(__AVX512VNNI__)
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(inputs), "v"(weights));
#elif defined(__AVXVNNI__)
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(inputs), "x"(weights));
#else
    __asm__("vpmaddubsw %2, %1, " SN_SPARE "\n\t"
            "vpmaddwd %3, " SN_SPARE ", " SN_SPARE "\n\t"
            "vpaddd " SN_SPARE ", %0, %0"
            : "+v"(sums)
            : "v"(inputs), "v"(weights), "v"(0x10001 + (sn_words){0})
            : "xmm15");
#endif
    return sums;
}

/* This instruction set's routines; sn_byte_routines describes them. */
const uint32_t *SN_FOR_ISA(sn_pack_bytes)(const sn_byte_windows *windows, int64_t first,
                                          int64_t count, uint32_t *rows, int64_t words,
                                          int32_t *row_sums);
const uint32_t *SN_FOR_ISA(sn_pack_shorts)(const sn_byte_windows *windows, int64_t first,
                                           int64_t count, uint32_t *rows, int64_t words,
                                           int32_t *row_sums);
void SN_FOR_ISA(sn_byte_tile_input)(int16_t *planes, int64_t plane, const uint8_t *const *pixels,
                                    int64_t channels, uint8_t flip);
void SN_FOR_ISA(sn_byte_tile_weights)(uint32_t *planes, int row, const int8_t *panel,
                                      int64_t words);
void SN_FOR_ISA(sn_byte_tile_output)(int32_t *const *lines, int64_t pitch, const int32_t *planes,
                                     int64_t plane, int64_t tiles);
int64_t SN_FOR_ISA(sn_look_up)(uint8_t *to, const uint8_t *from, int64_t count,
                               const uint8_t *differences);
void SN_FOR_ISA(sn_finish)(const sn_byte_epilogue *epilogue, const sn_sums *sums);
void SN_FOR_ISA(sn_centre)(float *to, int64_t pitch, const sn_byte_windows *from, int64_t count);
