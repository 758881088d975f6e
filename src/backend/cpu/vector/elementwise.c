/* The tables of scalar functions, expanded into loops for the compiler to vectorise. */
#include "backend/cpu/vector/functions.h"

#define F(name) sn_fast_##name
#define UNUSED __attribute__((unused))
#define SIMD _Pragma("omp simd")

/* `Condition` is the type of the first operand. */
#define DEFINE_LOOP(name, Result, Condition, Operand, arity, expression)                           \
    static void name(void *result, const void *first, const void *second, const void *third,       \
                     int64_t count) {                                                              \
        typedef Operand T;                                                                         \
        typedef uint64_t U UNUSED;                                                                 \
        SIMD for (int64_t i = 0; i < count; i++) {                                                 \
            Condition a = ((const Condition *)first)[i];                                           \
            T b UNUSED = arity > 1 ? ((const T *)second)[i] : 0;                                   \
            T c UNUSED = arity > 2 ? ((const T *)third)[i] : 0;                                    \
            ((Result *)result)[i] = (Result)(expression);                                          \
        }                                                                                          \
    }

#define REAL_LOOP(code, arity, expression)                                                         \
    DEFINE_LOOP(real_##code, float, float, float, arity, expression)
#define REAL_COMPARISON(code, arity, expression)                                                   \
    DEFINE_LOOP(real_##code, uint8_t, float, float, arity, expression)
#define INTEGER_LOOP(code, arity, expression)                                                      \
    DEFINE_LOOP(integer_##code, int64_t, int64_t, int64_t, arity, expression)
#define INTEGER_COMPARISON(code, arity, expression)                                                \
    DEFINE_LOOP(integer_##code, uint8_t, int64_t, int64_t, arity, expression)

SN_REAL_FUNCTIONS(REAL_LOOP)
SN_COMPARISONS(REAL_COMPARISON)
DEFINE_LOOP(real_SELECT, float, uint8_t, float, 3, a ? b : c)
DEFINE_LOOP(real_CAST, int64_t, float, float, 1, sn_int_from_real(a))

/* NOLINTNEXTLINE(misc-redundant-expression): the table also serves unsigned types */
SN_SHARED_INTEGER_FUNCTIONS(INTEGER_LOOP)
SN_BITWISE_FUNCTIONS(INTEGER_LOOP)
SN_COMPARISONS(INTEGER_COMPARISON)
DEFINE_LOOP(integer_SELECT, int64_t, uint8_t, int64_t, 3, a ? b : c)
DEFINE_LOOP(integer_CAST, float, int64_t, int64_t, 1, (double)a)

DEFINE_LOOP(boolean_AND, uint8_t, uint8_t, uint8_t, 2, (a != 0) & (b != 0))
DEFINE_LOOP(boolean_OR, uint8_t, uint8_t, uint8_t, 2, (a | b) != 0)
DEFINE_LOOP(boolean_XOR, uint8_t, uint8_t, uint8_t, 2, (a != 0) ^ (b != 0))

#define REAL_ENTRY(code, arity, expression) [SN_CODE_##code] = real_##code,
#define INTEGER_ENTRY(code, arity, expression) [SN_CODE_##code] = integer_##code,

/* clang-format off */
const sn_vector_loop SN_FOR_ISA(sn_real_loops)[SN_CODE_COUNT] = {
    [SN_CODE_CAST] = real_CAST,
    [SN_CODE_SELECT] = real_SELECT,
    SN_REAL_FUNCTIONS(REAL_ENTRY)
    SN_COMPARISONS(REAL_ENTRY)
};

const sn_vector_loop SN_FOR_ISA(sn_integer_loops)[SN_CODE_COUNT] = {
    [SN_CODE_CAST] = integer_CAST,
    [SN_CODE_SELECT] = integer_SELECT,
    SN_SHARED_INTEGER_FUNCTIONS(INTEGER_ENTRY)
    SN_BITWISE_FUNCTIONS(INTEGER_ENTRY)
    SN_COMPARISONS(INTEGER_ENTRY)
};

const sn_vector_loop SN_FOR_ISA(sn_boolean_loops)[SN_CODE_COUNT] = {
    [SN_CODE_AND] = boolean_AND,
    [SN_CODE_OR] = boolean_OR,
    [SN_CODE_XOR] = boolean_XOR,
};

/* X(dtype, its type in memory, the type that holds it, widening, narrowing) */
#define CONVERSIONS(X)                                                                             \
    X(FLOAT32, float, float, a, a)                                                                 \
    X(FLOAT16, uint16_t, float, sn_float_from_half(a), sn_half_from_float(a))                      \
    X(BFLOAT16, uint16_t, float, sn_float_from_bfloat(a), sn_bfloat_from_float(a))                 \
    X(INT64, int64_t, int64_t, a, a)                                                               \
    X(INT32, int32_t, int64_t, a, a)                                                               \
    X(UINT32, uint32_t, int64_t, a, a)                                                             \
    X(INT16, int16_t, int64_t, a, a)                                                               \
    X(UINT16, uint16_t, int64_t, a, a)                                                             \
    X(INT8, int8_t, int64_t, a, a)                                                                 \
    X(UINT8, uint8_t, int64_t, a, a)                                                               \
    X(BOOL, uint8_t, int64_t, a != 0, a != 0)
/* clang-format on */

#define CONVERSION_LOOPS(dtype, Stored, Held, widening, narrowing)                                 \
    DEFINE_LOOP(widen_##dtype, Held, Stored, Stored, 1, widening)                                  \
    DEFINE_LOOP(narrow_##dtype, Stored, Held, Held, 1, narrowing)
CONVERSIONS(CONVERSION_LOOPS)

#ifdef __F16C__
static void widen_halves(void *result, const void *first, const void *second, const void *third,
                         int64_t count) {
    int64_t at = 0;
    for (; at + 8 <= count; at += 8) {
        __m128i halves = _mm_loadu_si128((const __m128i *)((const uint16_t *)first + at));
        _mm256_storeu_ps((float *)result + at, _mm256_cvtph_ps(halves));
    }
    widen_FLOAT16((float *)result + at, (const uint16_t *)first + at, second, third, count - at);
}
#endif

#define WIDENER_CASE(dtype, ...)                                                                   \
    case SNUG_##dtype:                                                                             \
        return widen_##dtype;

sn_vector_loop SN_FOR_ISA(sn_widener)(snug_dtype dtype) {
#ifdef __F16C__
    if (dtype == SNUG_FLOAT16) {
        return widen_halves;
    }
#endif
    switch (dtype) {
        CONVERSIONS(WIDENER_CASE)
    default:
        return NULL;
    }
}

#ifdef __F16C__
static void narrow_halves(void *result, const void *first, const void *second, const void *third,
                          int64_t count) {
    int64_t at = 0;
    for (; at + 8 <= count; at += 8) {
        __m256 floats = _mm256_loadu_ps((const float *)first + at);
        _mm_storeu_si128((__m128i *)((uint16_t *)result + at),
                         _mm256_cvtps_ph(floats, _MM_FROUND_TO_NEAREST_INT));
    }
    narrow_FLOAT16((uint16_t *)result + at, (const float *)first + at, second, third, count - at);
}
#endif

#define NARROWER_CASE(dtype, ...)                                                                  \
    case SNUG_##dtype:                                                                             \
        return narrow_##dtype;

sn_vector_loop SN_FOR_ISA(sn_narrower)(snug_dtype dtype) {
#ifdef __F16C__
    if (dtype == SNUG_FLOAT16) {
        return narrow_halves;
    }
#endif
    switch (dtype) {
        CONVERSIONS(NARROWER_CASE)
    default:
        return NULL;
    }
}

/* Past the range of int32_t a float's low byte is zero, until sn_int_from_real saturates. */
DEFINE_LOOP(byte_from_float, uint8_t, float, float, 1,
            (int32_t)(fabsf(a) < 0x1p31f ? a
                      : a >= 0x1p63f     ? -1.0f
                                         : 0.0f))
DEFINE_LOOP(float_from_int8, float, int8_t, int8_t, 1, a)
DEFINE_LOOP(float_from_uint8, float, uint8_t, uint8_t, 1, a)

sn_vector_loop SN_FOR_ISA(sn_byte_cast)(snug_dtype from) {
    return from == SNUG_INT8    ? float_from_int8
           : from == SNUG_UINT8 ? float_from_uint8
                                : byte_from_float;
}

/* 1 + exp(-x), which unlike exp itself needs neither small results nor the very largest. */
SN_INLINE sn_floats sigmoid_divisor(sn_floats x) {
    x = sn_at_most(sn_at_least(x, sn_splat(-89)), sn_splat(30));
    /* Adding 1.5 * 2^23 rounds to an integer, which lands in the low bits with a float's bias. */
    const float rounder = 12582912.0f + 127;
    sn_floats shifted = rounder - x * 1.44269504f;
    sn_floats r = (rounder - shifted) - x * 1.44269504f;
    /* A minimax fit of 2^r. */
    sn_floats tail = 0.0555073375f + r * (0.00967151305f + r * 0.00132647273f);
    sn_floats mantissa = 1 + r * (0.693146978f + r * (0.240222421f + r * tail));
    return 1 + mantissa * (sn_floats)((sn_lane_bits)shifted << 23);
}

SN_INLINE sn_floats hard_swish(sn_floats x) {
    return sn_at_least(x, sn_splat(-3)) *
           sn_apply_clamp(x * (1.0f / 6) + 0.5f, (sn_clamp){true, 0, 1});
}

/* The activations of the lightest networks, where they are much of the work. */
static bool activate_by_hand(sn_code code, float *data, int64_t count) {
    if (code == SN_CODE_SILU) {
        SN_FOR_EACH_VECTOR(count, {
            sn_floats x = sn_load_part(data + at, lanes);
            sn_store_part(data + at, x / sigmoid_divisor(x), lanes);
        });
    } else if (code == SN_CODE_HARD_SWISH) {
        SN_FOR_EACH_VECTOR(count, {
            sn_store_part(data + at, hard_swish(sn_load_part(data + at, lanes)), lanes);
        });
    }
    return code == SN_CODE_SILU || code == SN_CODE_HARD_SWISH;
}

/* Functions of one operand have a map already; the others take theirs from the activation. */
#define ACTIVATION_CASE(code, arity, expression)                                                   \
    case SN_CODE_##code:                                                                           \
        if (arity == 1) {                                                                          \
            real_##code(data, data, NULL, NULL, count);                                            \
            break;                                                                                 \
        }                                                                                          \
        SIMD for (int64_t i = 0; i < count; i++) {                                                 \
            T a = data[i];                                                                         \
            data[i] = (expression);                                                                \
        }                                                                                          \
        break;

void SN_FOR_ISA(sn_activate)(const sn_activation *activation, float *data, int64_t count) {
    if (activate_by_hand(activation->code, data, count)) {
        return;
    }
    typedef float T;
    T b = activation->b;
    T c = activation->c;
    switch (activation->code) {
        SN_REAL_FUNCTIONS(ACTIVATION_CASE)
    default:
        break;
    }
}
