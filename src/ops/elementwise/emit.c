/* How each elementwise operator is written in scalar instructions. */
#include "ops/element.h"
#include "ops/elementwise/operators.h"

snug_status sn_emit_elementwise(const sn_node *node, sn_formula *formula, const int *inputs,
                                int *result) {
    const sn_elementwise_op *row = (const sn_elementwise_op *)node->op;
    sn_emitter emitter = {
        .node = node,
        .formula = formula,
        .code = row->code,
        .dtype = sn_formula_dtype(formula, inputs[0]),
        .x = inputs[0],
        .y = node->input_count > 1 ? inputs[1] : -1,
        .z = node->input_count > 2 ? inputs[2] : -1,
    };
    *result = row->emit(&emitter);
    return SNUG_OK;
}

static snug_dtype dtype_of(const sn_emitter *emitter, int reg) {
    return sn_formula_dtype(emitter->formula, reg);
}

/* Applies a code, and gives the result the dtype that its operands imply. */
static int ternary(const sn_emitter *emitter, sn_code code, int a, int b, int c) {
    bool compares = code == SN_CODE_EQUAL || code == SN_CODE_LESS || code == SN_CODE_LESS_EQUAL;
    snug_dtype dtype = compares ? SNUG_BOOL : dtype_of(emitter, code == SN_CODE_SELECT ? b : a);
    return sn_formula_apply(emitter->formula, code, dtype, a, b, c);
}

static int binary(const sn_emitter *emitter, sn_code code, int a, int b) {
    return ternary(emitter, code, a, b, 0);
}

static int unary(const sn_emitter *emitter, sn_code code, int a) {
    return ternary(emitter, code, a, 0, 0);
}

static int choose(const sn_emitter *emitter, int condition, int yes, int no) {
    return ternary(emitter, SN_CODE_SELECT, condition, yes, no);
}

static int cast(const sn_emitter *emitter, int reg, snug_dtype dtype) {
    return sn_formula_cast(emitter->formula, reg, dtype);
}

/* A constant with the dtype of x. */
static int number(const sn_emitter *emitter, double value) {
    return sn_formula_real(emitter->formula, value, emitter->dtype);
}

static int attribute(const sn_emitter *emitter, const char *name, float fallback) {
    return number(emitter, sn_node_float(emitter->node, name, fallback));
}

/* Applies a code to a register and a constant of the same dtype. */
static int with_number(const sn_emitter *emitter, sn_code code, int a, double b) {
    return binary(emitter, code, a, sn_formula_real(emitter->formula, b, dtype_of(emitter, a)));
}

static int is_negative(const sn_emitter *emitter, int reg) {
    return with_number(emitter, SN_CODE_LESS, reg, 0);
}

static bool says(const sn_emitter *emitter, const char *name, const char *word) {
    return strcmp(sn_node_string(emitter->node, name, ""), word) == 0;
}

/* Arithmetic and logic. */

int sn_emit_code(const sn_emitter *emitter) {
    return ternary(emitter, emitter->code, emitter->x, SN_MAX(emitter->y, 0),
                   SN_MAX(emitter->z, 0));
}

int sn_emit_swapped(const sn_emitter *emitter) {
    return binary(emitter, emitter->code, emitter->y, emitter->x);
}

int sn_emit_reciprocal(const sn_emitter *emitter) {
    return binary(emitter, SN_CODE_DIV, number(emitter, 1), emitter->x);
}

/* As a boolean, -1 is true; as an integer, it has every bit set. */
int sn_emit_not(const sn_emitter *emitter) {
    return with_number(emitter, SN_CODE_XOR, emitter->x, -1);
}

int sn_emit_bit_shift(const sn_emitter *emitter) {
    sn_code code = says(emitter, "direction", "LEFT") ? SN_CODE_SHIFT_LEFT : SN_CODE_SHIFT_RIGHT;
    return binary(emitter, code, emitter->x, emitter->y);
}

int sn_emit_is_nan(const sn_emitter *emitter) {
    return with_number(emitter, SN_CODE_XOR, binary(emitter, SN_CODE_EQUAL, emitter->x, emitter->x),
                       1);
}

int sn_emit_is_inf(const sn_emitter *emitter) {
    bool negative = sn_node_int(emitter->node, "detect_negative", 1) != 0;
    bool positive = sn_node_int(emitter->node, "detect_positive", 1) != 0;
    if (!negative && !positive) {
        return binary(emitter, SN_CODE_LESS, emitter->x, emitter->x);
    }
    int tested = negative && positive ? unary(emitter, SN_CODE_ABS, emitter->x) : emitter->x;
    return with_number(emitter, SN_CODE_EQUAL, tested, positive ? INFINITY : -INFINITY);
}

int sn_emit_mod(const sn_emitter *emitter) {
    int rest = binary(emitter, SN_CODE_FMOD, emitter->x, emitter->y);
    if (sn_node_int(emitter->node, "fmod", 0) != 0 || sn_dtype_is_unsigned(emitter->dtype)) {
        return rest;
    }
    /* The floored remainder has the divisor's sign, even when it is zero. */
    int sign = unary(emitter, SN_CODE_SIGN, emitter->y);
    int opposed = is_negative(emitter, binary(emitter, SN_CODE_MUL, rest, sign));
    if (!sn_dtype_is_real(emitter->dtype)) {
        return choose(emitter, opposed, binary(emitter, SN_CODE_ADD, rest, emitter->y), rest);
    }
    int moved = binary(emitter, SN_CODE_ADD, rest, emitter->y);
    int kept = binary(emitter, SN_CODE_MUL, unary(emitter, SN_CODE_ABS, rest), sign);
    return choose(emitter, opposed, moved, kept);
}

/* The exponent of a Pow if it is one constant that adds no axes, else NaN. */
static double constant_exponent(const sn_node *node) {
    const sn_value *exponent = node->inputs[1];
    if (!exponent->is_constant || exponent->data == NULL || sn_type_count(&exponent->type) != 1 ||
        exponent->type.rank > SN_MAX(node->inputs[0]->type.rank, 0)) {
        return NAN;
    }
    sn_tensor tensor = {.data = exponent->data->data, .dtype = exponent->type.dtype};
    return sn_load_real(&tensor, 0);
}

/* A double cannot hold every power that fits in 64 bits, but it holds the square root of one. So
 * for a whole exponent n this takes x^(n/2) in doubles, and finishes in integers. */
static int integer_power(const sn_emitter *emitter) {
    int base = cast(emitter, emitter->x, SNUG_FLOAT64);
    int exponent = cast(emitter, emitter->y, SNUG_FLOAT64);
    int rough = cast(emitter, binary(emitter, SN_CODE_POW, base, exponent), emitter->dtype);

    int halved = unary(emitter, SN_CODE_FLOOR, with_number(emitter, SN_CODE_MUL, exponent, 0.5));
    int near_root = binary(emitter, SN_CODE_POW, base, halved);
    int root = cast(emitter, unary(emitter, SN_CODE_ROUND, near_root), emitter->dtype);
    int square = binary(emitter, SN_CODE_MUL, root, root);
    int parity = with_number(emitter, SN_CODE_AND, cast(emitter, emitter->y, SNUG_INT64), 1);
    int odd = cast(emitter, parity, SNUG_BOOL);
    int exact = choose(emitter, odd, binary(emitter, SN_CODE_MUL, square, emitter->x), square);

    int whole = unary(emitter, SN_CODE_ABS, unary(emitter, SN_CODE_FLOOR, exponent));
    return choose(emitter, binary(emitter, SN_CODE_EQUAL, whole, exponent), exact, rough);
}

int sn_emit_pow(const sn_emitter *emitter) {
    double exponent = constant_exponent(emitter->node);
    if (exponent == 2 || exponent == 3) {
        int square = binary(emitter, SN_CODE_MUL, emitter->x, emitter->x);
        return exponent == 2 ? square : binary(emitter, SN_CODE_MUL, square, emitter->x);
    }
    if (!sn_dtype_is_real(emitter->dtype)) {
        return integer_power(emitter);
    }
    snug_dtype exponent_dtype = dtype_of(emitter, emitter->y);
    if (emitter->dtype != SNUG_FLOAT64 && sn_dtype_fits_float(exponent_dtype)) {
        return binary(emitter, SN_CODE_POW, emitter->x, emitter->y);
    }
    int base = cast(emitter, emitter->x, SNUG_FLOAT64);
    int power = binary(emitter, SN_CODE_POW, base, cast(emitter, emitter->y, SNUG_FLOAT64));
    return cast(emitter, power, emitter->dtype);
}

int sn_emit_clip(const sn_emitter *emitter) {
    if (emitter->y >= 0 && emitter->z >= 0) {
        return ternary(emitter, SN_CODE_CLIP, emitter->x, emitter->y, emitter->z);
    }
    if (emitter->y >= 0) {
        return binary(emitter, SN_CODE_MAX, emitter->x, emitter->y);
    }
    return emitter->z >= 0 ? binary(emitter, SN_CODE_MIN, emitter->x, emitter->z) : emitter->x;
}

/* Conversions. */

/* CAST takes a real through int64, which would lose the upper half of uint64's range. */
static int convert(const sn_emitter *emitter, snug_dtype to) {
    int plain = cast(emitter, emitter->x, to);
    if (to != SNUG_UINT64 || !sn_dtype_is_real(emitter->dtype)) {
        return plain;
    }
    int middle = number(emitter, 0x1p63);
    int excess = cast(emitter, binary(emitter, SN_CODE_SUB, emitter->x, middle), to);
    int top_bit = sn_formula_integer(emitter->formula, INT64_MIN, to);
    int upper = binary(emitter, SN_CODE_OR, excess, top_bit);
    return choose(emitter, binary(emitter, SN_CODE_LESS_EQUAL, middle, emitter->x), upper, plain);
}

int sn_emit_cast(const sn_emitter *emitter) {
    return convert(emitter, (snug_dtype)sn_node_int(emitter->node, "to", emitter->dtype));
}

int sn_emit_cast_like(const sn_emitter *emitter) {
    return convert(emitter, dtype_of(emitter, emitter->y));
}

/* Activations. */

int sn_emit_leaky_relu(const sn_emitter *emitter) {
    return binary(emitter, SN_CODE_LEAKY_RELU, emitter->x, attribute(emitter, "alpha", 0.01f));
}

int sn_emit_prelu(const sn_emitter *emitter) {
    if (sn_dtype_is_real(emitter->dtype)) {
        return binary(emitter, SN_CODE_LEAKY_RELU, emitter->x, emitter->y);
    }
    int scaled = binary(emitter, SN_CODE_MUL, emitter->x, emitter->y);
    return choose(emitter, is_negative(emitter, emitter->x), scaled, emitter->x);
}

/* alpha * (e^exponent - 1) where x is negative, else x. */
static int exponential_unit(const sn_emitter *emitter, int alpha, int exponent) {
    int curve = binary(emitter, SN_CODE_MUL, unary(emitter, SN_CODE_EXPM1, exponent), alpha);
    return choose(emitter, is_negative(emitter, emitter->x), curve, emitter->x);
}

int sn_emit_elu(const sn_emitter *emitter) {
    return exponential_unit(emitter, attribute(emitter, "alpha", 1), emitter->x);
}

int sn_emit_selu(const sn_emitter *emitter) {
    int unit = exponential_unit(emitter, attribute(emitter, "alpha", 1.67326319f), emitter->x);
    return binary(emitter, SN_CODE_MUL, unit, attribute(emitter, "gamma", 1.05070102f));
}

int sn_emit_celu(const sn_emitter *emitter) {
    int alpha = attribute(emitter, "alpha", 1);
    return exponential_unit(emitter, alpha, binary(emitter, SN_CODE_DIV, emitter->x, alpha));
}

int sn_emit_thresholded_relu(const sn_emitter *emitter) {
    int passes = binary(emitter, SN_CODE_LESS, attribute(emitter, "alpha", 1), emitter->x);
    return choose(emitter, passes, emitter->x, number(emitter, 0));
}

int sn_emit_hard_sigmoid(const sn_emitter *emitter) {
    int alpha = attribute(emitter, "alpha", 0.2f);
    return ternary(emitter, SN_CODE_HARD_SIGMOID, emitter->x, alpha,
                   attribute(emitter, "beta", 0.5f));
}

int sn_emit_softsign(const sn_emitter *emitter) {
    int divisor = with_number(emitter, SN_CODE_ADD, unary(emitter, SN_CODE_ABS, emitter->x), 1);
    return binary(emitter, SN_CODE_DIV, emitter->x, divisor);
}

int sn_emit_mish(const sn_emitter *emitter) {
    int gate = unary(emitter, SN_CODE_TANH, unary(emitter, SN_CODE_SOFTPLUS, emitter->x));
    return binary(emitter, SN_CODE_MUL, emitter->x, gate);
}

int sn_emit_gelu(const sn_emitter *emitter) {
    bool approximate = says(emitter, "approximate", "tanh");
    return unary(emitter, approximate ? SN_CODE_GELU_TANH : SN_CODE_GELU, emitter->x);
}

int sn_emit_geglu(const sn_emitter *emitter) {
    return binary(emitter, SN_CODE_MUL, sn_emit_gelu(emitter), emitter->y);
}

int sn_emit_swish(const sn_emitter *emitter) {
    float alpha = sn_node_float(emitter->node, "alpha", 1);
    if (alpha == 1) {
        return unary(emitter, SN_CODE_SILU, emitter->x);
    }
    int gate =
        unary(emitter, SN_CODE_SIGMOID, with_number(emitter, SN_CODE_MUL, emitter->x, alpha));
    return binary(emitter, SN_CODE_MUL, emitter->x, gate);
}

int sn_emit_swiglu(const sn_emitter *emitter) {
    return binary(emitter, SN_CODE_MUL, sn_emit_swish(emitter), emitter->y);
}

/* The attributes are real, so integers are shrunk as doubles. */
int sn_emit_shrink(const sn_emitter *emitter) {
    float bias = sn_node_float(emitter->node, "bias", 0);
    float limit = sn_node_float(emitter->node, "lambd", 0.5f);
    snug_dtype dtype = sn_dtype_is_real(emitter->dtype) ? emitter->dtype : SNUG_FLOAT64;
    int x = cast(emitter, emitter->x, dtype);
    int above = binary(emitter, SN_CODE_LESS, sn_formula_real(emitter->formula, limit, dtype), x);
    int lowered = with_number(emitter, SN_CODE_SUB, x, bias);
    int rest = choose(emitter, above, lowered, sn_formula_real(emitter->formula, 0, dtype));
    int below = with_number(emitter, SN_CODE_LESS, x, -limit);
    int raised = with_number(emitter, SN_CODE_ADD, x, bias);
    return cast(emitter, choose(emitter, below, raised, rest), emitter->dtype);
}
