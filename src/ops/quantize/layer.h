/* QuantizedConv and QuantizedLinear: Conv and Linear on bytes, with the whole epilogue.
 *
 *     sum    = the sum of (input - input zero) * (weights - weight zeros[column]), in 32 bits
 *     real   = inner(sum * input scale * scales[column] + bias[column]) + residual
 *     output = activation(real)
 *
 * With the attribute `late`, the residual is added after the activation instead.
 *
 * Inputs 0 to 3 and the window are those of the float layers; the input and the weights are int8 or
 * uint8. With the attribute `fp8` they hold FP8, have no zero points, and are summed in float32.
 *
 * The residual and the output are reals, or bytes that have a coding. `inner` rounds to a coding
 * and back, where the file has a pair of Q and DQ between the layer and what was fused into it.
 * With no epilogue at all, the output may be the int32 sums. */
#pragma once

#include "ir/op.h"
#include "ops/conv/epilogue.h"
#include "ops/quantize/layer_elements.h"

/* Each may be omitted. All but the last two are constants. */
enum {
    SN_SCALES_INPUT = SN_RESIDUAL_INPUT + 1, /* float32 [columns] */
    SN_WEIGHT_ZEROS_INPUT,                   /* of the weights' dtype: one, or [columns] */
    SN_INPUT_ZERO_INPUT,                     /* of the input's dtype: one */
    SN_INPUT_SCALE_INPUT,                    /* float32: one, where each request has its own */
    SN_QUANTIZED_INPUTS,
};

extern const sn_op sn_quantized_conv_op;
extern const sn_op sn_quantized_linear_op;

/* The casts to and from FP8 in bytes. Their attribute `scale` is that of the coding. */
extern const sn_op sn_encode_fp8_op;
extern const sn_op sn_decode_fp8_op;

/* LayerNormFp8 is a LayerNormalization of the last axis, with the same inputs, and then EncodeFp8.
 * Its rows are whole runs. */
extern const sn_op sn_layer_norm_fp8_op;

/* False for NULL. */
static inline bool sn_is_quantized_layer(const sn_node *node) {
    return sn_node_is(node, "QuantizedConv") || sn_node_is(node, "QuantizedLinear");
}

sn_quantized_epilogue sn_node_quantized_epilogue(const sn_node *node);

/* `name` is "inner", "residual" or "output". A coding without a format removes the attribute. */
SNUG_MUST_CHECK snug_status sn_node_set_coding(sn_node *node, const char *name, sn_coding coding);

/* True for a layer on bytes whose weights a kernel can pack. The rest here are for such a layer. */
bool sn_has_constant_byte_weights(const sn_node *node);

/* One column of the weights, as int8 or FP8: weight i is (int8_t)(bytes[i] ^ flip) - zero. */
typedef struct sn_weight_column {
    const uint8_t *bytes;
    int64_t depth;
    uint8_t flip;
    int32_t zero;
} sn_weight_column;

sn_weight_column sn_weight_column_of(const sn_node *node, int64_t column);
int32_t sn_centred_column_sum(sn_weight_column column);
int32_t sn_column_zero_point(sn_weight_column column);

static inline snug_dtype sn_format_dtype(sn_code_format format) {
    return format == SN_FORMAT_INT8 ? SNUG_INT8 : SNUG_UINT8;
}

static inline bool sn_dtype_is_byte(snug_dtype dtype) {
    return dtype == SNUG_INT8 || dtype == SNUG_UINT8;
}
