/* ONNX's quantised operators. With constant weights, QLinearConv and QLinearMatMul become their
 * float layers between DequantizeLinear and QuantizeLinear, which is how other files say the same,
 * and ConvInteger and MatMulInteger become layers on bytes. The rest is spelled with elementwise
 * operators and exact sums. */
#include "onnx/compose.h"
#include "onnx/tensor.h"
#include "ops/element.h"
#include "ops/quantize/layer.h"
#include "ops/registry.h"

/* A scale or zero point, shaped to broadcast against `data`. NULL stays NULL. */
static sn_value *along_axis(sn_onnx_draft *draft, sn_value *parameter, sn_value *data,
                            int64_t axis) {
    if (parameter == NULL || (parameter->is_constant && parameter->type.rank != 1)) {
        return parameter;
    }
    if (parameter->is_constant && sn_type_count(&parameter->type) == 1) {
        return sn_draft_constant(draft, parameter->type.dtype, 0, parameter->data->data, 1);
    }
    sn_value *shaped = SN_APPLY(draft, "AlongAxis", parameter, SN_APPLY(draft, "Shape", data));
    return sn_draft_with_int(draft, shaped, "axis", axis);
}

/* Repeats each entry along the axis for a block of `data`. */
static sn_value *by_blocks(sn_onnx_draft *draft, sn_value *parameter, sn_value *data, int64_t axis,
                           int64_t block) {
    if (parameter == NULL) {
        return NULL;
    }
    sn_value *size =
        SN_APPLY(draft, "Gather", SN_APPLY(draft, "Shape", data), sn_draft_scalar(draft, axis));
    sn_value *places =
        SN_APPLY(draft, "Range", sn_draft_scalar(draft, 0), size, sn_draft_scalar(draft, 1));
    sn_value *blocks = SN_APPLY(draft, "Div", places, sn_draft_scalar(draft, block));
    return sn_draft_with_int(draft, SN_APPLY(draft, "Gather", parameter, blocks), "axis", axis);
}

snug_status sn_lower_quantization(sn_onnx_draft *draft) {
    SN_TRY(sn_draft_expect_inputs(draft, 2, 3));
    sn_node *node = draft->node;
    int64_t axis = sn_draft_take_int(draft, "axis", 1);
    int64_t block = sn_draft_take_int(draft, "block_size", 0);
    if (block < 0) {
        return sn_fail(SNUG_INVALID_MODEL, "attribute 'block_size' must not be negative");
    }
    const sn_attribute *wanted = sn_node_attribute(node, "output_dtype");
    if (wanted != NULL && wanted->kind == SN_ATTRIBUTE_INT && *(const int64_t *)wanted->data != 0) {
        snug_dtype dtype;
        SN_TRY(sn_onnx_dtype(*(const uint64_t *)wanted->data, &dtype));
    }
    for (int i = 1; i < node->input_count; i++) {
        sn_value *data = node->inputs[0];
        sn_draft_set_input(draft, i,
                           block > 0 ? by_blocks(draft, node->inputs[i], data, axis, block)
                                     : along_axis(draft, node->inputs[i], data, axis));
    }
    return draft->status;
}

snug_status sn_lower_quantization_as(sn_onnx_draft *draft, const char *op_name) {
    draft->node->op = sn_op_find(op_name);
    return sn_lower_quantization(draft);
}

static bool is_positive_or_zero(const sn_value *bound) {
    if (bound == NULL || !bound->is_constant || sn_type_count(&bound->type) != 1) {
        return false;
    }
    const sn_tensor number = {.data = bound->data->data, .dtype = bound->type.dtype};
    return sn_load_real(&number, 0) >= 0;
}

/* True for the result of a ReLU or a ReLU6, whose minimum need not be looked for. */
static bool is_never_negative(const sn_value *data) {
    const sn_node *node = data != NULL ? data->producer : NULL;
    return sn_node_is(node, "Relu") ||
           (sn_node_is(node, "Clip") && is_positive_or_zero(sn_node_input(node, 1)) &&
            is_positive_or_zero(sn_node_input(node, 2)));
}

sn_quantized sn_draft_dynamic_quantize(sn_onnx_draft *draft, sn_value *data) {
    sn_value *zero = sn_draft_float(draft, 0);
    bool starts_at_zero = is_never_negative(data);
    sn_value *low = starts_at_zero
                        ? zero
                        : SN_APPLY(draft, "Min", sn_draft_total(draft, "ReduceMin", data), zero);
    sn_value *high = SN_APPLY(draft, "Max", sn_draft_total(draft, "ReduceMax", data), zero);
    sn_value *step =
        SN_APPLY(draft, "Div", SN_APPLY(draft, "Sub", high, low), sn_draft_float(draft, 255));
    sn_value *is_flat = SN_APPLY(draft, "Equal", high, low);
    sn_value *scale = SN_APPLY(draft, "Where", is_flat, sn_draft_float(draft, 1), step);
    sn_value *zero_point =
        starts_at_zero ? sn_draft_constant(draft, SNUG_UINT8, 0, &(uint8_t){0}, 1)
                       : SN_APPLY(draft, "QuantizeLinear", SN_APPLY(draft, "Neg", low), scale);
    if (zero_point != NULL) {
        zero_point->type.rank = 0; /* known early, for is_single */
    }
    return (sn_quantized){SN_APPLY(draft, "QuantizeLinear", data, scale, zero_point), scale,
                          zero_point};
}

snug_status sn_lower_dynamic_quantize(sn_onnx_draft *draft) {
    SN_TRY(sn_draft_expect_inputs(draft, 1, 1));
    const sn_quantized result = sn_draft_dynamic_quantize(draft, draft->node->inputs[0]);
    return SN_FINISH(draft, result.integers, result.scale, result.zero_point);
}

static sn_value *centred(sn_onnx_draft *draft, sn_value *data, sn_value *zero_point, int64_t axis,
                         snug_dtype dtype) {
    sn_value *wide = sn_draft_cast(draft, data, dtype);
    if (zero_point == NULL) {
        return wide;
    }
    sn_value *shaped = along_axis(draft, zero_point, data, axis);
    return SN_APPLY(draft, "Sub", wide, sn_draft_cast(draft, shaped, dtype));
}

/* The operands of a product: each factor, and its zero point or NULL. */
typedef struct factors {
    sn_value *left, *left_zero, *right, *right_zero;
} factors;

/* float32 holds every whole number up to 2^24, so it sums this many products of a digit and a
 * centred byte exactly, in any order. */
#define BASE 16
#define LONGEST_REAL_SUM ((1 << 24) / (BASE * UINT8_MAX))

static bool is_short_matrix(const sn_value *value) {
    return value->is_constant && value->type.rank == 2 && value->type.dims[0] <= LONGEST_REAL_SUM &&
           snug_dtype_size(value->type.dtype) == 1;
}

static sn_value *in_fp32(sn_value *value) {
    if (value != NULL) {
        value->producer->fp32_required = true;
    }
    return value;
}

/* Only reals have fast kernels. The left factor's two digits are stacked to share one product. */
static sn_value *product_by_digits(sn_onnx_draft *draft, factors given) {
    sn_value *left = centred(draft, given.left, given.left_zero, -2, SNUG_FLOAT32);
    sn_value *right = centred(draft, given.right, given.right_zero, -1, SNUG_FLOAT32);
    sn_value *base = sn_draft_float(draft, BASE);
    left = SN_APPLY(draft, "Unsqueeze", left, sn_draft_int(draft, 0));
    sn_value *high =
        SN_APPLY(draft, "Floor", SN_APPLY(draft, "Mul", left, sn_draft_float(draft, 1.0f / BASE)));
    sn_value *low = SN_APPLY(draft, "Sub", left, SN_APPLY(draft, "Mul", high, base));
    sn_value *digits = sn_draft_with_int(draft, SN_APPLY(draft, "Concat", high, low), "axis", 0);
    sn_value *sums = in_fp32(SN_APPLY(draft, "MatMul", digits, right));
    sn_value *parts[2];
    for (int i = 0; i < 2; i++) {
        parts[i] = in_fp32(SN_APPLY(draft, "Gather", sums, sn_draft_scalar(draft, i)));
        parts[i] = in_fp32(sn_draft_cast(draft, parts[i], SNUG_INT32));
    }
    sn_value *weight = sn_draft_constant(draft, SNUG_INT32, 0, &(int32_t){BASE}, 1);
    return SN_APPLY(draft, "Add", SN_APPLY(draft, "Mul", parts[0], weight), parts[1]);
}

static sn_value *integer_product(sn_onnx_draft *draft, factors given) {
    if (is_short_matrix(given.right)) {
        return product_by_digits(draft, given);
    }
    sn_value *left = centred(draft, given.left, given.left_zero, -2, SNUG_INT32);
    return SN_APPLY(draft, "MatMul", left,
                    centred(draft, given.right, given.right_zero, -1, SNUG_INT32));
}

static bool has_short_filters(const sn_value *value) {
    const sn_type *type = &value->type;
    return value->is_constant && type->rank >= 3 && snug_dtype_size(type->dtype) == 1 &&
           sn_dim_product(NULL, type->dims + 1, type->rank - 1) <= LONGEST_REAL_SUM;
}

/* With the attributes of the draft's node, which keeps them. */
static sn_value *convolve_digits(sn_onnx_draft *draft, sn_value *digits, sn_value *weights) {
    sn_value *sums = in_fp32(SN_APPLY(draft, "Conv", digits, weights));
    for (const sn_attribute *at = draft->node->attributes; at != NULL; at = at->next) {
        sn_draft_with(draft, sums, at->name, at->kind, at->data, at->count);
    }
    if (sums != NULL) {
        sums->producer->quantised = true;
    }
    return in_fp32(sn_draft_cast(draft, in_fp32(SN_APPLY(draft, "Round", sums)), SNUG_INT32));
}

static sn_value *convolution_by_digits(sn_onnx_draft *draft, factors given, sn_value *bias) {
    sn_value *input = centred(draft, given.left, given.left_zero, 1, SNUG_FLOAT32);
    sn_value *weights = centred(draft, given.right, given.right_zero, 0, SNUG_FLOAT32);
    sn_value *high = SN_APPLY(draft, "Floor", sn_draft_scaled(draft, input, 1.0f / BASE));
    sn_value *low = SN_APPLY(draft, "Sub", input, sn_draft_scaled(draft, high, BASE));
    sn_value *weight = sn_draft_constant(draft, SNUG_INT32, 0, &(int32_t){BASE}, 1);
    sn_value *sums = SN_APPLY(draft, "Mul", convolve_digits(draft, high, weights), weight);
    sums = SN_APPLY(draft, "Add", sums, convolve_digits(draft, low, weights));
    draft->node->attributes = NULL;
    return sn_draft_plus(draft, sums, along_axis(draft, bias, sums, 1));
}

/* Conv takes reals, of which only float64 holds every sum of 32 bits. */
static sn_value *integer_convolution(sn_onnx_draft *draft, factors given, sn_value *bias) {
    if (has_short_filters(given.right)) {
        return convolution_by_digits(draft, given, bias);
    }
    sn_value *input = centred(draft, given.left, given.left_zero, 1, SNUG_FLOAT64);
    sn_value *weights = centred(draft, given.right, given.right_zero, 0, SNUG_FLOAT64);
    bias = bias != NULL ? sn_draft_cast(draft, bias, SNUG_FLOAT64) : NULL;
    sn_value *sums = sn_draft_with_rest(draft, SN_APPLY(draft, "Conv", input, weights, bias));
    return sn_draft_cast(draft, sums, SNUG_INT32);
}

static factors integer_factors(const sn_node *node) {
    return (factors){node->inputs[0], sn_node_input(node, 2), node->inputs[1],
                     sn_node_input(node, 3)};
}

/* Layers on bytes. */

static bool is_single(const sn_value *zero_point) {
    if (zero_point != NULL && sn_node_is(zero_point->producer, "Identity")) {
        zero_point = zero_point->producer->inputs[0];
    }
    return zero_point == NULL || (sn_type_known(&zero_point->type) && zero_point->type.rank <= 1 &&
                                  sn_type_count(&zero_point->type) == 1);
}

static bool are_byte_weights(const sn_value *weights, bool is_matrix) {
    int rank = weights->type.rank;
    return weights->is_constant && sn_dtype_is_byte(weights->type.dtype) &&
           (is_matrix ? rank == 2 : rank == 3 || rank == 4) && sn_type_count(&weights->type) > 0;
}

static bool suit_byte_layer(factors given, bool is_matrix) {
    const sn_value *zeros = given.right_zero;
    return are_byte_weights(given.right, is_matrix) && is_single(given.left_zero) &&
           (zeros == NULL || (zeros->is_constant && zeros->type.rank <= 1));
}

static sn_value *byte_layer(sn_onnx_draft *draft, const sn_op *op, factors given) {
    sn_value *inputs[SN_QUANTIZED_INPUTS] = {
        given.left, given.right, [SN_WEIGHT_ZEROS_INPUT] = given.right_zero,
        [SN_INPUT_ZERO_INPUT] = given.left_zero};
    return sn_draft_node(draft, op->name, inputs, SN_QUANTIZED_INPUTS);
}

sn_value *sn_draft_integer_matmul(sn_onnx_draft *draft, sn_value *left, sn_value *left_zero,
                                  sn_value *right, sn_value *right_zero) {
    factors given = {left, left_zero, right, right_zero};
    if (!suit_byte_layer(given, true)) {
        return integer_product(draft, given);
    }
    given.right = SN_TRANSPOSE(draft, right, 1, 0);
    return byte_layer(draft, &sn_quantized_linear_op, given);
}

snug_status sn_lower_matmul_integer(sn_onnx_draft *draft) {
    SN_TRY(sn_draft_expect_inputs(draft, 2, 4));
    const factors given = integer_factors(draft->node);
    draft->results[0] =
        sn_draft_integer_matmul(draft, given.left, given.left_zero, given.right, given.right_zero);
    return sn_draft_discard(draft, 1);
}

snug_status sn_lower_conv_integer(sn_onnx_draft *draft) {
    SN_TRY(sn_draft_expect_inputs(draft, 2, 4));
    SN_TRY(sn_node_check(draft->node)); /* as a Conv, so that it has no epilogue */
    const factors given = integer_factors(draft->node);
    draft->results[0] =
        suit_byte_layer(given, false)
            ? sn_draft_with_rest(draft, byte_layer(draft, &sn_quantized_conv_op, given))
            : integer_convolution(draft, given, NULL);
    return sn_draft_discard(draft, 1);
}

snug_status sn_spell_byte_layer(sn_node *layer, sn_value **sums) {
    sn_onnx_draft draft = {.node = layer};
    factors given = {layer->inputs[0], sn_node_input(layer, SN_INPUT_ZERO_INPUT), layer->inputs[1],
                     sn_node_input(layer, SN_WEIGHT_ZEROS_INPUT)};
    if (sn_node_is(layer, "QuantizedConv")) {
        *sums = integer_convolution(&draft, given, NULL);
    } else {
        given.right = given.right->producer->inputs[0];
        *sums = integer_product(&draft, given);
    }
    return draft.status;
}

/* QLinearConv and QLinearMatMul. */

enum {
    LEFT,
    LEFT_SCALE,
    LEFT_ZERO,
    RIGHT,
    RIGHT_SCALE,
    RIGHT_ZERO,
    SCALE,
    ZERO,
    BIAS
};

static factors qlinear_factors(const sn_node *node) {
    sn_value *const *inputs = node->inputs;
    return (factors){inputs[LEFT], inputs[LEFT_ZERO], inputs[RIGHT], inputs[RIGHT_ZERO]};
}

static sn_value *scale_of(sn_onnx_draft *draft, int input, sn_value *sums, int64_t axis) {
    sn_value *shaped = along_axis(draft, draft->node->inputs[input], sums, axis);
    return sn_draft_cast(draft, shaped, SNUG_FLOAT32);
}

/* Each product is exact in float32, and so is a sum of up to 258. A longer one may be off in its
 * last bits, which is far less than a step of the result. */
static sn_value *real_product(sn_onnx_draft *draft, factors given) {
    sn_value *left = centred(draft, given.left, given.left_zero, -2, SNUG_FLOAT32);
    sn_value *right = centred(draft, given.right, given.right_zero, -1, SNUG_FLOAT32);
    return in_fp32(SN_APPLY(draft, "MatMul", left, right));
}

/* The axes are those of `sums` along which each factor's scale may vary. */
static snug_status requantize(sn_onnx_draft *draft, sn_value *sums, int64_t left_axis,
                              int64_t right_axis) {
    sn_value *left = scale_of(draft, LEFT_SCALE, sums, left_axis);
    sn_value *both = SN_APPLY(draft, "Mul", left, scale_of(draft, RIGHT_SCALE, sums, right_axis));
    sn_value *factor = SN_APPLY(draft, "Div", both, scale_of(draft, SCALE, sums, left_axis));
    sn_value *reals = in_fp32(sn_draft_cast(draft, sums, SNUG_FLOAT32));
    sn_value *steps = in_fp32(SN_APPLY(draft, "Mul", reals, factor));
    sn_value *zero = along_axis(draft, draft->node->inputs[ZERO], sums, left_axis);
    draft->results[0] = SN_APPLY(draft, "QuantizeLinear", steps, sn_draft_float(draft, 1), zero);
    return sn_draft_discard(draft, 1);
}

/* The scale and the zero point are the node's inputs from `first` on. */
static sn_value *coded(sn_onnx_draft *draft, const char *op_name, sn_value *data, int first,
                       int64_t axis) {
    return SN_APPLY(draft, op_name, data, scale_of(draft, first, data, axis),
                    along_axis(draft, draft->node->inputs[first + 1], data, axis));
}

static sn_value *real_factor(sn_onnx_draft *draft, int input, int64_t axis) {
    return coded(draft, "DequantizeLinear", draft->node->inputs[input], input + 1, axis);
}

snug_status sn_lower_qlinear_matmul(sn_onnx_draft *draft) {
    SN_TRY(sn_draft_expect_inputs(draft, BIAS, BIAS));
    if (!are_byte_weights(draft->node->inputs[RIGHT], true)) {
        return requantize(draft, real_product(draft, qlinear_factors(draft->node)), -2, -1);
    }
    sn_value *left = real_factor(draft, LEFT, -2);
    sn_value *product = SN_APPLY(draft, "MatMul", left, real_factor(draft, RIGHT, -1));
    return SN_FINISH(draft, coded(draft, "QuantizeLinear", product, SCALE, -2));
}

static sn_value *real_bias(sn_onnx_draft *draft, sn_value *bias) {
    sn_value *left = scale_of(draft, LEFT_SCALE, bias, 0);
    sn_value *scale = SN_APPLY(draft, "Mul", left, scale_of(draft, RIGHT_SCALE, bias, 0));
    return SN_APPLY(draft, "Mul", sn_draft_cast(draft, bias, SNUG_FLOAT32), scale);
}

snug_status sn_lower_qlinear_conv(sn_onnx_draft *draft) {
    SN_TRY(sn_draft_expect_inputs(draft, BIAS, BIAS + 1));
    sn_value *bias = sn_node_input(draft->node, BIAS);
    if (!are_byte_weights(draft->node->inputs[RIGHT], false)) {
        return requantize(draft, integer_convolution(draft, qlinear_factors(draft->node), bias), 1,
                          1);
    }
    sn_value *input = real_factor(draft, LEFT, 1);
    sn_value *weights = real_factor(draft, RIGHT, 0);
    bias = bias != NULL ? real_bias(draft, bias) : NULL;
    sn_value *real = sn_draft_with_rest(draft, SN_APPLY(draft, "Conv", input, weights, bias));
    return SN_FINISH(draft, coded(draft, "QuantizeLinear", real, SCALE, 1));
}
