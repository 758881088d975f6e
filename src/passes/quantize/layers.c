/* Finds the layers of a quantised file: a Conv or a MatMul of two dequantised tensors. */
#include "passes/quantize/layers.h"

#include "onnx/compose.h"
#include "ops/evaluate.h"
#include "ops/quantize/small_types.h"
#include "passes/fuse/match.h"
#include "passes/quantize/quantize.h"

static snug_status spell_layer(sn_node *node, void *user) {
    (void)user;
    if (!sn_is_quantized_layer(node)) {
        return SNUG_OK;
    }
    sn_value *sums = NULL;
    SN_TRY(sn_spell_byte_layer(node, &sums));
    sums->name = node->outputs[0]->name;
    return sn_value_forward(node->outputs[0], sums);
}

snug_status sn_spell_byte_layers(sn_model *model, const sn_pass_options *options) {
    return options->has_int8 ? SNUG_OK : sn_visit_nodes(model, spell_layer, NULL);
}

/* The DequantizeLinear of a layer's weights, or NULL. A Gemm's may be transposed on the way. */
static sn_node *weights_dequantizer(const sn_node *layer) {
    bool is_product = sn_node_is(layer, "MatMul");
    if ((!is_product && !sn_node_is(layer, "Conv")) || layer->fp32_required) {
        return NULL;
    }
    const sn_node *transpose = is_product ? sn_made_by(layer->inputs[1], "Transpose") : NULL;
    return sn_made_by(transpose != NULL ? transpose->inputs[0] : layer->inputs[1],
                      "DequantizeLinear");
}

static snug_status hold_weights(sn_node *node, void *user) {
    const sn_pass_options *options = user;
    sn_node *dequantizer = weights_dequantizer(node);
    if (dequantizer != NULL) {
        const sn_small_type *small = sn_node_small_type(dequantizer);
        dequantizer->held = small == NULL || small->holder != SNUG_FLOAT32
                                ? options->has_int8
                                : options->has_fp8 && small->number == SN_FLOAT8_E4M3;
    }
    return SNUG_OK;
}

snug_status sn_hold_coded_weights(sn_model *model, const sn_pass_options *options) {
    return sn_visit_nodes(model, hold_weights, (void *)options);
}

bool sn_suits_bytes(const sn_node *layer, const sn_type *weights) {
    const sn_value *bias = sn_node_input(layer, SN_BIAS_INPUT);
    bool has_rank = sn_node_is(layer, "Conv") ? weights->rank <= 4 : weights->rank == 2;
    return has_rank && sn_fusable(layer->outputs[0]) && !layer->fp32_required &&
           (bias == NULL || bias->is_constant) && sn_type_count(weights) > 0 &&
           sn_type_count(weights) / weights->dims[0] <= SN_LONGEST_BYTE_SUM;
}

snug_status sn_column_floats(sn_graph *graph, const sn_value *constant, float fallback,
                             int64_t columns, sn_value **vector) {
    SN_TRY(sn_graph_copy_constant(graph, constant != NULL ? constant->name : "columns",
                                  &(sn_type){SNUG_FLOAT32, 1, {columns}}, NULL, vector));
    const sn_tensor given = constant != NULL ? sn_constant_tensor(constant) : (sn_tensor){0};
    int64_t step = sn_tensor_count(&given) > 1;
    float *floats = (*vector)->data->data;
    for (int64_t column = 0; column < columns; column++) {
        floats[column] = constant != NULL ? (float)sn_load_real(&given, column * step) : fallback;
    }
    return SNUG_OK;
}

/* Leaves *vector NULL if the zero points are all zero. */
static snug_status flatten_zeros(const sn_value *zeros, sn_value **vector) {
    const uint8_t *bytes = zeros != NULL ? zeros->data->data : NULL;
    for (size_t i = 0; zeros != NULL && i < zeros->data->size; i++) {
        if (bytes[i] != 0) {
            const sn_type type = {zeros->type.dtype, 1, {sn_type_count(&zeros->type)}};
            return sn_graph_add_constant(zeros->graph, zeros->name, &type, zeros->data, vector);
        }
    }
    return SNUG_OK;
}

static snug_status make_parameters(const sn_node *layer, sn_coding coding,
                                   const sn_coded_weights *weights, sn_value **inputs) {
    sn_graph *graph = layer->graph;
    int64_t columns = weights->codes->type.dims[0];
    const sn_value *bias = sn_node_input(layer, SN_BIAS_INPUT);
    SN_TRY(bias != NULL ? sn_column_floats(graph, bias, 0, columns, &inputs[SN_BIAS_INPUT])
                        : SNUG_OK);
    SN_TRY(sn_column_floats(graph, weights->scales, 1, columns, &inputs[SN_SCALES_INPUT]));
    float *scales = inputs[SN_SCALES_INPUT]->data->data;
    for (int64_t column = 0; column < columns; column++) {
        scales[column] *= coding.scale;
    }
    SN_TRY(flatten_zeros(weights->zeros, &inputs[SN_WEIGHT_ZEROS_INPUT]));
    return coding.zero != 0 ? sn_make_zero_point(graph, coding, &inputs[SN_INPUT_ZERO_INPUT])
                            : SNUG_OK;
}

snug_status sn_replace_with_byte_layer(sn_node *layer, sn_value *input, sn_coding coding,
                                       const sn_coded_weights *weights) {
    sn_value *inputs[SN_QUANTIZED_INPUTS] = {input, weights->codes};
    SN_TRY(make_parameters(layer, coding, weights, inputs));
    sn_node *node = NULL;
    SN_TRY(sn_insert_node(layer, sn_node_is(layer, "Conv") ? "QuantizedConv" : "QuantizedLinear",
                          inputs, SN_QUANTIZED_INPUTS, &node));
    for (const sn_attribute *at = layer->attributes; at != NULL; at = at->next) {
        SN_TRY(sn_node_set_attribute(node, at->name, at->kind, at->data, at->count));
    }
    SN_TRY(sn_node_set_int(node, "result_dtype", layer->outputs[0]->type.dtype));
    SN_TRY(coding.format == SN_FORMAT_FP8 ? sn_node_set_int(node, "fp8", 1) : SNUG_OK);
    return sn_node_supersede(node, layer->outputs[0]);
}

/* ---- A file's own layers ---- */

/* The weights as the file has them, seen with the columns first. */
typedef struct file_weights {
    sn_coded_weights coded;
    sn_tensor view;
    bool is_fp8;
} file_weights;

static bool swaps_axes(const sn_node *transpose) {
    int64_t order[SN_MAX_RANK] = {0};
    sn_transpose_order(transpose, order);
    return order[0] == 1;
}

static bool read_weights(const sn_node *layer, file_weights *weights) {
    const sn_node *dequantizer = weights_dequantizer(layer);
    if (dequantizer == NULL || !dequantizer->held || !dequantizer->inputs[0]->is_constant ||
        dequantizer->inputs[0]->type.rank < 2) {
        return false;
    }
    sn_value *codes = dequantizer->inputs[0];
    const sn_node *transpose = sn_made_by(layer->inputs[1], "Transpose");
    int column_axis = sn_node_is(layer, "MatMul") && (transpose == NULL || !swaps_axes(transpose));
    const sn_tensor stored = sn_constant_tensor(codes);
    *weights = (file_weights){
        .coded = {codes, dequantizer->inputs[1], sn_node_input(dequantizer, 2)},
        .view = stored,
        .is_fp8 = sn_node_small_type(dequantizer) == sn_small_type_find(SN_FLOAT8_E4M3),
    };
    for (int axis = 0; axis < 2; axis++) {
        weights->view.dims[axis] = stored.dims[axis ^ column_axis];
        weights->view.strides[axis] = stored.strides[axis ^ column_axis];
    }
    const sn_type type = sn_tensor_type(&weights->view);
    const sn_value *zeros = weights->coded.zeros;
    return (weights->is_fp8 || sn_dtype_is_byte(type.dtype)) && sn_suits_bytes(layer, &type) &&
           sn_varies_only_along(weights->coded.scales, &codes->type, 1u << column_axis) &&
           (zeros == NULL || sn_varies_only_along(zeros, &codes->type, 1u << column_axis));
}

static snug_status store_as_bytes(file_weights *weights) {
    const sn_tensor *view = &weights->view;
    if (!weights->is_fp8 && sn_tensor_has_layout(view, SN_LAYOUT_ROW_MAJOR) &&
        view->dims[0] == weights->coded.codes->type.dims[0]) {
        return SNUG_OK;
    }
    sn_value **codes = &weights->coded.codes;
    sn_type type = sn_tensor_type(view);
    type.dtype = weights->is_fp8 ? SNUG_UINT8 : type.dtype;
    SN_TRY(sn_graph_copy_constant((*codes)->graph, (*codes)->name, &type, NULL, codes));
    const sn_tensor bytes = sn_constant_tensor(*codes);
    if (!weights->is_fp8) {
        sn_host_copy(&bytes, view);
        return SNUG_OK;
    }
    int64_t depth = sn_type_count(&type) / type.dims[0];
    int64_t step = view->strides[view->rank - 1];
    uint8_t *next = bytes.data;
    for (int64_t column = 0; column < type.dims[0]; column++) {
        for (int64_t k = 0; k < depth; k++) {
            *next++ =
                sn_fp8_from_float((float)sn_load_real(view, column * view->strides[0] + k * step));
        }
    }
    return SNUG_OK;
}

/* Has the FP8 values that a QuantizeLinear gives in float32 travel as bytes instead. */
static snug_status encode_in_bytes(sn_node *quantizer, void *unused) {
    (void)unused;
    sn_coding coding = sn_held_fp8_coding(quantizer, "QuantizeLinear");
    if (coding.format == SN_FORMAT_NONE) {
        return SNUG_OK;
    }
    sn_value *held = quantizer->outputs[0];
    sn_value *codes = quantizer->inputs[0];
    SN_TRY(sn_insert_quantizer(quantizer, coding, &codes));
    /* From the last, since a use that goes leaves the earlier ones in place. */
    for (size_t i = held->uses.count; i-- > 0;) {
        sn_node *user = held->uses.items[i].node;
        coding = sn_held_fp8_coding(user, "DequantizeLinear");
        if (coding.format != SN_FORMAT_NONE) {
            sn_value *reals = codes;
            SN_TRY(sn_insert_dequantizer(user, coding, user->outputs[0]->type.dtype, &reals));
            SN_TRY(sn_node_supersede(reals->producer, user->outputs[0]));
        }
    }
    sn_remove_if_dead(codes->producer);
    return SNUG_OK;
}

static snug_status make_layer(sn_node *node, void *user) {
    (void)user;
    file_weights weights;
    if (!read_weights(node, &weights)) {
        return SNUG_OK;
    }
    const sn_node *dequantizer = node->inputs[0]->producer;
    sn_coding coding = sn_dequantizer_coding(dequantizer);
    if (coding.format == SN_FORMAT_NONE || (coding.format == SN_FORMAT_FP8) != weights.is_fp8) {
        return SNUG_OK;
    }
    SN_TRY(store_as_bytes(&weights));
    return sn_replace_with_byte_layer(node, dequantizer->inputs[0], coding, &weights.coded);
}

snug_status sn_make_quantized_layers(sn_model *model, const sn_pass_options *options) {
    SN_TRY(options->has_fp8 ? sn_visit_nodes(model, encode_in_bytes, NULL) : SNUG_OK);
    SN_TRY(sn_visit_nodes(model, make_layer, NULL));
    for (size_t i = 0; i < model->nodes.count; i++) {
        model->nodes.items[i]->held = false;
    }
    return SNUG_OK;
}
