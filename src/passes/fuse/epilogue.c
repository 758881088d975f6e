/* Gives a layer the residual and the activation that follow it. */
#include "ops/conv/epilogue.h"

#include <math.h>
#include <string.h>

#include "ops/elementwise/pointwise.h"
#include "passes/fuse/build.h"
#include "passes/fuse/match.h"
#include "passes/fuse/rules.h"

static bool is_channel_norm(const sn_node *node) {
    return sn_node_is(node, "GroupNormalization") || sn_node_is(node, "InstanceNormalization");
}

sn_node *sn_open_layer_behind(const sn_value *value) {
    for (int step = 0; step < SN_LONGEST_MATCH && value != NULL && sn_fusable(value) &&
                       sn_value_sole_user(value) != NULL;
         step++) {
        sn_node *node = value->producer;
        if (sn_node_is(node, "Conv") || sn_node_is(node, "ConvTranspose") ||
            sn_node_is(node, "Linear") || is_channel_norm(node)) {
            return sn_node_activation(node).code == SN_CODE_NONE ? node : NULL;
        }
        bool is_view = sn_node_is(node, "Transpose") || sn_made_by_reshape(value) != NULL;
        value = is_view ? node->inputs[0] : NULL;
    }
    return NULL;
}

/* True if the view only switches between channels first and last, or regroups a Linear's rows.
 * Undoing any other on the residual is likely to cost a copy. */
static bool is_free_to_undo(const sn_node *layer, const sn_node *view) {
    const sn_type *type = &layer->outputs[0]->type;
    bool is_linear = sn_node_is(layer, "Linear");
    if (!sn_node_is(view, "Transpose")) {
        return is_linear && sn_same_tail(type, &view->outputs[0]->type, 1) &&
               sn_shape_computable(layer, type);
    }
    int last = type->rank - 1;
    int64_t order[SN_MAX_RANK];
    sn_transpose_order(view, order);
    return type->rank >= 3 &&
           sn_order_moves(order, type->rank, is_linear ? last : 1, is_linear ? 1 : last);
}

/* True if the sum has the shape of `value`, and the residual has it too or most likely will. */
static bool fits(const sn_node *sum, const sn_value *value, const sn_value *residual) {
    if (residual->is_constant || residual->type.rank != value->type.rank ||
        !sn_type_same_shape(&sum->outputs[0]->type, &value->type)) {
        return false;
    }
    for (int axis = 0; axis < value->type.rank; axis++) {
        if (residual->type.dims[axis] == 1 && value->type.dims[axis] != 1) {
            return false;
        }
    }
    return sn_type_same_shape(&residual->type, &value->type) ||
           sn_shape_computable(sum, &value->type);
}

static snug_status undo_view(sn_node *before, const sn_node *view, sn_value **residual) {
    if (!sn_node_is(view, "Transpose")) {
        return sn_view_reshaped(before, &view->inputs[0]->type, residual);
    }
    int64_t order[SN_MAX_RANK];
    int64_t inverse[SN_MAX_RANK];
    sn_transpose_order(view, order);
    sn_invert_order(order, (*residual)->type.rank, inverse);
    return sn_view_transposed(before, inverse, residual);
}

/* The layer, and its view if it has one, move down to the sum, where the residual exists. */
static snug_status take_residual(sn_node *sum, int input, sn_node *layer) {
    sn_value *value = sum->inputs[input];
    sn_value *residual = sum->inputs[1 - input];
    SN_TRY(sn_view_expanded(sum, &value->type, &residual));
    if (value->producer != layer) {
        SN_TRY(undo_view(sum, value->producer, &residual));
        sn_node_move_before(value->producer, sum);
    }
    sn_node_move_before(layer, value->producer != layer ? value->producer : sum);
    SN_TRY(sn_node_set_input(layer, SN_RESIDUAL_INPUT, residual));
    return sn_value_forward(sum->outputs[0], value);
}

snug_status sn_fuse_residual(sn_node *node) {
    for (int input = 0; sn_node_is(node, "Add") && input < 2; input++) {
        const sn_value *value = node->inputs[input];
        sn_node *layer = sn_open_layer_behind(value);
        if (layer == NULL || is_channel_norm(layer) ||
            sn_node_input(layer, SN_RESIDUAL_INPUT) != NULL ||
            !fits(node, value, node->inputs[1 - input])) {
            continue;
        }
        const sn_node *view = value->producer;
        if (view == layer || (view->inputs[0]->producer == layer && is_free_to_undo(layer, view))) {
            return take_residual(node, input, layer);
        }
    }
    return SNUG_OK;
}

/* An omitted bound is `open`. */
static bool read_bound(const sn_node *clip, int input, double open, float *bound) {
    double number = open;
    bool known =
        sn_node_input(clip, input) == NULL || sn_value_scalar(clip->inputs[input], &number);
    *bound = (float)number;
    return known && !isnan(number);
}

static sn_activation read_clip(const sn_node *clip) {
    sn_activation found = {.code = SN_CODE_CLIP};
    if (!read_bound(clip, 1, -INFINITY, &found.b) || !read_bound(clip, 2, INFINITY, &found.c) ||
        found.b > found.c) {
        return (sn_activation){0};
    }
    return found.b == 0 && found.c == INFINITY ? (sn_activation){.code = SN_CODE_RELU} : found;
}

sn_activation sn_activation_of(const sn_node *node) {
    static const struct {
        const char *op_name;
        sn_code code;
    } plain[] = {
        {"Relu", SN_CODE_RELU}, {"Sigmoid", SN_CODE_SIGMOID},      {"Tanh", SN_CODE_TANH},
        {"Silu", SN_CODE_SILU}, {"HardSwish", SN_CODE_HARD_SWISH},
    };
    for (size_t i = 0; i < SN_COUNT_OF(plain); i++) {
        if (sn_node_is(node, plain[i].op_name)) {
            return (sn_activation){.code = plain[i].code};
        }
    }
    double slope = 0;
    if (sn_node_is(node, "PRelu") && sn_value_scalar(node->inputs[1], &slope)) {
        return (sn_activation){SN_CODE_LEAKY_RELU, (float)slope, 0};
    }
    if (sn_node_is(node, "LeakyRelu")) {
        return (sn_activation){SN_CODE_LEAKY_RELU, sn_node_float(node, "alpha", 0.01f), 0};
    }
    if (sn_node_is(node, "HardSigmoid")) {
        return (sn_activation){SN_CODE_HARD_SIGMOID, sn_node_float(node, "alpha", 0.2f),
                               sn_node_float(node, "beta", 0.5f)};
    }
    if (sn_node_is(node, "Gelu")) {
        bool approximate = strcmp(sn_node_string(node, "approximate", "none"), "tanh") == 0;
        return (sn_activation){.code = approximate ? SN_CODE_GELU_TANH : SN_CODE_GELU};
    }
    return sn_node_is(node, "Clip") ? read_clip(node) : (sn_activation){0};
}

snug_status sn_fuse_activation(sn_node *node) {
    sn_node *layer = sn_made_only_by(sn_node_input(node, 0), "ScaledConcat");
    if (layer == NULL || sn_node_activation(layer).code != SN_CODE_NONE) {
        layer = sn_open_layer_behind(sn_node_input(node, 0));
    }
    const sn_activation activation = layer != NULL ? sn_activation_of(node) : (sn_activation){0};
    if (activation.code == SN_CODE_NONE) {
        return SNUG_OK;
    }
    SN_TRY(sn_node_set_activation(layer, activation));
    return sn_value_forward(node->outputs[0], node->inputs[0]);
}
