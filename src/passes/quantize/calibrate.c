/* Quantises a float model by the ranges that calibration found, and prepares the models that find
 * them. Only the layers of the main graph take part. */
#include <stdio.h>

#include "base/map.h"
#include "ops/conv/stem.h"
#include "ops/elementwise/pointwise.h"
#include "passes/fuse/build.h"
#include "passes/fuse/match.h"
#include "passes/fuse/rules.h"
#include "passes/quantize/pairs.h"
#include "passes/quantize/quantize.h"
#include "passes/quantize/round_layers.h"

/* A layer with no more input channels reads a picture or points. Rounding those costs accuracy, and
 * the float kernels are made for them. */
#define MOST_RAW_CHANNELS SN_STEM_CHANNELS

typedef struct calibrator {
    sn_graph *graph;
    const sn_pass_options *options;
    sn_map entries;   /* of the table, by name */
    sn_map namesakes; /* the layers so far, by name */
    sn_pairing pairing;
} calibrator;

bool sn_model_is_quantized(const sn_model *model) {
    for (size_t i = 0; i < model->nodes.count; i++) {
        const sn_node *node = model->nodes.items[i];
        bool quantizes = sn_node_is(node, "QuantizeLinear") || sn_node_is(node, "DequantizeLinear");
        const sn_value *data = quantizes && !node->removed ? node->inputs[0] : NULL;
        bool is_weight =
            data != NULL && (data->is_constant || (sn_made_by(data, "QuantizeLinear") != NULL &&
                                                   data->producer->inputs[0]->is_constant));
        if (sn_is_quantized_layer(node) || (data != NULL && !is_weight)) {
            return true;
        }
    }
    return false;
}

/* Leaves each layer with its final weights and bias, and nothing else fused into it. */
static snug_status settle_layers(sn_graph *graph) {
    snug_status (*const rules[])(sn_node *) = {sn_make_linear, sn_fold_affine, sn_straighten_rows};
    SN_FOR_EACH_NODE (node, graph) {
        for (size_t i = 0; i < SN_COUNT_OF(rules) && !node->removed; i++) {
            SN_TRY(node->output_count > 0 && sn_fusable(node->outputs[0]) ? rules[i](node)
                                                                          : SNUG_OK);
        }
    }
    sn_remove_dead(graph->model);
    return SNUG_OK;
}

/* FP8's three bits of mantissa are too few for the short sums of a grouped layer. */
static bool is_candidate(const sn_node *node, bool is_fp8) {
    if ((!sn_node_is(node, "Conv") && !sn_node_is(node, "Linear")) ||
        !node->inputs[1]->is_constant || !sn_fusable(node->inputs[0]) ||
        sn_node_input(node, SN_RESIDUAL_INPUT) != NULL ||
        sn_node_activation(node).code != SN_CODE_NONE) {
        return false;
    }
    const sn_type *weights = &node->inputs[1]->type;
    int64_t groups = sn_node_int(node, "group", 1);
    return sn_suits_bytes(node, weights) && weights->dims[1] * groups > MOST_RAW_CHANNELS &&
           (groups == 1 || !is_fp8);
}

/* Nodes may share a name. The later ones get their place among all the candidates after it. */
static snug_status name_layer(calibrator *self, sn_node *node, const char **name) {
    *name = node->name;
    if (sn_map_get(&self->namesakes, *name, strlen(*name)) != NULL) {
        char text[SN_LONGEST_NODE_NAME + 32];
        snprintf(text, sizeof text, "%s #%zu", node->name, self->namesakes.count);
        *name = sn_arena_string(&self->graph->model->arena, text, strlen(text));
        SN_TRY(*name != NULL ? SNUG_OK : sn_fail_host_memory());
    }
    return sn_map_put(&self->namesakes, *name, strlen(*name), node);
}

static snug_status find_layers(calibrator *self) {
    const sn_calibration *table = self->options->calibration;
    for (size_t i = 0; i < table->layer_count; i++) {
        snug_calibrated_layer *entry = &table->layers[i];
        SN_TRY(sn_map_put(&self->entries, entry->name, strlen(entry->name), entry));
    }
    SN_FOR_EACH_NODE (node, self->graph) {
        if (!is_candidate(node, self->pairing.is_fp8)) {
            continue;
        }
        sn_chosen_layer layer = {.node = node};
        SN_TRY(name_layer(self, node, &layer.name));
        layer.entry = sn_map_get(&self->entries, layer.name, strlen(layer.name));
        if (self->options->calibration_mode == SN_CALIBRATION_OBSERVE ||
            (layer.entry != NULL && layer.entry->quantized)) {
            SN_TRY(sn_vector_push(&self->pairing.layers, layer));
        }
    }
    return sn_pairing_plan(&self->pairing, self->graph);
}

static snug_status expose(sn_value *value, const char *prefix, const char *layer) {
    char name[SN_LONGEST_NODE_NAME + 64];
    snprintf(name, sizeof name, "%s%s", prefix, layer);
    return sn_graph_add_output(value->graph, name, value);
}

static snug_status observe(const sn_pairing *pairing, sn_graph *graph) {
    for (size_t i = 0; i < pairing->layers.count; i++) {
        const sn_chosen_layer *layer = &pairing->layers.items[i];
        SN_TRY(expose(layer->node->inputs[0], SN_OBSERVED_INPUT, layer->name));
        SN_TRY(layer->is_shortcut ? expose(layer->node->outputs[0], SN_OBSERVED_RESULT, layer->name)
                                  : SNUG_OK);
    }
    for (size_t i = 0; i < graph->inputs.count; i++) {
        sn_value *input = graph->inputs.items[i];
        char place[24];
        snprintf(place, sizeof place, "%zu", i);
        SN_TRY(sn_dtype_is_real(input->type.dtype) ? expose(input, SN_OBSERVED_PORT, place)
                                                   : SNUG_OK);
    }
    return SNUG_OK;
}

/* Replaces *value by value + (which == place) * (rounded value - value). */
static snug_status insert_gate(sn_node *before, sn_coding coding, sn_value *which, size_t place,
                               sn_value **value) {
    sn_value *plain = *value;
    sn_value *change = plain;
    sn_value *gain = NULL;
    SN_TRY(sn_make_scalar(before->graph, SNUG_INT32, (double)place, &gain));
    SN_TRY(sn_insert_value(before, "Equal", (sn_value *[]){which, gain}, 2, &gain));
    sn_node *cast = NULL;
    SN_TRY(sn_insert_node(before, "Cast", &gain, 1, &cast));
    SN_TRY(sn_node_set_int(cast, "to", plain->type.dtype));
    SN_TRY(sn_node_infer(cast));
    SN_TRY(sn_insert_rounding(before, coding, &change));
    SN_TRY(sn_insert_value(before, "Sub", (sn_value *[]){change, plain}, 2, &change));
    SN_TRY(sn_insert_value(before, "Mul", (sn_value *[]){change, cast->outputs[0]}, 2, &change));
    return sn_insert_value(before, "Add", (sn_value *[]){plain, change}, 2, value);
}

/* A residual sum that will read the layer's bytes too counts towards the layer's loss. */
static snug_status probe(const calibrator *self) {
    const sn_pairing *pairing = &self->pairing;
    sn_value *which = NULL;
    SN_TRY(
        sn_graph_add_input(self->graph, SN_PROBED_LAYER, &(sn_type){.dtype = SNUG_INT32}, &which));
    for (size_t i = 0; i < pairing->layers.count; i++) {
        const sn_chosen_layer *layer = &pairing->layers.items[i];
        sn_value *plain = layer->node->inputs[0];
        sn_value *gated = plain;
        SN_TRY(insert_gate(sn_node_after(plain), layer->coding, which,
                           (size_t)(layer->entry - self->options->calibration->layers), &gated));
        for (size_t k = plain->uses.count; k-- > 0;) {
            const sn_use use = plain->uses.items[k];
            if (use.node == layer->node || sn_pairing_is_residual(pairing, use.node)) {
                SN_TRY(sn_node_set_input(use.node, use.input, gated));
            }
        }
    }
    return SNUG_OK;
}

static snug_status calibrate(calibrator *self, bool has_kernels) {
    SN_TRY(settle_layers(self->graph));
    SN_TRY(find_layers(self));
    if (self->options->calibration_mode == SN_CALIBRATION_OBSERVE) {
        return observe(&self->pairing, self->graph);
    }
    if (self->options->calibration_mode == SN_CALIBRATION_PROBE) {
        return probe(self);
    }
    SN_TRY(sn_pairing_insert(&self->pairing, self->graph, has_kernels));
    for (size_t i = 0; i < self->pairing.layers.count; i++) {
        const sn_chosen_layer *layer = &self->pairing.layers.items[i];
        SN_TRY(has_kernels ? sn_quantize_layer(layer->node, layer->coding)
                           : sn_round_weights(layer->node, self->pairing.is_fp8));
    }
    return SNUG_OK;
}

snug_status sn_apply_calibration(sn_model *model, const sn_pass_options *options) {
    if (options->calibration == NULL) {
        return SNUG_OK;
    }
    bool is_fp8 = options->calibration->precision == SNUG_PRECISION_FP8;
    bool has_kernels = is_fp8 ? options->has_fp8 : options->has_int8;
    if (!has_kernels && options->calibration_mode == SN_CALIBRATION_APPLY) {
        return SNUG_OK;
    }
    calibrator self = {.graph = model->main, .options = options, .pairing.is_fp8 = is_fp8};
    snug_status status = calibrate(&self, has_kernels);
    sn_map_release(&self.entries, NULL);
    sn_map_release(&self.namesakes, NULL);
    sn_pairing_release(&self.pairing);
    return status;
}
