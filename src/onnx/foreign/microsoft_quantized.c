/* ONNX Runtime's quantised operators. Each dequantises, computes in float32, and quantises again.
 * Weights of 2 to 8 bits are expanded here, once. */
#include <inttypes.h>

#include "onnx/foreign/foreign.h"
#include "onnx/scope.h"
#include "ops/element.h"

/* A quantised input is three in a row: its integers, its scale, and its optional zero point. */
static sn_value *dequantized(sn_onnx_draft *draft, int first) {
    return SN_APPLY(draft, "DequantizeLinear", sn_node_input(draft->node, first),
                    sn_node_input(draft->node, first + 1), sn_node_input(draft->node, first + 2));
}

/* The scale is the input `at`, and the zero point follows it. Without one, the result has the type
 * of `like`. */
static snug_status finish_quantized(sn_onnx_draft *draft, sn_value *real, int at, sn_value *like) {
    sn_value *zero = sn_node_input(draft->node, at + 1);
    zero = zero != NULL ? zero : sn_draft_real_like(draft, 0, like);
    return SN_FINISH(draft,
                     SN_APPLY(draft, "QuantizeLinear", real, sn_node_input(draft->node, at), zero));
}

/* The attributes are those of the ONNX operator. */
static snug_status lower_unary(sn_onnx_draft *draft, const char *op_name) {
    bool channels_last = sn_draft_take_int(draft, "channels_last", 0) != 0;
    sn_value *x = dequantized(draft, 0);
    x = channels_last ? SN_TRANSPOSE(draft, x, 0, 3, 1, 2) : x;
    x = sn_draft_with_rest(draft, SN_APPLY(draft, op_name, x));
    x = channels_last ? SN_TRANSPOSE(draft, x, 0, 2, 3, 1) : x;
    return finish_quantized(draft, x, 3, draft->node->inputs[0]);
}

static snug_status lower_sigmoid(sn_onnx_draft *draft) {
    return lower_unary(draft, "Sigmoid");
}

static snug_status lower_leaky_relu(sn_onnx_draft *draft) {
    return lower_unary(draft, "LeakyRelu");
}

static snug_status lower_average_pool(sn_onnx_draft *draft) {
    SN_TRY(sn_node_set_int(draft->node, "may_overhang", 1));
    return lower_unary(draft, "AveragePool");
}

static snug_status lower_global_average_pool(sn_onnx_draft *draft) {
    return lower_unary(draft, "GlobalAveragePool");
}

static snug_status lower_softmax(sn_onnx_draft *draft) {
    bool flattens = sn_draft_take_int(draft, "opset", 13) < 13;
    SN_TRY(sn_node_set_int(draft->node, "flatten_from_axis", flattens));
    return lower_unary(draft, "Softmax");
}

static snug_status lower_binary(sn_onnx_draft *draft, const char *op_name) {
    sn_value *result = SN_APPLY(draft, op_name, dequantized(draft, 0), dequantized(draft, 3));
    return finish_quantized(draft, result, 6, draft->node->inputs[0]);
}

static snug_status lower_add(sn_onnx_draft *draft) {
    return lower_binary(draft, "Add");
}

static snug_status lower_mul(sn_onnx_draft *draft) {
    return lower_binary(draft, "Mul");
}

static snug_status lower_concat(sn_onnx_draft *draft) {
    sn_value *first = dequantized(draft, 2);
    sn_value *joined = sn_draft_with_rest(draft, SN_APPLY(draft, "Concat", first));
    for (int at = 5; at < draft->node->input_count && draft->status == SNUG_OK; at += 3) {
        sn_value *part = dequantized(draft, at);
        SN_TRY(draft->status);
        sn_node_move_before(joined->producer, draft->node);
        SN_TRY(sn_node_set_input(joined->producer, at / 3, part));
    }
    return finish_quantized(draft, joined, 0, draft->node->inputs[2]);
}

static snug_status lower_quantize(sn_onnx_draft *draft) {
    return sn_lower_quantization_as(draft, "QuantizeLinear");
}

static snug_status lower_dequantize(sn_onnx_draft *draft) {
    return sn_lower_quantization_as(draft, "DequantizeLinear");
}

/* Products of integers. */

static sn_value *transposed_if(sn_onnx_draft *draft, sn_value *matrix, const char *flag) {
    return sn_draft_take_int(draft, flag, 0) != 0 ? SN_TRANSPOSE(draft, matrix, 1, 0) : matrix;
}

static sn_value *times_scales(sn_onnx_draft *draft, sn_value *sums, sn_value *left,
                              sn_value *right) {
    sn_value *scale = SN_APPLY(draft, "Mul", left, right);
    return SN_APPLY(draft, "Mul", SN_APPLY(draft, "CastLike", sums, scale), scale);
}

/* The sums are taken in float32, for the fast kernels: the result is rounded to 8 bits anyway. */
static snug_status lower_gemm(sn_onnx_draft *draft) {
    enum {
        LEFT,
        LEFT_SCALE,
        LEFT_ZERO,
        RIGHT,
        RIGHT_SCALE,
        RIGHT_ZERO,
        BIAS,
        SCALE
    };
    sn_value *const *inputs = draft->node->inputs;
    sn_value *left =
        SN_APPLY(draft, "DequantizeLinear", transposed_if(draft, inputs[LEFT], "transA"),
                 inputs[LEFT_SCALE], inputs[LEFT_ZERO]);
    sn_value *right =
        SN_APPLY(draft, "DequantizeLinear", transposed_if(draft, inputs[RIGHT], "transB"),
                 inputs[RIGHT_SCALE], inputs[RIGHT_ZERO]);
    sn_value *result = SN_APPLY(draft, "MatMul", left, right);
    if (sn_node_input(draft->node, BIAS) != NULL) {
        result =
            SN_APPLY(draft, "Add", result,
                     times_scales(draft, inputs[BIAS], inputs[LEFT_SCALE], inputs[RIGHT_SCALE]));
    }
    result = sn_draft_scaled(draft, result, sn_draft_take_float(draft, "alpha", 1));
    return sn_node_input(draft->node, SCALE) != NULL
               ? finish_quantized(draft, result, SCALE, inputs[LEFT])
               : SN_FINISH(draft, result);
}

static snug_status lower_integer_to_float(sn_onnx_draft *draft) {
    const sn_node *node = draft->node;
    sn_value *sums = sn_draft_integer_matmul(draft, node->inputs[0], sn_node_input(node, 4),
                                             node->inputs[1], sn_node_input(node, 5));
    sn_value *result = times_scales(draft, sums, node->inputs[2], node->inputs[3]);
    return SN_FINISH(draft, sn_draft_plus(draft, result, sn_node_input(node, 6)));
}

static snug_status lower_dynamic_matmul(sn_onnx_draft *draft) {
    const sn_node *node = draft->node;
    const sn_quantized left = sn_draft_dynamic_quantize(draft, node->inputs[0]);
    SN_TRY(draft->status);
    sn_value *sums = sn_draft_integer_matmul(draft, left.integers, left.zero_point, node->inputs[1],
                                             sn_node_input(node, 3));
    sn_value *result = times_scales(draft, sums, left.scale, node->inputs[2]);
    return SN_FINISH(draft, sn_draft_plus(draft, result, sn_node_input(node, 4)));
}

/* Weights of few bits. */

static int64_t divide_up(int64_t count, int64_t size) {
    return sn_dim_ceil_div(NULL, count, size);
}

typedef struct coded_weights {
    int64_t depth;
    int64_t columns;
    int64_t block;
    const uint8_t *codes;
    sn_tensor scales;
    sn_value *expanded; /* [columns, depth] in float32 */
} coded_weights;

static snug_status take_packed_sizes(sn_onnx_draft *draft, coded_weights *weights) {
    weights->depth = sn_draft_take_int(draft, "K", 0);
    weights->columns = sn_draft_take_int(draft, "N", 0);
    weights->block = sn_draft_take_int(draft, "block_size", 0);
    SN_TRY(draft->status);
    if (SN_MIN(weights->depth, weights->columns) < 1 || weights->block < 8 ||
        weights->block % 8 != 0 ||
        SN_MAX(SN_MAX(weights->depth, weights->columns), weights->block) > INT32_MAX) {
        return sn_fail(SNUG_INVALID_MODEL,
                       "K and N must be positive, and block_size a multiple of 8");
    }
    return SNUG_OK;
}

static snug_status read_constant(const sn_onnx_draft *draft, int input, bool is_bytes,
                                 int64_t count, sn_tensor *tensor) {
    const sn_value *value = draft->node->inputs[input];
    if (!value->is_constant) {
        return sn_fail(SNUG_UNSUPPORTED, "input %d must be a constant", input);
    }
    bool fits = is_bytes ? value->type.dtype == SNUG_UINT8 : sn_dtype_is_real(value->type.dtype);
    if (!fits || sn_type_count(&value->type) != count) {
        return sn_fail(SNUG_INVALID_MODEL, "input %d is %s %s, but must hold %" PRId64 " %s", input,
                       snug_dtype_name(value->type.dtype), SN_SHAPE_OF(&value->type), count,
                       is_bytes ? "bytes" : "reals");
    }
    *tensor = (sn_tensor){.data = value->data->data, .dtype = value->type.dtype};
    return SNUG_OK;
}

static snug_status read_packed(sn_onnx_draft *draft, int64_t bytes, int64_t blocks,
                               coded_weights *weights) {
    sn_tensor codes;
    SN_TRY(read_constant(draft, 1, true, bytes, &codes));
    SN_TRY(read_constant(draft, 2, false, blocks, &weights->scales));
    weights->codes = codes.data;
    const sn_type type = {SNUG_FLOAT32, 2, {weights->columns, weights->depth}};
    /* Nodes that share their codes each expand them, which a small file must not multiply. */
    SN_TRY(sn_importer_charge(draft->importer, (size_t)bytes / 8));
    return sn_graph_copy_constant(draft->node->graph, draft->node->inputs[1]->name, &type, NULL,
                                  &weights->expanded);
}

static snug_status finish_packed(sn_onnx_draft *draft, const coded_weights *weights,
                                 sn_value *bias) {
    sn_value *x = draft->node->inputs[0];
    sn_value *linear = SN_APPLY(draft, "Linear", x, weights->expanded);
    return SN_FINISH(draft, sn_draft_plus(draft, linear, bias));
}

/* The low bits of a byte come first. */
static int code_at(const uint8_t *bytes, int64_t index, int64_t bits) {
    return bytes[index * bits / 8] >> (index * bits % 8) & ((1 << bits) - 1);
}

static snug_status lower_matmul_bits(sn_onnx_draft *draft) {
    enum {
        ZERO_POINTS = 3,
        GROUPS,
        BIAS
    };
    coded_weights weights;
    SN_TRY(take_packed_sizes(draft, &weights));
    int64_t bits = sn_draft_take_int(draft, "bits", 4);
    sn_node_remove_attribute(draft->node, "accuracy_level");
    if ((bits != 2 && bits != 4 && bits != 8) || sn_node_input(draft->node, GROUPS) != NULL ||
        sn_draft_take_int(draft, "weight_prepacked", 0) != 0) {
        return sn_fail(SNUG_UNSUPPORTED,
                       "only 2, 4 and 8 bits are supported, without g_idx or weight_prepacked");
    }
    int64_t blocks = divide_up(weights.depth, weights.block);
    int64_t row_bytes = blocks * weights.block / 8 * bits;
    int64_t zero_bytes = divide_up(blocks * bits, 8);
    const sn_value *given = sn_node_input(draft->node, ZERO_POINTS);
    bool packs_zeros = given != NULL && given->type.dtype == SNUG_UINT8;
    sn_tensor zeros = {0};
    if (given != NULL) {
        SN_TRY(read_constant(draft, ZERO_POINTS, packs_zeros,
                             weights.columns * (packs_zeros ? zero_bytes : blocks), &zeros));
    }
    SN_TRY(read_packed(draft, weights.columns * row_bytes, weights.columns * blocks, &weights));
    float *next = weights.expanded->data->data;
    for (int64_t at = 0; at < weights.columns * blocks; at++) {
        int64_t column = at / blocks;
        int64_t first = at % blocks * weights.block;
        double zero = packs_zeros     ? code_at((const uint8_t *)zeros.data + column * zero_bytes,
                                                at % blocks, bits)
                      : given != NULL ? sn_load_real(&zeros, at)
                                      : 1 << (bits - 1);
        double scale = sn_load_real(&weights.scales, at);
        for (int64_t k = first; k < SN_MIN(first + weights.block, weights.depth); k++) {
            *next++ =
                (float)((code_at(weights.codes + column * row_bytes, k, bits) - zero) * scale);
        }
    }
    return finish_packed(draft, &weights, sn_node_input(draft->node, BIAS));
}

/* The high half of a byte comes first. Blocks run on from one column to the next. */
static snug_status lower_matmul_bnb4(sn_onnx_draft *draft) {
    static const float fp4[] = {0, 1.0f / 192, 2.0f / 3, 1, 1.0f / 3, 0.5f, 1.0f / 6, 0.25f};
    static const float nf4[] = {-1,           -0.6961928f,  -0.52507305f, -0.3949175f,
                                -0.28444138f, -0.18477343f, -0.09105004f, 0,
                                0.0795803f,   0.1609302f,   0.2461123f,   0.33791524f,
                                0.44070983f,  0.562617f,    0.72295684f,  1};
    coded_weights weights;
    SN_TRY(take_packed_sizes(draft, &weights));
    bool is_normal = sn_draft_take_int(draft, "quant_type", 0) == 1;
    sn_node_remove_attribute(draft->node, "training_mode");
    if (sn_draft_take_int(draft, "transB", 1) == 0) {
        return sn_fail(SNUG_UNSUPPORTED, "transB must be 1");
    }
    int64_t count = weights.columns * weights.depth;
    SN_TRY(read_packed(draft, divide_up(count, 2), divide_up(count, weights.block), &weights));
    float *expanded = weights.expanded->data->data;
    for (int64_t i = 0; i < count; i++) {
        int code = code_at(weights.codes, i ^ 1, 4);
        float level = is_normal ? nf4[code] : code < 8 ? fp4[code] : -fp4[code - 8];
        expanded[i] = level * (float)sn_load_real(&weights.scales, i / weights.block);
    }
    return finish_packed(draft, &weights, NULL);
}

const sn_foreign_op sn_microsoft_quantized_ops[] = {
    {"DequantizeLinear", lower_dequantize, 2, 3},
    {"DynamicQuantizeMatMul", lower_dynamic_matmul, 3, 5},
    {"MatMulBnb4", lower_matmul_bnb4, 3, 3},
    {"MatMulIntegerToFloat", lower_integer_to_float, 4, 7},
    {"MatMulNBits", lower_matmul_bits, 3, 6},
    {"QGemm", lower_gemm, 6, 9},
    {"QLinearAdd", lower_add, 2, 8},
    {"QLinearAveragePool", lower_average_pool, 2, 5},
    {"QLinearConcat", lower_concat, 5, SN_VARIADIC},
    {"QLinearGlobalAveragePool", lower_global_average_pool, 2, 5},
    {"QLinearLeakyRelu", lower_leaky_relu, 2, 5},
    {"QLinearMul", lower_mul, 2, 8},
    {"QLinearSigmoid", lower_sigmoid, 2, 5},
    {"QLinearSoftmax", lower_softmax, 2, 5},
    {"QuantizeLinear", lower_quantize, 2, 3},
    {0},
};
