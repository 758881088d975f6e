/* Gives a layer the Pointwise that follows its activation, where that is a scale and a shift for
 * each channel, a sum or a product with another tensor, or the first and then the second. */
#include <math.h>

#include "ops/conv/epilogue.h"
#include "ops/conv/stem.h"
#include "ops/elementwise/pointwise.h"
#include "passes/fuse/match.h"
#include "passes/fuse/rules.h"

typedef struct tail {
    sn_node *pointwise;
    sn_formula formula;
    sn_node *layer;
    int channel_axis;
    int affine_end;     /* the register that holds the layer's result, scaled and shifted */
    sn_value *residual; /* NULL if there is none */
} tail;

/* slope * (the layer's result) + offset, for one channel */
typedef struct channel_line {
    bool exists;
    bool is_constant;
    double slope;
    double offset;
} channel_line;

static bool can_have_tail(const sn_node *layer) {
    if (!sn_node_is(layer, "Conv") && !sn_node_is(layer, "Linear")) {
        return false;
    }
    const sn_value *weights = layer->inputs[1];
    const sn_type *output = &layer->outputs[0]->type;
    bool is_dense =
        sn_node_is(layer, "Linear") || (output->rank == 4 && sn_node_int(layer, "group", 1) == 1 &&
                                        weights->type.dims[1] > SN_STEM_CHANNELS);
    return is_dense && weights->is_constant && sn_type_count(&weights->type) > 0 &&
           output->rank > 0 && sn_fusable(layer->outputs[0]) &&
           layer->inputs[0]->type.dtype == output->dtype && !sn_layer_has_tail(layer);
}

sn_node *sn_layer_before_pointwise(const sn_node *pointwise, int input) {
    const sn_type *type = &pointwise->outputs[0]->type;
    const sn_value *result = pointwise->inputs[input];
    bool fits = can_have_tail(result->producer) && sn_value_sole_user(result) != NULL &&
                result->type.dtype == type->dtype && sn_type_same_shape(&result->type, type);
    return fits ? result->producer : NULL;
}

static sn_value *input_in(const tail *found, int reg) {
    const sn_instruction *instruction = &found->formula.instructions[reg];
    return instruction->code == SN_CODE_INPUT ? found->pointwise->inputs[instruction->operands[0]]
                                              : NULL;
}

static channel_line input_line(const tail *found, const sn_value *input, int64_t channel) {
    const sn_value *result = found->layer->outputs[0];
    if (input == result) {
        return (channel_line){.exists = true, .slope = 1};
    }
    if (!input->is_constant || !sn_dtype_is_real(input->type.dtype) ||
        !sn_varies_only_along(input, &result->type, 1u << found->channel_axis)) {
        return (channel_line){0};
    }
    const sn_tensor elements = {.data = input->data->data, .dtype = input->type.dtype};
    int64_t at = sn_type_count(&input->type) == 1 ? 0 : channel;
    return (channel_line){
        .exists = true, .is_constant = true, .offset = sn_load_real(&elements, at)};
}

static channel_line combine(sn_code code, channel_line a, channel_line b) {
    channel_line result = {a.exists && b.exists, a.is_constant && b.is_constant, 0, 0};
    if (code == SN_CODE_ADD || code == SN_CODE_SUB) {
        double sign = code == SN_CODE_ADD ? 1 : -1;
        result.slope = a.slope + sign * b.slope;
        result.offset = a.offset + sign * b.offset;
    } else if (code == SN_CODE_MUL && (a.is_constant || b.is_constant)) {
        result.slope = a.slope * b.offset + b.slope * a.offset;
        result.offset = a.offset * b.offset;
    } else if (code == SN_CODE_DIV && b.is_constant) {
        result.slope = a.slope / b.offset;
        result.offset = a.offset / b.offset;
    } else {
        result.exists = false;
    }
    return result;
}

/* False unless the formula, up to `affine_end`, is a line with finite terms. */
static bool find_line(const tail *found, int64_t channel, float *scale, float *shift) {
    channel_line lines[SN_FORMULA_MAX_INSTRUCTIONS] = {0};
    for (int reg = 0; reg <= found->affine_end; reg++) {
        const sn_instruction *at = &found->formula.instructions[reg];
        if (!sn_dtype_is_real((snug_dtype)at->dtype)) {
            continue;
        }
        if (at->code == SN_CODE_INPUT) {
            lines[reg] = input_line(found, input_in(found, reg), channel);
        } else if (at->code == SN_CODE_CONSTANT) {
            lines[reg] = (channel_line){.exists = true, .is_constant = true, .offset = at->real};
        } else {
            lines[reg] = combine((sn_code)at->code, lines[at->operands[0]], lines[at->operands[1]]);
        }
    }
    const channel_line *end = &lines[found->affine_end];
    *scale = (float)end->slope;
    *shift = (float)end->offset;
    return end->exists && !end->is_constant && isfinite(*scale) && isfinite(*shift);
}

/* Notes a last step that adds another tensor of the same type, or multiplies by one. */
static void find_residual(tail *found) {
    const sn_value *result = found->layer->outputs[0];
    const sn_instruction *last = &found->formula.instructions[found->formula.count - 1];
    found->affine_end = found->formula.count - 1;
    found->residual = NULL;
    for (int side = 0; (last->code == SN_CODE_ADD || last->code == SN_CODE_MUL) && side < 2;
         side++) {
        sn_value *other = input_in(found, last->operands[side]);
        if (other != NULL && other != result && !other->is_constant && !other->on_host &&
            other->type.dtype == result->type.dtype &&
            sn_type_same_shape(&other->type, &result->type) &&
            sn_node_input(found->layer, SN_RESIDUAL_INPUT) == NULL) {
            found->residual = other;
            found->affine_end = last->operands[1 - side];
        }
    }
}

/* Leaves `affine` NULL if some channel has no line. */
static snug_status make_affine(const tail *found, sn_value **affine) {
    int64_t channels = found->layer->inputs[1]->type.dims[0];
    float scale = 0;
    float shift = 0;
    for (int64_t channel = 0; channel < channels; channel++) {
        if (!find_line(found, channel, &scale, &shift)) {
            return SNUG_OK;
        }
    }
    const sn_type type = {SNUG_FLOAT32, 2, {2, channels}};
    SN_TRY(sn_graph_copy_constant(found->layer->graph, "affine", &type, NULL, affine));
    float *terms = (*affine)->data->data;
    for (int64_t channel = 0; channel < channels; channel++) {
        find_line(found, channel, &terms[channel], &terms[channels + channel]);
    }
    return SNUG_OK;
}

/* The layer moves down to the Pointwise, where the residual exists. */
static snug_status take_tail(const tail *found, sn_value *affine) {
    sn_node *layer = found->layer;
    sn_node_move_before(layer, found->pointwise);
    if (affine != NULL) {
        SN_TRY(sn_node_set_input(layer, SN_AFFINE_INPUT, affine));
    }
    if (found->residual != NULL) {
        bool adds = found->formula.instructions[found->formula.count - 1].code == SN_CODE_ADD;
        SN_TRY(sn_node_set_input(layer, SN_RESIDUAL_INPUT, found->residual));
        SN_TRY(sn_node_set_int(layer, "residual_use", adds ? SN_RESIDUAL_LATE : SN_RESIDUAL_GATE));
    }
    return sn_value_forward(found->pointwise->outputs[0], layer->outputs[0]);
}

snug_status sn_fuse_epilogue_tail(sn_node *node) {
    if (!sn_node_is(node, "Pointwise") || node->on_host) {
        return SNUG_OK;
    }
    tail found = {.pointwise = node};
    SN_TRY(sn_node_formula(node, &found.formula));
    const sn_type *type = &node->outputs[0]->type;
    for (int i = 0; i < node->input_count; i++) {
        const sn_value *result = node->inputs[i];
        found.layer = sn_layer_before_pointwise(node, i);
        if (found.layer == NULL) {
            continue;
        }
        found.channel_axis = sn_node_is(found.layer, "Conv") ? 1 : type->rank - 1;
        find_residual(&found);
        bool is_unscaled = input_in(&found, found.affine_end) == result;
        sn_value *affine = NULL;
        SN_TRY(is_unscaled ? SNUG_OK : make_affine(&found, &affine));
        if (is_unscaled || affine != NULL) {
            return take_tail(&found, affine);
        }
    }
    return SNUG_OK;
}
