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
    return sum == 1 || x == INFINITY ? x : corrected;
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

/* The rest of what ops/elementwise/scalar.h calls. The first five are single instructions. */
#define sn_fast_fabs fabsf
#define sn_fast_floor floorf
#define sn_fast_ceil ceilf
#define sn_fast_rint rintf
#define sn_fast_sqrt sqrtf
#define sn_fast_pow powf
#define sn_fast_fmod fmodf
#define sn_fast_sin sinf
#define sn_fast_cos cosf
#define sn_fast_tan tanf
#define sn_fast_asin asinf
#define sn_fast_acos acosf
#define sn_fast_atan atanf
#define sn_fast_sinh sinhf
#define sn_fast_cosh coshf
#define sn_fast_asinh asinhf
#define sn_fast_acosh acoshf
#define sn_fast_atanh atanhf
