/* The elementwise operators, a row each. */
#include "ops/elementwise/operators.h"
#include "ops/registry.h"
#include "ops/rules.h"

#define SIGNATURE(op_name, op_attributes, fewest, most, dtypes, shapes)                            \
    .op.name = op_name, .op.attributes = op_attributes, .op.min_inputs = fewest,                   \
    .op.max_inputs = most, .op.max_outputs = 1, .op.infer_dtypes = dtypes,                         \
    .op.infer_shapes = shapes, .op.layout = SN_PREFERS_OUTPUT_LAYOUT,                              \
    .op.rows = sn_rows_broadcast, .op.emit = sn_emit_elementwise

#define ROW(...) &(const sn_elementwise_op){__VA_ARGS__}.op

/* Inputs of one dtype that broadcast together. */
#define UNIFORM(name, arity, attributes, kinds, ...)                                               \
    ROW(SIGNATURE(name, attributes, arity, arity, sn_dtypes_uniform, sn_shapes_broadcast_all),     \
        .takes = SN_TAKES_##kinds, __VA_ARGS__)

/* The same, with a boolean result. */
#define PREDICATE(name, arity, attributes, kinds, ...)                                             \
    ROW(SIGNATURE(name, attributes, arity, arity, sn_dtypes_predicate, sn_shapes_broadcast_all),   \
        .takes = SN_TAKES_##kinds, __VA_ARGS__)

#define CODE(name) .emit = sn_emit_code, .code = SN_CODE_##name
#define SWAPPED(name) .emit = sn_emit_swapped, .code = SN_CODE_##name
#define EMIT(name) .emit = sn_emit_##name

static const sn_word_attribute approximation = {"approximate", {"none", "tanh"}, false};
static const sn_word_attribute direction = {"direction", {"LEFT", "RIGHT"}, true};

const sn_op *const sn_elementwise_ops[] = {
    UNIFORM("Add", 2, "", NUMBERS, CODE(ADD)),
    UNIFORM("Sub", 2, "", NUMBERS, CODE(SUB)),
    UNIFORM("Mul", 2, "", NUMBERS, CODE(MUL)),
    UNIFORM("Div", 2, "", NUMBERS, CODE(DIV)),
    UNIFORM("Min", 2, "", NUMBERS, CODE(MIN)),
    UNIFORM("Max", 2, "", NUMBERS, CODE(MAX)),
    UNIFORM("Mod", 2, "fmod:i", NUMBERS, EMIT(mod)),
    UNIFORM("Neg", 1, "", NUMBERS, CODE(NEG)),
    UNIFORM("Abs", 1, "", NUMBERS, CODE(ABS)),
    UNIFORM("Sign", 1, "", NUMBERS, CODE(SIGN)),
    UNIFORM("Reciprocal", 1, "", REALS, EMIT(reciprocal)),
    UNIFORM("Floor", 1, "", REALS, CODE(FLOOR)),
    UNIFORM("Ceil", 1, "", REALS, CODE(CEIL)),
    UNIFORM("Round", 1, "", REALS, CODE(ROUND)),
    ROW(SIGNATURE("Pow", "", 2, 2, sn_dtypes_pow, sn_shapes_broadcast_all),
        .takes = SN_TAKES_NUMBERS, EMIT(pow)),
    ROW(SIGNATURE("Clip", "", 1, 3, sn_dtypes_uniform, sn_shapes_stretch_to_first),
        .takes = SN_TAKES_NUMBERS, EMIT(clip)),

    UNIFORM("Sqrt", 1, "", REALS, CODE(SQRT)),
    UNIFORM("Exp", 1, "", REALS, CODE(EXP)),
    UNIFORM("Expm1", 1, "", REALS, CODE(EXPM1)),
    UNIFORM("Log", 1, "", REALS, CODE(LOG)),
    UNIFORM("Log1p", 1, "", REALS, CODE(LOG1P)),
    UNIFORM("Erf", 1, "", REALS, CODE(ERF)),
    UNIFORM("Sin", 1, "", REALS, CODE(SIN)),
    UNIFORM("Cos", 1, "", REALS, CODE(COS)),
    UNIFORM("Tan", 1, "", REALS, CODE(TAN)),
    UNIFORM("Asin", 1, "", REALS, CODE(ASIN)),
    UNIFORM("Acos", 1, "", REALS, CODE(ACOS)),
    UNIFORM("Atan", 1, "", REALS, CODE(ATAN)),
    UNIFORM("Sinh", 1, "", REALS, CODE(SINH)),
    UNIFORM("Cosh", 1, "", REALS, CODE(COSH)),
    UNIFORM("Tanh", 1, "", REALS, CODE(TANH)),
    UNIFORM("Asinh", 1, "", REALS, CODE(ASINH)),
    UNIFORM("Acosh", 1, "", REALS, CODE(ACOSH)),
    UNIFORM("Atanh", 1, "", REALS, CODE(ATANH)),

    PREDICATE("Equal", 2, "", ANY, CODE(EQUAL)),
    PREDICATE("Less", 2, "", NUMBERS, CODE(LESS)),
    PREDICATE("LessOrEqual", 2, "", NUMBERS, CODE(LESS_EQUAL)),
    PREDICATE("Greater", 2, "", NUMBERS, SWAPPED(LESS)),
    PREDICATE("GreaterOrEqual", 2, "", NUMBERS, SWAPPED(LESS_EQUAL)),
    PREDICATE("IsNaN", 1, "", REALS, EMIT(is_nan)),
    PREDICATE("IsInf", 1, "detect_negative:i detect_positive:i", REALS, EMIT(is_inf)),

    UNIFORM("And", 2, "", BOOLEANS, CODE(AND)),
    UNIFORM("Or", 2, "", BOOLEANS, CODE(OR)),
    UNIFORM("Xor", 2, "", BOOLEANS, CODE(XOR)),
    UNIFORM("Not", 1, "", BOOLEANS, EMIT(not )),
    UNIFORM("BitwiseAnd", 2, "", INTEGERS, CODE(AND)),
    UNIFORM("BitwiseOr", 2, "", INTEGERS, CODE(OR)),
    UNIFORM("BitwiseXor", 2, "", INTEGERS, CODE(XOR)),
    UNIFORM("BitwiseNot", 1, "", INTEGERS, EMIT(not )),
    UNIFORM("BitShift", 2, "direction:s", INTEGERS, EMIT(bit_shift), .choice = &direction),

    UNIFORM("Relu", 1, "", NUMBERS, CODE(RELU)),
    UNIFORM("LeakyRelu", 1, "alpha:f", REALS, EMIT(leaky_relu)),
    UNIFORM("Elu", 1, "alpha:f", REALS, EMIT(elu)),
    UNIFORM("Selu", 1, "alpha:f gamma:f", REALS, EMIT(selu)),
    UNIFORM("Celu", 1, "alpha:f", REALS, EMIT(celu)),
    UNIFORM("ThresholdedRelu", 1, "alpha:f", REALS, EMIT(thresholded_relu)),
    UNIFORM("Sigmoid", 1, "", REALS, CODE(SIGMOID)),
    UNIFORM("HardSigmoid", 1, "alpha:f beta:f", REALS, EMIT(hard_sigmoid)),
    UNIFORM("HardSwish", 1, "", REALS, CODE(HARD_SWISH)),
    UNIFORM("Softplus", 1, "", REALS, CODE(SOFTPLUS)),
    UNIFORM("Softsign", 1, "", REALS, EMIT(softsign)),
    UNIFORM("Mish", 1, "", REALS, EMIT(mish)),
    UNIFORM("Gelu", 1, "approximate:s", REALS, EMIT(gelu), .choice = &approximation),
    UNIFORM("GeGLU", 2, "approximate:s", REALS, EMIT(geglu), .choice = &approximation),
    UNIFORM("Swish", 1, "alpha:f", REALS, EMIT(swish)),
    UNIFORM("SwiGLU", 2, "alpha:f", REALS, EMIT(swiglu)),
    UNIFORM("Silu", 1, "", REALS, CODE(SILU), .op.flags = SN_OP_INTERNAL),
    UNIFORM("Shrink", 1, "bias:f lambd:f", NUMBERS, EMIT(shrink)),
    ROW(SIGNATURE("PRelu", "", 2, 2, sn_dtypes_uniform, sn_shapes_stretch_to_first),
        .takes = SN_TAKES_NUMBERS, EMIT(prelu)),

    ROW(SIGNATURE("Where", "", 3, 3, sn_dtypes_where, sn_shapes_broadcast_all),
        .op.flags = SN_OP_MOVES, .takes = SN_TAKES_BOOLEANS, CODE(SELECT)),
    /* Saturation and rounding modes concern only 8-bit reals, which Snug does not have. */
    ROW(SIGNATURE("Cast", "to:i saturate:i round_mode:s", 1, 1, sn_dtypes_cast,
                  sn_shapes_like_input),
        EMIT(cast)),
    ROW(SIGNATURE("CastLike", "saturate:i round_mode:s", 2, 2, sn_dtypes_cast_like,
                  sn_shapes_like_input),
        EMIT(cast_like)),

    &sn_pointwise_op,
    NULL,
};
