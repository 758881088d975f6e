/* The weights of a layer on bytes, for the back ends that pack them. */
#include "ops/quantize/layer.h"

bool sn_has_constant_byte_weights(const sn_node *node) {
    if (!sn_is_quantized_layer(node)) {
        return false;
    }
    const sn_value *weights = node->inputs[1];
    const sn_value *zeros = sn_node_input(node, SN_WEIGHT_ZEROS_INPUT);
    const sn_value *scale = sn_node_input(node, SN_INPUT_SCALE_INPUT);
    int64_t groups = sn_node_int(node, "group", 1);
    /* No shape rule has run yet if the input's rank is unknown. */
    return weights->is_constant && groups > 0 && weights->type.dims[0] % groups == 0 &&
           (scale == NULL || scale->type.dtype == SNUG_FLOAT32) &&
           (zeros == NULL || sn_type_count(&zeros->type) == 1 ||
            sn_type_count(&zeros->type) == weights->type.dims[0]);
}

sn_weight_column sn_weight_column_of(const sn_node *node, int64_t column) {
    const sn_value *weights = node->inputs[1];
    const sn_value *zeros = sn_node_input(node, SN_WEIGHT_ZEROS_INPUT);
    int64_t depth = (int64_t)weights->data->size / weights->type.dims[0];
    bool is_unsigned = weights->type.dtype == SNUG_UINT8 && sn_node_int(node, "fp8", 0) == 0;
    uint8_t flip = is_unsigned ? 0x80 : 0;
    const uint8_t *points = zeros != NULL ? zeros->data->data : NULL;
    uint8_t zero = points != NULL ? points[zeros->data->size > 1 ? column : 0] : 0;
    return (sn_weight_column){(const uint8_t *)weights->data->data + column * depth, depth, flip,
                              (int8_t)(zero ^ flip)};
}

int32_t sn_centred_column_sum(sn_weight_column column) {
    uint32_t sum = 0;
    for (int64_t k = 0; k < column.depth; k++) {
        sum += (uint32_t)((int8_t)(column.bytes[k] ^ column.flip) - column.zero);
    }
    return (int32_t)sum;
}

int32_t sn_column_zero_point(sn_weight_column column) {
    return column.zero;
}
