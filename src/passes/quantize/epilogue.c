/* Gives a layer on bytes what follows it. Each rule looks back from the node that it may absorb. */
#include "ops/elementwise/pointwise.h"
#include "passes/fuse/match.h"
#include "passes/fuse/rules.h"
#include "passes/quantize/layers.h"
#include "passes/quantize/quantize.h"

/* The parts of an epilogue, in the order in which they apply. */
typedef enum stage {
    AT_SCALES,
    AT_INNER,
    AT_RESIDUAL,
    AT_ACTIVATION,
    AT_LATE_RESIDUAL,
    AT_OUTPUT,
} stage;

/* A layer has one residual at most, so an early one also takes the late one's place. */
static stage last_stage(const sn_node *layer) {
    if (sn_node_activation(layer).code != SN_CODE_NONE) {
        return sn_node_input(layer, SN_RESIDUAL_INPUT) != NULL ? AT_LATE_RESIDUAL : AT_ACTIVATION;
    }
    if (sn_node_input(layer, SN_RESIDUAL_INPUT) != NULL) {
        return AT_RESIDUAL;
    }
    return sn_node_attribute(layer, "inner") != NULL ? AT_INNER : AT_SCALES;
}

static sn_node *sole_layer(const sn_value *value) {
    return sn_value_sole_user(value) != NULL && sn_is_quantized_layer(value->producer)
               ? value->producer
               : NULL;
}

/* The layer whose real result `value` is, if it has room for the `wanted` stage. */
static sn_node *open_layer(const sn_value *value, stage wanted) {
    sn_node *layer = sn_fusable(value) ? sole_layer(value) : NULL;
    return layer != NULL && (last_stage(layer) < wanted || last_stage(layer) == AT_SCALES) ? layer
                                                                                           : NULL;
}

/* The layer whose bytes are decoded to `value` alone, if their rounding can become its `inner`. */
static sn_node *rounded_layer(const sn_value *value) {
    sn_coding coding = sn_dequantizer_coding(value->producer);
    if (coding.format == SN_FORMAT_NONE || sn_value_sole_user(value) == NULL) {
        return NULL;
    }
    sn_node *layer = sole_layer(value->producer->inputs[0]);
    bool rounds = layer != NULL && last_stage(layer) == AT_SCALES &&
                  sn_same_coding(coding, sn_node_quantized_epilogue(layer).output);
    return rounds ? layer : NULL;
}

static snug_status set_result(sn_node *layer, sn_coding coding, snug_dtype dtype) {
    layer->outputs[0]->type.dtype = dtype;
    SN_TRY(sn_node_set_coding(layer, "output", coding));
    return sn_node_set_int(layer, "result_dtype", dtype);
}

/* Finds either kind of layer behind `value`, or NULL, and leaves its real result in that place. */
static snug_status claim_layer(sn_value *value, stage wanted, sn_node **layer) {
    *layer = rounded_layer(value);
    if (*layer == NULL) {
        *layer = open_layer(value, wanted);
        return SNUG_OK;
    }
    SN_TRY(sn_node_set_coding(*layer, "inner", sn_dequantizer_coding(value->producer)));
    SN_TRY(set_result(*layer, (sn_coding){0}, value->type.dtype));
    return sn_value_forward(value, (*layer)->outputs[0]);
}

/* The layer's result takes the place of the node's. */
static snug_status absorb(sn_node *layer, sn_node *node) {
    layer->outputs[0]->name = node->outputs[0]->name;
    return sn_value_forward(node->outputs[0], layer->outputs[0]);
}

static bool suits_layer(const sn_node *layer, sn_coding coding) {
    return coding.format != SN_FORMAT_NONE &&
           (coding.format == SN_FORMAT_FP8) == sn_node_quantized_epilogue(layer).is_fp8;
}

/* ---- Scales and shifts ---- */

static snug_status fuse_cast(sn_node *node) {
    sn_node *layer = sole_layer(node->inputs[0]);
    if (layer == NULL || node->inputs[0]->type.dtype != SNUG_INT32 ||
        node->outputs[0]->type.dtype != SNUG_FLOAT32) {
        return SNUG_OK;
    }
    SN_TRY(set_result(layer, (sn_coding){0}, SNUG_FLOAT32));
    return absorb(layer, node);
}

static bool is_per_column(const sn_node *layer, const sn_value *constant) {
    const sn_type *type = &layer->outputs[0]->type;
    int axis = sn_node_is(layer, "QuantizedConv") ? 1 : type->rank - 1;
    return sn_varies_only_along(constant, type, 1u << axis);
}

static double column_of(const sn_value *constant, int64_t column) {
    const sn_tensor tensor = sn_constant_tensor(constant);
    return sn_load_real(&tensor, sn_type_count(&constant->type) > 1 ? column : 0);
}

/* `node` is a BatchNormalization, or else an Add or a Mul of `operand`. */
static snug_status fold_line(sn_node *layer, const sn_node *node, const sn_value *operand) {
    int64_t columns = layer->inputs[1]->type.dims[0];
    sn_value *scales = NULL;
    sn_value *bias = NULL;
    const sn_value *old_bias = sn_node_input(layer, SN_BIAS_INPUT);
    SN_TRY(
        sn_column_floats(layer->graph, sn_node_input(layer, SN_SCALES_INPUT), 1, columns, &scales));
    SN_TRY(sn_column_floats(layer->graph, old_bias, 0, columns, &bias));
    float *gains = scales->data->data;
    float *offsets = bias->data->data;
    for (int64_t column = 0; column < columns; column++) {
        double gain = 1;
        double offset = 0;
        if (operand == NULL) {
            sn_batch_norm_line(node, column, &gain, &offset);
        } else {
            *(sn_node_is(node, "Mul") ? &gain : &offset) = column_of(operand, column);
        }
        gains[column] = (float)(gains[column] * gain);
        offsets[column] = (float)(offsets[column] * gain + offset);
    }
    SN_TRY(sn_node_set_input(layer, SN_SCALES_INPUT, scales));
    bool has_bias = old_bias != NULL || !sn_node_is(node, "Mul");
    return has_bias ? sn_node_set_input(layer, SN_BIAS_INPUT, bias) : SNUG_OK;
}

static snug_status fuse_batch_norm(sn_node *node) {
    sn_node *layer = open_layer(node->inputs[0], AT_SCALES);
    if (layer == NULL || (!sn_node_is(layer, "QuantizedConv") && node->inputs[0]->type.rank != 2) ||
        !sn_has_constant_vectors(node, layer->inputs[1]->type.dims[0])) {
        return SNUG_OK;
    }
    SN_TRY(fold_line(layer, node, NULL));
    return absorb(layer, node);
}

static snug_status fuse_constant(sn_node *node) {
    for (int side = 0; side < 2; side++) {
        sn_node *layer = open_layer(node->inputs[side], AT_SCALES);
        if (layer != NULL && is_per_column(layer, node->inputs[1 - side])) {
            SN_TRY(fold_line(layer, node, node->inputs[1 - side]));
            return absorb(layer, node);
        }
    }
    return SNUG_OK;
}

/* Dynamic quantisation multiplies the sums by the product of a request's scale and the weights'. */
static snug_status fuse_dynamic_scale(sn_node *node) {
    for (int choice = 0; choice < 4; choice++) {
        sn_node *layer = open_layer(node->inputs[choice / 2], AT_SCALES);
        const sn_node *product = sn_made_by(node->inputs[1 - choice / 2], "Mul");
        if (layer == NULL || product == NULL || sn_node_input(layer, SN_BIAS_INPUT) != NULL ||
            sn_node_input(layer, SN_INPUT_SCALE_INPUT) != NULL) {
            continue;
        }
        sn_value *scale = product->inputs[choice % 2];
        const sn_value *constant = product->inputs[1 - choice % 2];
        if (scale->type.rank == 0 && scale->type.dtype == SNUG_FLOAT32 &&
            is_per_column(layer, constant)) {
            SN_TRY(fold_line(layer, product, constant));
            sn_node_move_before(layer, node);
            SN_TRY(sn_node_set_input(layer, SN_INPUT_SCALE_INPUT, scale));
            return absorb(layer, node);
        }
    }
    return SNUG_OK;
}

/* ---- Residuals and activations ---- */

/* The layer moves down to the sum, where the residual exists. */
static snug_status take_residual(sn_node *sum, int side, stage wanted) {
    sn_node *layer = NULL;
    SN_TRY(claim_layer(sum->inputs[side], wanted, &layer));
    SN_TRY(wanted == AT_LATE_RESIDUAL ? sn_node_set_int(layer, "late", 1) : SNUG_OK);
    sn_value *residual = sum->inputs[1 - side];
    sn_coding coding = sn_dequantizer_coding(residual->producer);
    if (suits_layer(layer, coding)) {
        residual = residual->producer->inputs[0];
        SN_TRY(sn_node_set_coding(layer, "residual", coding));
    }
    sn_node_move_before(layer, sum);
    SN_TRY(sn_node_set_input(layer, SN_RESIDUAL_INPUT, residual));
    return absorb(layer, sum);
}

static snug_status fuse_residual(sn_node *node) {
    sn_value *const *terms = node->inputs;
    if (terms[0]->is_constant || terms[1]->is_constant ||
        !sn_type_same_shape(&terms[0]->type, &terms[1]->type)) {
        return SNUG_OK;
    }
    /* A real result comes first: it is the one that would otherwise be stored wide. */
    for (int choice = 0; choice < 4; choice++) {
        const sn_value *term = terms[choice % 2];
        if ((choice < 2 ? open_layer(term, AT_RESIDUAL) : rounded_layer(term)) != NULL) {
            return take_residual(node, choice % 2, AT_RESIDUAL);
        }
    }
    for (int side = 0; side < 2; side++) {
        const sn_node *layer = open_layer(terms[side], AT_LATE_RESIDUAL);
        if (layer != NULL && last_stage(layer) == AT_ACTIVATION) {
            return take_residual(node, side, AT_LATE_RESIDUAL);
        }
    }
    return SNUG_OK;
}

static snug_status fuse_activation(sn_node *node) {
    const sn_activation activation = sn_activation_of(node);
    sn_node *layer = NULL;
    if (activation.code != SN_CODE_NONE &&
        sn_type_same_shape(&node->inputs[0]->type, &node->outputs[0]->type)) {
        SN_TRY(claim_layer(node->inputs[0], AT_ACTIVATION, &layer));
    }
    SN_TRY(layer != NULL ? sn_node_set_activation(layer, activation) : SNUG_OK);
    return layer != NULL ? absorb(layer, node) : SNUG_OK;
}

/* ---- Quantisers ---- */

/* True if nothing but quantisers with this coding reads the node's results. */
static bool is_only_quantized(const sn_node *node, sn_coding coding) {
    for (int i = 0; i < node->output_count; i++) {
        const sn_value *output = node->outputs[i];
        if (sn_value_used(output) &&
            !sn_same_coding(sn_quantizer_coding(sn_value_sole_user(output)), coding)) {
            return false;
        }
    }
    return true;
}

/* True if some input of the move is bytes already, or could be written as bytes for free. */
static bool moves_bytes(const sn_node *move, sn_coding coding, int depth) {
    for (int i = 0;
         depth < SN_LONGEST_MATCH && i < sn_moved_inputs(move, coding.format == SN_FORMAT_FP8);
         i++) {
        const sn_value *input = move->inputs[i];
        if (sn_dequantizer_coding(input->producer).format != SN_FORMAT_NONE ||
            open_layer(input, AT_OUTPUT) != NULL ||
            (sn_value_sole_user(input) != NULL && input->producer != NULL &&
             input->producer->output_count == 1 &&
             moves_bytes(input->producer, coding, depth + 1))) {
            return true;
        }
    }
    return false;
}

static snug_status fuse_quantizer(sn_node *node, int depth);

/* Quantises before the move instead of after it. */
static snug_status quantize_before(sn_node *move, sn_coding coding, int depth) {
    for (int i = 0, count = sn_moved_inputs(move, coding.format == SN_FORMAT_FP8); i < count; i++) {
        sn_value *codes = move->inputs[i];
        SN_TRY(sn_insert_quantizer(move, coding, &codes));
        SN_TRY(sn_node_set_input(move, i, codes));
        SN_TRY(fuse_quantizer(codes->producer, depth + 1));
    }
    for (int i = 0; i < move->output_count; i++) {
        sn_value *output = move->outputs[i];
        const sn_node *quantizer = sn_value_sole_user(output);
        output->type.dtype = sn_format_dtype(coding.format);
        if (quantizer != NULL) {
            output->name = quantizer->outputs[0]->name;
            SN_TRY(sn_value_forward(quantizer->outputs[0], output));
        }
    }
    return SNUG_OK;
}

/* A factor between a layer and its quantiser, such as QuickGELU ends with, joins the scale. */
static snug_status fuse_scaled_quantizer(sn_node *node, sn_coding coding) {
    const sn_affine scaling = sn_scaling_of(node->inputs[0]);
    sn_node *layer = open_layer(scaling.base, AT_OUTPUT);
    double scale = coding.scale / scaling.scale;
    if (layer == NULL || !suits_layer(layer, coding) ||
        !(scale >= SN_SMALLEST_SCALE && scale <= SN_LARGEST_SCALE)) {
        return SNUG_OK;
    }
    coding.scale = (float)scale;
    SN_TRY(set_result(layer, coding, sn_format_dtype(coding.format)));
    return absorb(layer, node);
}

static snug_status fuse_quantizer(sn_node *node, int depth) {
    sn_coding coding = sn_quantizer_coding(node);
    sn_value *reals = node->inputs[0];
    sn_node *earlier = reals->producer;
    if (sn_same_coding(coding, sn_dequantizer_coding(earlier))) {
        return sn_value_forward(node->outputs[0], earlier->inputs[0]);
    }
    sn_node *layer = open_layer(reals, AT_OUTPUT);
    layer = layer != NULL ? layer : rounded_layer(reals);
    if (layer != NULL && suits_layer(layer, coding)) {
        SN_TRY(claim_layer(reals, AT_OUTPUT, &layer));
        SN_TRY(set_result(layer, coding, sn_format_dtype(coding.format)));
        return absorb(layer, node);
    }
    bool hoists = moves_bytes(earlier, coding, depth) && is_only_quantized(earlier, coding);
    return hoists ? quantize_before(earlier, coding, depth) : fuse_scaled_quantizer(node, coding);
}

/* ---- The pass ---- */

static snug_status fuse_node(sn_node *node, void *user) {
    (void)user;
    if (node->output_count != 1 || sn_node_input(node, 0) == NULL || node->fp32_required) {
        return SNUG_OK;
    }
    if (sn_quantizer_coding(node).format != SN_FORMAT_NONE) {
        return fuse_quantizer(node, 0);
    }
    if (sn_node_is(node, "Add") || sn_node_is(node, "Mul")) {
        SN_TRY(fuse_constant(node));
        return node->removed             ? SNUG_OK
               : sn_node_is(node, "Add") ? fuse_residual(node)
                                         : fuse_dynamic_scale(node);
    }
    if (sn_node_is(node, "BatchNormalization")) {
        return fuse_batch_norm(node);
    }
    return sn_node_is(node, "Cast") ? fuse_cast(node) : fuse_activation(node);
}

snug_status sn_fuse_quantized_epilogues(sn_model *model) {
    for (size_t i = 0; i < model->nodes.count; i++) {
        if (sn_is_quantized_layer(model->nodes.items[i])) {
            return sn_visit_nodes(model, fuse_node, NULL);
        }
    }
    return SNUG_OK;
}
