/* A vector of floats in the instruction set being compiled for, which SN_ISA names. */
#pragma once

#include <math.h>
#include <string.h>

#include "backend/cpu/vector/routines.h"
#include "base/memory.h"

#define SN_PASTE(name, isa) name##_##isa
#define SN_EXPAND_AND_PASTE(name, isa) SN_PASTE(name, isa)
#define SN_FOR_ISA(name) SN_EXPAND_AND_PASTE(name, SN_ISA)

#define SN_INLINE static inline __attribute__((always_inline, unused))
#define SN_UNROLL _Pragma("GCC unroll 32")

#if defined(__AVX512F__)
#include <immintrin.h>
#define SN_LANES 16
#define SN_PANEL_VECTORS 4
#elif defined(__AVX2__)
#include <immintrin.h>
#define SN_LANES 8
#define SN_PANEL_VECTORS 2
#else
#define SN_LANES 4
#define SN_PANEL_VECTORS 2
#endif

typedef float sn_floats __attribute__((vector_size(4 * SN_LANES)));
typedef int32_t sn_lane_mask __attribute__((vector_size(4 * SN_LANES)));
typedef uint32_t sn_lane_bits __attribute__((vector_size(4 * SN_LANES)));
typedef float sn_unaligned_floats __attribute__((vector_size(4 * SN_LANES), aligned(4), may_alias));

SN_INLINE sn_floats sn_splat(float value) {
    return value - (sn_floats){0};
}

SN_INLINE sn_floats sn_load(const float *from) {
    return *(const sn_unaligned_floats *)from;
}

SN_INLINE void sn_store(float *to, sn_floats value) {
    *(sn_unaligned_floats *)to = value;
}

SN_INLINE sn_floats sn_select(sn_lane_mask mask, sn_floats yes, sn_floats no) {
    return (sn_floats)((mask & (sn_lane_mask)yes) | (~mask & (sn_lane_mask)no));
}

SN_INLINE sn_lane_mask sn_lane_numbers(void) {
    static const int32_t numbers[SN_MAX_LANES] = {0, 1, 2,  3,  4,  5,  6,  7,
                                                  8, 9, 10, 11, 12, 13, 14, 15};
    sn_lane_mask lanes;
    memcpy(&lanes, numbers, sizeof lanes);
    return lanes;
}

/* Set in the first `count` lanes. */
SN_INLINE sn_lane_mask sn_first_lanes(int64_t count) {
    return sn_lane_numbers() < (int32_t)count;
}

/* Lane i of the result is lane from[i] of the value. */
SN_INLINE sn_floats sn_permute(sn_floats value, sn_lane_mask from) {
#if defined(__AVX512F__)
    return _mm512_permutexvar_ps((__m512i)from, value);
#elif defined(__AVX2__)
    return _mm256_permutevar8x32_ps(value, (__m256i)from);
#else
    return (sn_floats){value[from[0]], value[from[1]], value[from[2]], value[from[3]]};
#endif
}

/* sn_load_part and sn_store_part touch only the first `count` floats, from 1 to SN_LANES; the
 * other lanes load as zero. sn_at_least and sn_at_most keep a NaN in `value`, and
 * ignore one in `bound`. */
#if defined(__AVX512F__)

SN_INLINE sn_floats sn_load_part(const float *from, int64_t count) {
    return _mm512_maskz_loadu_ps((__mmask16)((1u << count) - 1), from);
}

SN_INLINE void sn_store_part(float *to, sn_floats value, int64_t count) {
    _mm512_mask_storeu_ps(to, (__mmask16)((1u << count) - 1), value);
}

SN_INLINE sn_floats sn_at_least(sn_floats value, sn_floats bound) {
    return _mm512_max_ps(bound, value);
}

SN_INLINE sn_floats sn_at_most(sn_floats value, sn_floats bound) {
    return _mm512_min_ps(bound, value);
}

#elif defined(__AVX2__)

SN_INLINE sn_floats sn_load_part(const float *from, int64_t count) {
    if (__builtin_constant_p(count) && count == SN_LANES) {
        return sn_load(from);
    }
    return _mm256_maskload_ps(from, (__m256i)sn_first_lanes(count));
}

SN_INLINE void sn_store_part(float *to, sn_floats value, int64_t count) {
    if (count == SN_LANES) {
        sn_store(to, value); /* a masked store is slow on some processors */
    } else {
        _mm256_maskstore_ps(to, (__m256i)sn_first_lanes(count), value);
    }
}

SN_INLINE sn_floats sn_at_least(sn_floats value, sn_floats bound) {
    return _mm256_max_ps(bound, value);
}

SN_INLINE sn_floats sn_at_most(sn_floats value, sn_floats bound) {
    return _mm256_min_ps(bound, value);
}

#else

SN_INLINE sn_floats sn_load_part(const float *from, int64_t count) {
    if (count == SN_LANES) {
        return sn_load(from);
    }
    return (sn_floats){from[0], count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, 0};
}

SN_INLINE void sn_store_part(float *to, sn_floats value, int64_t count) {
    if (count == SN_LANES) {
        sn_store(to, value);
        return;
    }
    to[0] = value[0];
    if (count > 1) {
        to[1] = value[1];
    }
    if (count > 2) {
        to[2] = value[2];
    }
}

SN_INLINE sn_floats sn_at_least(sn_floats value, sn_floats bound) {
    return sn_select(value < bound, bound, value);
}

SN_INLINE sn_floats sn_at_most(sn_floats value, sn_floats bound) {
    return sn_select(value > bound, bound, value);
}

#endif

/* Runs the statements for each vector of a row: `at` is its start and `lanes` its length, which
 * is a constant for all but the last. */
#define SN_FOR_EACH_VECTOR(count, ...)                                                             \
    do {                                                                                           \
        int64_t at = 0;                                                                            \
        for (; at + SN_LANES <= (count); at += SN_LANES) {                                         \
            const int64_t lanes = SN_LANES;                                                        \
            __VA_ARGS__                                                                            \
        }                                                                                          \
        if (at < (count)) {                                                                        \
            const int64_t lanes = (count)-at;                                                      \
            __VA_ARGS__                                                                            \
        }                                                                                          \
    } while (0)

SN_INLINE sn_floats sn_apply_clamp(sn_floats value, sn_clamp clamp) {
    return sn_at_most(sn_at_least(value, sn_splat(clamp.low)), sn_splat(clamp.high));
}

/* This instruction set's routines; sn_routines describes them. */
void SN_FOR_ISA(sn_multiply)(const sn_gemm_block *block);
void SN_FOR_ISA(sn_depthwise)(const sn_depthwise_row *row);
void SN_FOR_ISA(sn_activate)(const sn_activation *activation, float *data, int64_t count);
void SN_FOR_ISA(sn_winograd_input)(float *planes, int64_t plane, const float *const *pixels,
                                   int64_t first, int64_t count);
void SN_FOR_ISA(sn_winograd_weights)(float *planes, int64_t plane, int row, const float *taps,
                                     int64_t tap, int64_t count);
void SN_FOR_ISA(sn_winograd_output)(const sn_winograd_patch *shared);
extern const sn_vector_loop SN_FOR_ISA(sn_real_loops)[SN_CODE_COUNT];
extern const sn_vector_loop SN_FOR_ISA(sn_integer_loops)[SN_CODE_COUNT];
extern const sn_vector_loop SN_FOR_ISA(sn_boolean_loops)[SN_CODE_COUNT];
sn_vector_loop SN_FOR_ISA(sn_widener)(snug_dtype dtype);
sn_vector_loop SN_FOR_ISA(sn_narrower)(snug_dtype dtype);
sn_vector_loop SN_FOR_ISA(sn_byte_cast)(snug_dtype from);
extern const sn_coding_loops SN_FOR_ISA(sn_coding_loops)[2];
void SN_FOR_ISA(sn_softmax)(float *output, const float *input, int64_t count, float scale,
                            const float *mask);
void SN_FOR_ISA(sn_log_softmax)(float *output, const float *input, int64_t count);
sn_moments SN_FOR_ISA(sn_row_moments)(const float *input, int64_t count, bool centred);
void SN_FOR_ISA(sn_normalize)(float *output, const float *input, int64_t count, float mean,
                              float factor, float shift, const float *scale, const float *bias);
void SN_FOR_ISA(sn_scale_pixels)(float *output, int64_t step, const sn_patch *patch,
                                 const float *scale, const float *shift, const sn_clamp *clamp);
float SN_FOR_ISA(sn_reduce_row)(sn_reduce_kind kind, const float *input, int64_t count);
void SN_FOR_ISA(sn_reduce_patch)(sn_reduce_kind kind, float *results, const sn_patch *patch,
                                 float factor);
void SN_FOR_ISA(sn_blend)(float *output, const float *first, int64_t step, const float *weights,
                          int64_t rows, int64_t count);
