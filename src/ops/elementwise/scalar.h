/* Every scalar function, once, as a table that each executor expands in its own way: the
 * reference into a switch, the CPU into vector loops, and CUDA into source text.
 *
 * A row is X(CODE, arity, expression) over the operands a, b and c, all of type T. The expander
 * defines T, U (T's unsigned twin, for integers) and F(name), the <math.h> function for T. */
#pragma once

/* clang-format off */
#define SN_REAL_FUNCTIONS(X)                                                                       \
    X(ADD, 2, a + b)                                                                               \
    X(SUB, 2, a - b)                                                                               \
    X(MUL, 2, a * b)                                                                               \
    X(DIV, 2, a / b)                                                                               \
    X(MIN, 2, (a < b || a != a) ? a : b)                                                           \
    X(MAX, 2, (a > b || a != a) ? a : b)                                                           \
    X(POW, 2, F(pow)(a, b))                                                                        \
    X(FMOD, 2, F(fmod)(a, b))                                                                      \
    X(NEG, 1, -a)                                                                                  \
    X(ABS, 1, F(fabs)(a))                                                                          \
    X(SIGN, 1, a > 0 ? (T)1 : a < 0 ? (T)-1 : a)                                                   \
    X(RELU, 1, a < 0 ? (T)0 : a)                                                                   \
    X(CLIP, 3, (a < b ? b : a) > c ? c : (a < b ? b : a))                                          \
    X(LEAKY_RELU, 2, a < 0 ? a * b : a)                                                            \
    X(FLOOR, 1, F(floor)(a))                                                                       \
    X(CEIL, 1, F(ceil)(a))                                                                         \
    X(ROUND, 1, F(rint)(a))                                                                        \
    X(SQRT, 1, F(sqrt)(a))                                                                         \
    X(EXP, 1, F(exp)(a))                                                                           \
    X(EXPM1, 1, F(expm1)(a))                                                                       \
    X(LOG, 1, F(log)(a))                                                                           \
    X(LOG1P, 1, F(log1p)(a))                                                                       \
    X(ERF, 1, F(erf)(a))                                                                           \
    X(SIN, 1, F(sin)(a))                                                                           \
    X(COS, 1, F(cos)(a))                                                                           \
    X(TAN, 1, F(tan)(a))                                                                           \
    X(ASIN, 1, F(asin)(a))                                                                         \
    X(ACOS, 1, F(acos)(a))                                                                         \
    X(ATAN, 1, F(atan)(a))                                                                         \
    X(SINH, 1, F(sinh)(a))                                                                         \
    X(COSH, 1, F(cosh)(a))                                                                         \
    X(TANH, 1, F(tanh)(a))                                                                         \
    X(ASINH, 1, F(asinh)(a))                                                                       \
    X(ACOSH, 1, F(acosh)(a))                                                                       \
    X(ATANH, 1, F(atanh)(a))                                                                       \
    X(SOFTPLUS, 1, (a > 0 ? a : (T)0) + F(log1p)(F(exp)(-F(fabs)(a))))                             \
    X(SIGMOID, 1, 1 / (1 + F(exp)(-a)))                                                            \
    X(SILU, 1, a / (1 + F(exp)(-a)))                                                               \
    X(HARD_SIGMOID, 3, a * b + c < 0 ? (T)0 : a * b + c > 1 ? (T)1 : a * b + c)                    \
    X(HARD_SWISH, 1, a <= -3 ? (T)0 : a >= 3 ? a : a * (a * (T)(1.0 / 6) + (T)0.5))                \
    X(GELU, 1, (T)0.5 * a * (1 + F(erf)(a * (T)0.7071067811865476)))                               \
    X(GELU_TANH, 1, (T)0.5 * a * (1 + F(tanh)((T)0.7978845608028654 * (a + (T)0.044715 * a * a * a))))

/* Codes that integers and booleans share with reals. Results wrap to the instruction's dtype. */
#define SN_SHARED_INTEGER_FUNCTIONS(X)                                                             \
    X(ADD, 2, (T)((U)a + (U)b))                                                                    \
    X(SUB, 2, (T)((U)a - (U)b))                                                                    \
    X(MUL, 2, (T)((U)a * (U)b))                                                                    \
    X(DIV, 2, b == 0 ? (T)0 : (b < 1 && b == (T)-1) ? (T)(0 - (U)a) : a / b)                       \
    X(MIN, 2, a < b ? a : b)                                                                       \
    X(MAX, 2, a > b ? a : b)                                                                       \
    X(FMOD, 2, (b == 0 || (b < 1 && b == (T)-1)) ? (T)0 : a % b)                                   \
    X(NEG, 1, (T)(0 - (U)a))                                                                       \
    X(ABS, 1, a > 0 ? a : (T)(0 - (U)a))                                                           \
    X(SIGN, 1, a > 0 ? (T)1 : a == 0 ? (T)0 : (T)-1)                                               \
    X(RELU, 1, a > 0 ? a : (T)0)                                                                   \
    X(CLIP, 3, (a < b ? b : a) > c ? c : (a < b ? b : a))

#define SN_BITWISE_FUNCTIONS(X)                                                                    \
    X(AND, 2, a & b)                                                                               \
    X(OR, 2, a | b)                                                                                \
    X(XOR, 2, a ^ b)                                                                               \
    X(SHIFT_LEFT, 2, (U)b < 64 ? (T)((U)a << b) : (T)0)                                            \
    X(SHIFT_RIGHT, 2, (U)b < 64 ? a >> b : a >> 63 >> 1)

/* For any T; the result is a boolean. */
#define SN_COMPARISONS(X)                                                                          \
    X(EQUAL, 2, a == b)                                                                            \
    X(LESS, 2, a < b)                                                                              \
    X(LESS_EQUAL, 2, a <= b)

#define SN_CODE_NAME(code, arity, expression) SN_CODE_##code,
typedef enum sn_code {
    SN_CODE_NONE = 0,
    SN_CODE_INPUT,    /* input number operands[0] */
    SN_CODE_CONSTANT, /* the instruction's own `real` or `integer` */
    SN_CODE_CAST,     /* a in the instruction's dtype, rounded as sn_store_real would */
    SN_CODE_SELECT,   /* a ? b : c, where a is a boolean */
    SN_REAL_FUNCTIONS(SN_CODE_NAME)
    SN_BITWISE_FUNCTIONS(SN_CODE_NAME)
    SN_COMPARISONS(SN_CODE_NAME)
    SN_CODE_COUNT
} sn_code;
/* clang-format on */

/* What a convolution or matrix product applies last: act(product + bias + residual). The code is
 * NONE, RELU, CLIP, LEAKY_RELU, SIGMOID, TANH, SILU, HARD_SIGMOID, HARD_SWISH, GELU or GELU_TANH;
 * b and c are its other operands. */
typedef struct sn_activation {
    sn_code code;
    float b;
    float c;
} sn_activation;
