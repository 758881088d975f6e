/* The operators of quantised models. Import spells the rest with these. */
#include "ops/quantize/layer.h"
#include "ops/registry.h"

extern const sn_op sn_along_axis_op;
extern const sn_op sn_bit_cast_op;
extern const sn_op sn_dequantize_op;
extern const sn_op sn_pack_op;
extern const sn_op sn_quantize_op;
extern const sn_op sn_unpack_op;

const sn_op *const sn_quantize_ops[] = {
    &sn_along_axis_op,     &sn_bit_cast_op,         &sn_decode_fp8_op, &sn_dequantize_op,
    &sn_encode_fp8_op,     &sn_layer_norm_fp8_op,   &sn_pack_op,       &sn_quantize_op,
    &sn_quantized_conv_op, &sn_quantized_linear_op, &sn_unpack_op,     NULL,
};
