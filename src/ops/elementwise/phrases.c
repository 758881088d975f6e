/* How each elementwise operator is written in scalar instructions. */
#include "ops/element.h"
#include "ops/elementwise/operators.h"

snug_status sn_express_phrase(const sn_node *node, sn_formula *formula, const int *inputs,
                              int *result) {
    const sn_elementwise_op *row = (const sn_elementwise_op *)node->op;
    sn_phrase phrase = {
        .node = node,
        .formula = formula,
        .code = row->code,
        .dtype = sn_formula_dtype(formula, inputs[0]),
        .x = inputs[0],
        .y = node->input_count > 1 ? inputs[1] : -1,
        .z = node->input_count > 2 ? inputs[2] : -1,
    };
    *result = row->phrase(&phrase);
    return SNUG_OK;
}

static snug_dtype dtype_of(const sn_phrase *phrase, int reg) {
    return sn_formula_dtype(phrase->formula, reg);
}

/* Applies a code, and gives the result the dtype that its operands imply. */
static int ternary(const sn_phrase *phrase, sn_code code, int a, int b, int c) {
    bool compares = code == SN_CODE_EQUAL || code == SN_CODE_LESS || code == SN_CODE_LESS_EQUAL;
    snug_dtype dtype = compares ? SNUG_BOOL : dtype_of(phrase, code == SN_CODE_SELECT ? b : a);
    return sn_formula_apply(phrase->formula, code, dtype, a, b, c);
}

static int binary(const sn_phrase *phrase, sn_code code, int a, int b) {
    return ternary(phrase, code, a, b, 0);
}

static int unary(const sn_phrase *phrase, sn_code code, int a) {
    return ternary(phrase, code, a, 0, 0);
}

static int choose(const sn_phrase *phrase, int condition, int yes, int no) {
    return ternary(phrase, SN_CODE_SELECT, condition, yes, no);
}

static int cast(const sn_phrase *phrase, int reg, snug_dtype dtype) {
    return sn_formula_cast(phrase->formula, reg, dtype);
}

/* A constant with the dtype of x. */
static int number(const sn_phrase *phrase, double value) {
    return sn_formula_real(phrase->formula, value, phrase->dtype);
}

static int attribute(const sn_phrase *phrase, const char *name, float fallback) {
    return number(phrase, sn_node_float(phrase->node, name, fallback));
}

/* Applies a code to a register and a constant of the same dtype. */
static int with_number(const sn_phrase *phrase, sn_code code, int a, double b) {
    return binary(phrase, code, a, sn_formula_real(phrase->formula, b, dtype_of(phrase, a)));
}

static int is_negative(const sn_phrase *phrase, int reg) {
    return with_number(phrase, SN_CODE_LESS, reg, 0);
}

static bool says(const sn_phrase *phrase, const char *name, const char *word) {
    return strcmp(sn_node_string(phrase->node, name, ""), word) == 0;
}

/* Arithmetic and logic. */

int sn_phrase_code(const sn_phrase *phrase) {
    return ternary(phrase, phrase->code, phrase->x, SN_MAX(phrase->y, 0), SN_MAX(phrase->z, 0));
}

int sn_phrase_swapped(const sn_phrase *phrase) {
    return binary(phrase, phrase->code, phrase->y, phrase->x);
}

int sn_phrase_reciprocal(const sn_phrase *phrase) {
    return binary(phrase, SN_CODE_DIV, number(phrase, 1), phrase->x);
}

/* As a boolean, -1 is true; as an integer, it has every bit set. */
int sn_phrase_not(const sn_phrase *phrase) {
    return with_number(phrase, SN_CODE_XOR, phrase->x, -1);
}

int sn_phrase_bit_shift(const sn_phrase *phrase) {
    sn_code code = says(phrase, "direction", "LEFT") ? SN_CODE_SHIFT_LEFT : SN_CODE_SHIFT_RIGHT;
    return binary(phrase, code, phrase->x, phrase->y);
}

int sn_phrase_is_nan(const sn_phrase *phrase) {
    return with_number(phrase, SN_CODE_XOR, binary(phrase, SN_CODE_EQUAL, phrase->x, phrase->x), 1);
}

int sn_phrase_is_inf(const sn_phrase *phrase) {
    bool negative = sn_node_int(phrase->node, "detect_negative", 1) != 0;
    bool positive = sn_node_int(phrase->node, "detect_positive", 1) != 0;
    if (!negative && !positive) {
        return binary(phrase, SN_CODE_LESS, phrase->x, phrase->x);
    }
    int tested = negative && positive ? unary(phrase, SN_CODE_ABS, phrase->x) : phrase->x;
    return with_number(phrase, SN_CODE_EQUAL, tested, positive ? INFINITY : -INFINITY);
}

int sn_phrase_mod(const sn_phrase *phrase) {
    int rest = binary(phrase, SN_CODE_FMOD, phrase->x, phrase->y);
    if (sn_node_int(phrase->node, "fmod", 0) != 0 || sn_dtype_is_unsigned(phrase->dtype)) {
        return rest;
    }
    /* The floored remainder has the divisor's sign, even when it is zero. */
    int sign = unary(phrase, SN_CODE_SIGN, phrase->y);
    int opposed = is_negative(phrase, binary(phrase, SN_CODE_MUL, rest, sign));
    if (!sn_dtype_is_real(phrase->dtype)) {
        return choose(phrase, opposed, binary(phrase, SN_CODE_ADD, rest, phrase->y), rest);
    }
    int moved = binary(phrase, SN_CODE_ADD, rest, phrase->y);
    int kept = binary(phrase, SN_CODE_MUL, unary(phrase, SN_CODE_ABS, rest), sign);
    return choose(phrase, opposed, moved, kept);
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
static int integer_power(const sn_phrase *phrase) {
    int base = cast(phrase, phrase->x, SNUG_FLOAT64);
    int exponent = cast(phrase, phrase->y, SNUG_FLOAT64);
    int rough = cast(phrase, binary(phrase, SN_CODE_POW, base, exponent), phrase->dtype);

    int halved = unary(phrase, SN_CODE_FLOOR, with_number(phrase, SN_CODE_MUL, exponent, 0.5));
    int near_root = binary(phrase, SN_CODE_POW, base, halved);
    int root = cast(phrase, unary(phrase, SN_CODE_ROUND, near_root), phrase->dtype);
    int square = binary(phrase, SN_CODE_MUL, root, root);
    int parity = with_number(phrase, SN_CODE_AND, cast(phrase, phrase->y, SNUG_INT64), 1);
    int odd = cast(phrase, parity, SNUG_BOOL);
    int exact = choose(phrase, odd, binary(phrase, SN_CODE_MUL, square, phrase->x), square);

    int whole = unary(phrase, SN_CODE_ABS, unary(phrase, SN_CODE_FLOOR, exponent));
    return choose(phrase, binary(phrase, SN_CODE_EQUAL, whole, exponent), exact, rough);
}

int sn_phrase_pow(const sn_phrase *phrase) {
    double exponent = constant_exponent(phrase->node);
    if (exponent == 2 || exponent == 3) {
        int square = binary(phrase, SN_CODE_MUL, phrase->x, phrase->x);
        return exponent == 2 ? square : binary(phrase, SN_CODE_MUL, square, phrase->x);
    }
    if (!sn_dtype_is_real(phrase->dtype)) {
        return integer_power(phrase);
    }
    snug_dtype exponent_dtype = dtype_of(phrase, phrase->y);
    if (phrase->dtype != SNUG_FLOAT64 && sn_dtype_fits_float(exponent_dtype)) {
        return binary(phrase, SN_CODE_POW, phrase->x, phrase->y);
    }
    int base = cast(phrase, phrase->x, SNUG_FLOAT64);
    int power = binary(phrase, SN_CODE_POW, base, cast(phrase, phrase->y, SNUG_FLOAT64));
    return cast(phrase, power, phrase->dtype);
}

int sn_phrase_clip(const sn_phrase *phrase) {
    if (phrase->y >= 0 && phrase->z >= 0) {
        return ternary(phrase, SN_CODE_CLIP, phrase->x, phrase->y, phrase->z);
    }
    if (phrase->y >= 0) {
        return binary(phrase, SN_CODE_MAX, phrase->x, phrase->y);
    }
    return phrase->z >= 0 ? binary(phrase, SN_CODE_MIN, phrase->x, phrase->z) : phrase->x;
}

/* Conversions. */

/* CAST takes a real through int64, which would lose the upper half of uint64's range. */
static int convert(const sn_phrase *phrase, snug_dtype to) {
    int plain = cast(phrase, phrase->x, to);
    if (to != SNUG_UINT64 || !sn_dtype_is_real(phrase->dtype)) {
        return plain;
    }
    int middle = number(phrase, 0x1p63);
    int excess = cast(phrase, binary(phrase, SN_CODE_SUB, phrase->x, middle), to);
    int top_bit = sn_formula_integer(phrase->formula, INT64_MIN, to);
    int upper = binary(phrase, SN_CODE_OR, excess, top_bit);
    return choose(phrase, binary(phrase, SN_CODE_LESS_EQUAL, middle, phrase->x), upper, plain);
}

int sn_phrase_cast(const sn_phrase *phrase) {
    return convert(phrase, (snug_dtype)sn_node_int(phrase->node, "to", phrase->dtype));
}

int sn_phrase_cast_like(const sn_phrase *phrase) {
    return convert(phrase, dtype_of(phrase, phrase->y));
}

/* Activations. */

int sn_phrase_leaky_relu(const sn_phrase *phrase) {
    return binary(phrase, SN_CODE_LEAKY_RELU, phrase->x, attribute(phrase, "alpha", 0.01f));
}

int sn_phrase_prelu(const sn_phrase *phrase) {
    if (sn_dtype_is_real(phrase->dtype)) {
        return binary(phrase, SN_CODE_LEAKY_RELU, phrase->x, phrase->y);
    }
    int scaled = binary(phrase, SN_CODE_MUL, phrase->x, phrase->y);
    return choose(phrase, is_negative(phrase, phrase->x), scaled, phrase->x);
}

/* alpha * (e^exponent - 1) where x is negative, else x. */
static int exponential_unit(const sn_phrase *phrase, int alpha, int exponent) {
    int curve = binary(phrase, SN_CODE_MUL, unary(phrase, SN_CODE_EXPM1, exponent), alpha);
    return choose(phrase, is_negative(phrase, phrase->x), curve, phrase->x);
}

int sn_phrase_elu(const sn_phrase *phrase) {
    return exponential_unit(phrase, attribute(phrase, "alpha", 1), phrase->x);
}

int sn_phrase_selu(const sn_phrase *phrase) {
    int unit = exponential_unit(phrase, attribute(phrase, "alpha", 1.67326319f), phrase->x);
    return binary(phrase, SN_CODE_MUL, unit, attribute(phrase, "gamma", 1.05070102f));
}

int sn_phrase_celu(const sn_phrase *phrase) {
    int alpha = attribute(phrase, "alpha", 1);
    return exponential_unit(phrase, alpha, binary(phrase, SN_CODE_DIV, phrase->x, alpha));
}

int sn_phrase_thresholded_relu(const sn_phrase *phrase) {
    int passes = binary(phrase, SN_CODE_LESS, attribute(phrase, "alpha", 1), phrase->x);
    return choose(phrase, passes, phrase->x, number(phrase, 0));
}

int sn_phrase_hard_sigmoid(const sn_phrase *phrase) {
    int alpha = attribute(phrase, "alpha", 0.2f);
    return ternary(phrase, SN_CODE_HARD_SIGMOID, phrase->x, alpha, attribute(phrase, "beta", 0.5f));
}

int sn_phrase_softsign(const sn_phrase *phrase) {
    int divisor = with_number(phrase, SN_CODE_ADD, unary(phrase, SN_CODE_ABS, phrase->x), 1);
    return binary(phrase, SN_CODE_DIV, phrase->x, divisor);
}

int sn_phrase_mish(const sn_phrase *phrase) {
    int gate = unary(phrase, SN_CODE_TANH, unary(phrase, SN_CODE_SOFTPLUS, phrase->x));
    return binary(phrase, SN_CODE_MUL, phrase->x, gate);
}

int sn_phrase_gelu(const sn_phrase *phrase) {
    bool approximate = says(phrase, "approximate", "tanh");
    return unary(phrase, approximate ? SN_CODE_GELU_TANH : SN_CODE_GELU, phrase->x);
}

int sn_phrase_geglu(const sn_phrase *phrase) {
    return binary(phrase, SN_CODE_MUL, sn_phrase_gelu(phrase), phrase->y);
}

int sn_phrase_swish(const sn_phrase *phrase) {
    float alpha = sn_node_float(phrase->node, "alpha", 1);
    if (alpha == 1) {
        return unary(phrase, SN_CODE_SILU, phrase->x);
    }
    int gate = unary(phrase, SN_CODE_SIGMOID, with_number(phrase, SN_CODE_MUL, phrase->x, alpha));
    return binary(phrase, SN_CODE_MUL, phrase->x, gate);
}

int sn_phrase_swiglu(const sn_phrase *phrase) {
    return binary(phrase, SN_CODE_MUL, sn_phrase_swish(phrase), phrase->y);
}

/* The attributes are real, so integers are shrunk as doubles. */
int sn_phrase_shrink(const sn_phrase *phrase) {
    float bias = sn_node_float(phrase->node, "bias", 0);
    float limit = sn_node_float(phrase->node, "lambd", 0.5f);
    snug_dtype dtype = sn_dtype_is_real(phrase->dtype) ? phrase->dtype : SNUG_FLOAT64;
    int x = cast(phrase, phrase->x, dtype);
    int above = binary(phrase, SN_CODE_LESS, sn_formula_real(phrase->formula, limit, dtype), x);
    int lowered = with_number(phrase, SN_CODE_SUB, x, bias);
    int rest = choose(phrase, above, lowered, sn_formula_real(phrase->formula, 0, dtype));
    int below = with_number(phrase, SN_CODE_LESS, x, -limit);
    int raised = with_number(phrase, SN_CODE_ADD, x, bias);
    return cast(phrase, choose(phrase, below, raised, rest), phrase->dtype);
}
