/* Elementary functions with no calls, tables or real branches, so that loops over them become
 * vector code. Relative errors stay below 1e-6, and NaN and the infinities give what libm gives. */
#pragma once

#include "backend/cpu/vector/vector_types.h"
#include "ops/element.h"

/* ln 2 in two parts, the first so short that its product with an exponent is exact. */
#define SN_LN2_HIGH 0.693359375f
#define SN_LN2_LOW (-2.12194440e-4f)

/* exp(r) - 1 for |r| up to ln(2) / 2, by Taylor's series. */
SN_INLINE float sn_small_expm1(float r) {
    float tail = 1.0f / 24 + r * (1.0f / 120 + r * (1.0f / 720 + r * (1.0f / 5040)));
    return r + r * r * (0.5f + r * (1.0f / 6 + r * tail));
}

SN_INLINE float sn_fast_exp(float x) {
    /* What vanishes is not computed, because underflow is slow on some processors. */
    bool vanishes = x < -104.0f;
    float bounded = x > 89.0f ? 89.0f : x;
    bounded = vanishes ? 0.0f : bounded;
    /* Adding 1.5 * 2^23 rounds to an integer, which lands in the low bits with an offset of 254. */
    const float rounder = 12582912.0f + 254;
    float shifted = bounded * 1.44269504f + rounder;
    float n = shifted - rounder;
    float mantissa = 1 + sn_small_expm1(bounded - n * SN_LN2_HIGH - n * SN_LN2_LOW);
    /* 2^n in two factors, as it may be beyond a float while the result is not. */
    uint32_t exponents = sn_bits_from_float(shifted) << 22;
    uint32_t first = exponents & 0x7f800000u;
    float result = mantissa * sn_float_from_bits(first) * sn_float_from_bits(2 * exponents - first);
    return vanishes ? 0.0f : result;
}

SN_INLINE float sn_fast_expm1(float x) {
    float near = sn_small_expm1(x);
    float far = sn_fast_exp(x) - 1;
    return fabsf(x) < 0.34f ? near : far;
}

SN_INLINE float sn_fast_log(float x) {
    bool subnormal = x < 1.17549435e-38f;
    float scaled = x * (subnormal ? 8388608.0f : 1.0f);
    /* x = m * 2^e, with m between the square roots of a half and of two. */
    const uint32_t least_mantissa = 0x3f3504f3u;
    uint32_t bits = sn_bits_from_float(scaled) - least_mantissa;
    float e = (float)((int32_t)bits >> 23) - (subnormal ? 23.0f : 0.0f);
    float m = sn_float_from_bits((bits & 0x007fffffu) + least_mantissa);
    float s = (m - 1) / (m + 1);
    float z = s * s;
    float series = s * (2 + z * (2.0f / 3 + z * (2.0f / 5 + z * (2.0f / 7 + z * (2.0f / 9)))));
    float result = e * SN_LN2_HIGH + (series + e * SN_LN2_LOW);
    result = x < INFINITY ? result : x;
    result = x == 0 ? -INFINITY : result;
    return x < 0 ? NAN : result;
}

/* The quotient makes up for the rounding of 1 + x. */
SN_INLINE float sn_fast_log1p(float x) {
    float sum = 1 + x;
    float corrected = sn_fast_log(sum) * (x / (sum - 1));
    corrected = sum == 1 ? x : corrected;
    return x == INFINITY ? x : corrected;
}

/* The next two are minimax rational fits, up to where the function rounds to 1. */

SN_INLINE float sn_saturate(float x, float limit, float value) {
    value = value > 1 ? 1 : value;
    value = value < -1 ? -1 : value;
    return fabsf(x) > limit ? copysignf(1, x) : value;
}

SN_INLINE float sn_fast_erf(float x) {
    float z = x * x;
    float p = 0.00376563054f + z * (0.000284883223f + z * 2.05008746e-06f);
    p = 1.12837911f + z * (0.190406755f + z * (0.0527487658f + z * p));
    float q = 0.0149692437f + z * (0.00116253912f + z * 3.80917409e-05f);
    q = 1 + z * (0.502076328f + z * (0.114109233f + z * q));
    return sn_saturate(x, 3.92f, x * p / q);
}

SN_INLINE float sn_fast_tanh(float x) {
    float z = x * x;
    float p = 0.00349559076f + z * (2.06091245e-05f + z * 1.33547138e-08f);
    p = 1 + z * (0.133810282f + z * p);
    float q = 0.0258769933f + z * (0.00032856391f + z * 7.77658101e-07f);
    q = 1 + z * (0.467143446f + z * q);
    return sn_saturate(x, 9.0f, x * p / q);
}

/* x / (2 pi), less whole turns. The factor comes in parts of 28 bits, so each product is exact and
 * can lose its whole turns alone, however large x is. */
SN_INLINE double sn_turns(float x) {
    const double parts[] = {0x1.45f306cp-3,   0x1.c9c882ap-31,  0x1.4fe13aap-61, 0x1.e8fa9a6p-89,
                            0x1.dc0db62p-118, 0x1.2b32788p-147, 0x1.c820ff2p-177};
    double turns = 0;
    SN_UNROLL for (size_t part = 0; part < SN_COUNT_OF(parts); part++) {
        turns += x * parts[part] - rint(x * parts[part]);
    }
    return turns;
}

/* sin(pi * (halves - shift)), for a shift of 0 or -0.5, by Taylor's series about the nearest zero.
 */
SN_INLINE float sn_shifted_sine(double halves, double shift) {
    double zero = rint(halves - shift);
    float r = (float)((halves - (zero + shift)) * M_PI);
    float z = r * r;
    float tail = 1.0f / 362880 + z * (-1.0f / 39916800 + z * (1.0f / 6227020800.0f));
    float value = r + r * z * (-1.0f / 6 + z * (1.0f / 120 + z * (-1.0f / 5040 + z * tail)));
    float half = 0.5f * (float)zero;
    return sn_saturate(0, 1, rintf(half) == half ? value : -value);
}

SN_INLINE float sn_fast_sin(float x) {
    float value = sn_shifted_sine(2 * sn_turns(x), 0);
    return x == 0 ? x : value;
}

SN_INLINE float sn_fast_cos(float x) {
    return sn_shifted_sine(2 * sn_turns(x), -0.5);
}

/* The angle of the point (x, y) in the first quadrant, by Taylor's series about the nearest
 * multiple of pi / 4. */
SN_INLINE float sn_angle(float x, float y) {
    const float tangent = 0.414213562f; /* of pi / 8 */
    bool is_low = y <= x * tangent;
    bool is_high = x <= y * tangent;
    float r = (is_low ? y : is_high ? -x : y - x) / (is_low ? x : is_high ? y : y + x);
    float z = r * r;
    float tail = 1.0f / 9 + z * (-1.0f / 11 + z * (1.0f / 13 + z * (-1.0f / 15)));
    float series = r + r * z * (-1.0f / 3 + z * (1.0f / 5 + z * (-1.0f / 7 + z * tail)));
    return series + (is_low ? 0 : is_high ? (float)M_PI_2 : (float)M_PI_4);
}

SN_INLINE float sn_fast_atan(float x) {
    return copysignf(sn_angle(1, fabsf(x)), x);
}

SN_INLINE float sn_fast_asin(float x) {
    return copysignf(sn_angle(sqrtf((1 - x) * (1 + x)), fabsf(x)), x);
}

SN_INLINE float sn_fast_acos(float x) {
    float angle = sn_angle(fabsf(x), sqrtf((1 - x) * (1 + x)));
    return x < 0 ? (float)M_PI - angle : angle;
}

/* The rest of what ops/elementwise/scalar.h calls. The first five are single instructions. */
#define sn_fast_fabs fabsf
#define sn_fast_floor floorf
#define sn_fast_ceil ceilf
#define sn_fast_rint rintf
#define sn_fast_sqrt sqrtf
#define sn_fast_pow powf
#define sn_fast_fmod fmodf
#define sn_fast_tan tanf
#define sn_fast_sinh sinhf
#define sn_fast_cosh coshf
#define sn_fast_asinh asinhf
#define sn_fast_acosh acoshf
#define sn_fast_atanh atanhf
