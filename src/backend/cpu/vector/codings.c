/* QuantizeLinear and DequantizeLinear of bytes, with one scale and one zero point. */
#include "backend/cpu/vector/vector_bytes.h"
#include "ops/element.h"

typedef struct coding {
    float scale, zero;
    sn_clamp steps; /* from the zero point */
    bool is_signed;
} coding;

SN_INLINE coding coding_of(const void *scale, const void *zero, bool is_signed) {
    float middle = *(const float *)zero;
    float lowest = (is_signed ? INT8_MIN : 0) - middle;
    return (coding){*(const float *)scale, middle, {true, lowest, lowest + UINT8_MAX}, is_signed};
}

/* NaN becomes the code 0, as it does in a CAST. That is the lowest one of uint8. */
SN_INLINE sn_floats steps_of(sn_floats data, coding grid) {
    sn_floats steps = data / grid.scale;
    sn_lane_mask is_number = steps == steps; /* NOLINT: finds NaN */
    steps = grid.is_signed ? sn_select(is_number, steps, sn_splat(-grid.zero)) : steps;
    steps = sn_at_least(sn_splat(grid.steps.low), steps);
    return sn_at_most(steps, sn_splat(grid.steps.high));
}

/* Adding this rounds to a whole number, ties to even, which then stands in the low bits. */
#define ROUNDER 0x1.8p23f

SN_INLINE sn_lane_bits codes_of(sn_floats data, coding grid) {
    uint32_t lowest = grid.is_signed ? 0x80 : 0;
    return (sn_lane_bits)(steps_of(data, grid) + ROUNDER) +
           ((uint32_t)(int32_t)grid.zero + lowest - sn_bits_from_float(ROUNDER));
}

#if SN_LANES == 8
/* Between these scales, no part of a quotient overflows or loses bits. */
#define SMALLEST_SCALE 0x1p-60f
#define LARGEST_SCALE 0x1p60f

/* The same for uint8 in AVX2's fewest instructions, and returns how many it did. Two fused
 * multiply-adds give a product with the inverse the last bit of the true quotient. What is too
 * low, and NaN, saturate to 0 as the lanes are packed. */
static int64_t quantize_quickly(uint8_t *codes, const float *data, coding grid, int64_t count) {
    const __m256 scale = sn_splat(grid.scale);
    const __m256 inverse = sn_splat(1 / grid.scale);
    const __m256i zero = _mm256_set1_epi16((int16_t)grid.zero);
    int64_t at = 0;
    for (; at + 4 * SN_LANES <= count; at += 4 * SN_LANES) {
        __m256i steps[4];
        SN_UNROLL for (int v = 0; v < 4; v++) {
            __m256 real = sn_at_most(sn_load(data + at + v * SN_LANES), scale * UINT8_MAX);
            __m256 guess = real * inverse;
            __m256 rest = _mm256_fnmadd_ps(guess, scale, real);
            steps[v] = _mm256_cvtps_epi32(_mm256_fmadd_ps(rest, inverse, guess));
        }
        __m256i mixed =
            _mm256_packus_epi16(_mm256_add_epi16(_mm256_packs_epi32(steps[0], steps[1]), zero),
                                _mm256_add_epi16(_mm256_packs_epi32(steps[2], steps[3]), zero));
        _mm256_storeu_si256(
            (void *)(codes + at),
            _mm256_permutevar8x32_epi32(mixed, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
    }
    return at;
}
#endif

SN_INLINE void quantize(uint8_t *codes, const float *data, coding grid, int64_t count) {
    uint32_t flip = grid.is_signed ? 0x80 : 0;
#if SN_LANES == 8
    if (!grid.is_signed && grid.scale >= SMALLEST_SCALE && grid.scale <= LARGEST_SCALE) {
        int64_t done = quantize_quickly(codes, data, grid, count);
        codes += done;
        data += done;
        count -= done;
    }
#endif
    for (; count >= SN_MANY * SN_LANES; count -= SN_MANY * SN_LANES) {
        sn_lane_bits many[SN_MANY];
        SN_UNROLL for (int v = 0; v < SN_MANY; v++, data += SN_LANES) {
            many[v] = codes_of(sn_load(data), grid);
        }
        sn_store_many_bytes(codes, many, flip);
        codes += SN_MANY * SN_LANES;
    }
    SN_FOR_EACH_VECTOR(count, {
        sn_store_bytes(codes + at, codes_of(sn_load_part(data + at, lanes), grid) ^ flip, lanes);
    });
}

SN_INLINE void dequantize(float *reals, const uint8_t *codes, coding grid, int64_t count) {
    uint32_t flip = grid.is_signed ? 0x80 : 0;
    SN_FOR_EACH_VECTOR(count, {
        sn_lane_mask steps = (sn_lane_mask)(sn_load_bytes(codes + at, lanes) ^ flip);
        sn_floats centred = __builtin_convertvector(steps, sn_floats) + grid.steps.low;
        sn_store_part(reals + at, centred * grid.scale, lanes);
    });
}

SN_INLINE void round_trip(float *reals, const float *data, coding grid, int64_t count) {
    SN_FOR_EACH_VECTOR(count, {
        sn_floats steps = steps_of(sn_load_part(data + at, lanes), grid) + ROUNDER - ROUNDER;
        sn_store_part(reals + at, steps * grid.scale, lanes);
    });
}

#define DEFINE_LOOP(name, is_signed)                                                               \
    static void name##_##is_signed(void *result, const void *data, const void *scale,              \
                                   const void *zero, int64_t count) {                              \
        name(result, data, coding_of(scale, zero, is_signed), count);                              \
    }
#define DEFINE_LOOPS(name) DEFINE_LOOP(name, 0) DEFINE_LOOP(name, 1)

DEFINE_LOOPS(quantize)
DEFINE_LOOPS(dequantize)
DEFINE_LOOPS(round_trip)

const sn_coding_loops SN_FOR_ISA(sn_coding_loops)[2] = {
    {quantize_0, dequantize_0, round_trip_0},
    {quantize_1, dequantize_1, round_trip_1},
};
