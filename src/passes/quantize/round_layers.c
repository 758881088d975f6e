/* Quantises the weights of a float layer. */
#include "passes/quantize/round_layers.h"

static float element(const sn_tensor *weights, int64_t at) {
    return weights->dtype == SNUG_FLOAT32 ? ((const float *)weights->data)[at]
                                          : (float)sn_load_real(weights, at);
}

static void set_element(const sn_tensor *weights, int64_t at, float number) {
    if (weights->dtype == SNUG_FLOAT32) {
        ((float *)weights->data)[at] = number;
    } else {
        sn_store_real(weights, at, number);
    }
}

/* Rounds to nearest, ties to even, below 2^22, and is far quicker than a call of rintf. */
static int8_t nearest_step(float steps) {
    const float rounder = 0x1.8p23f;
    return (int8_t)(sn_bits_from_float(steps + rounder) & UINT8_MAX);
}

/* Gives the column's scale. */
static float encode_column(const sn_tensor *weights, int64_t first, int64_t depth, bool is_fp8,
                           uint8_t *codes) {
    float largest = 0;
    for (int64_t at = first; at < first + depth; at++) {
        float size = fabsf(element(weights, at));
        largest = size > largest || isnan(size) ? size : largest;
    }
    float scale = largest / (is_fp8 ? SN_LARGEST_FP8 : INT8_MAX);
    scale = scale < SN_SMALLEST_SCALE ? (float)SN_SMALLEST_SCALE : scale;
    for (int64_t at = first; at < first + depth; at++) {
        float steps = element(weights, at) / scale;
        codes[at] = is_fp8 ? sn_fp8_from_float(steps) : (uint8_t)nearest_step(steps);
    }
    return scale;
}

static snug_status encode_weights(const sn_node *layer, bool is_fp8, sn_coded_weights *coded) {
    const sn_value *given = layer->inputs[1];
    sn_type type = given->type;
    type.dtype = is_fp8 ? SNUG_UINT8 : SNUG_INT8;
    *coded = (sn_coded_weights){0};
    SN_TRY(sn_graph_copy_constant(layer->graph, given->name, &type, NULL, &coded->codes));
    SN_TRY(sn_column_floats(layer->graph, NULL, 1, type.dims[0], &coded->scales));
    const sn_tensor weights = sn_constant_tensor(given);
    int64_t depth = sn_type_count(&type) / type.dims[0];
    for (int64_t column = 0; column < type.dims[0]; column++) {
        ((float *)coded->scales->data->data)[column] =
            encode_column(&weights, column * depth, depth, is_fp8, coded->codes->data->data);
    }
    return SNUG_OK;
}

snug_status sn_quantize_layer(sn_node *layer, sn_coding coding) {
    sn_coded_weights coded;
    SN_TRY(encode_weights(layer, coding.format == SN_FORMAT_FP8, &coded));
    return sn_replace_with_byte_layer(layer, layer->inputs[0]->producer->inputs[0], coding, &coded);
}

snug_status sn_round_weights(sn_node *layer, bool is_fp8) {
    sn_coded_weights coded;
    SN_TRY(encode_weights(layer, is_fp8, &coded));
    const sn_type *type = &layer->inputs[1]->type;
    sn_value *rounded = NULL;
    SN_TRY(sn_graph_copy_constant(layer->graph, coded.codes->name, type, NULL, &rounded));
    const sn_tensor to = sn_constant_tensor(rounded);
    const uint8_t *codes = coded.codes->data->data;
    int64_t depth = sn_type_count(type) / type->dims[0];
    float steps[UINT8_MAX + 1];
    for (int code = 0; code <= UINT8_MAX; code++) {
        steps[code] =
            sn_decode((sn_coding){is_fp8 ? SN_FORMAT_FP8 : SN_FORMAT_INT8, 1, 0}, (uint8_t)code);
    }
    for (int64_t column = 0; column < type->dims[0]; column++) {
        float scale = ((const float *)coded.scales->data->data)[column];
        for (int64_t at = column * depth; at < (column + 1) * depth; at++) {
            set_element(&to, at, steps[codes[at]] * scale);
        }
    }
    return sn_node_set_input(layer, 1, rounded);
}
