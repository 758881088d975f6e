/* Folds a scale and a shift per channel into the weights and the bias of the layer before them:
 * BatchNormalization, and arithmetic with a constant. Views may lie between. A group or instance
 * norm counts as a layer here: its scale and bias are its inputs 1 and 2 as well. */
#include <math.h>

#include "ops/conv/epilogue.h"
#include "ops/element.h"
#include "passes/fuse/build.h"
#include "passes/fuse/match.h"
#include "passes/fuse/rules.h"

/* Shared weights with more elements are not copied for the sake of one user. */
#define LARGEST_DUPLICATE ((int64_t)1 << 14)

typedef struct line {
    double scale;
    double shift;
} line;

typedef struct folding {
    sn_node *follower;
    int input; /* the follower's input that comes from the layer */
    sn_node *layer;
    int64_t channels;
} folding;

/* The axis that a view's input axis becomes, or -1 if it does not stay whole. */
static int axis_after(const sn_node *view, int axis) {
    const sn_type *from = &view->inputs[0]->type;
    const sn_type *to = &view->outputs[0]->type;
    if (sn_node_is(view, "Transpose")) {
        int64_t order[SN_MAX_RANK];
        int64_t destinations[SN_MAX_RANK];
        sn_transpose_order(view, order);
        sn_invert_order(order, to->rank, destinations);
        return (int)destinations[axis];
    }
    sn_dims *dims = view->graph->model->dims;
    sn_dim inner = sn_dim_product(dims, from->dims + axis + 1, from->rank - axis - 1);
    for (int candidate = 0; candidate < to->rank; candidate++) {
        if (to->dims[candidate] == from->dims[axis] &&
            sn_dim_product(dims, to->dims + candidate + 1, to->rank - candidate - 1) == inner) {
            return candidate;
        }
    }
    return -1;
}

/* A bit for the axis of `value` along which the layer's channels lie, if there is one. */
static unsigned channel_axis(const sn_node *layer, const sn_value *value) {
    const sn_value *at = layer->outputs[0];
    int axis = sn_node_is(layer, "Linear") ? at->type.rank - 1 : 1;
    for (; at != value && axis >= 0; at = sn_value_sole_user(at)->outputs[0]) {
        axis = axis_after(sn_value_sole_user(at), axis);
    }
    return axis >= 0 ? 1u << axis : 0;
}

static bool is_per_channel(const folding *fold) {
    const sn_node *node = fold->follower;
    const sn_value *value = node->inputs[fold->input];
    unsigned axis = channel_axis(fold->layer, value);
    if (!sn_node_is(node, "BatchNormalization")) {
        return sn_varies_only_along(node->inputs[1 - fold->input], &value->type, axis);
    }
    bool constant = true;
    for (int i = 1; i < node->input_count; i++) {
        constant &= node->inputs[i]->is_constant;
    }
    return constant && axis == 1u << 1;
}

/* A single element serves every channel. */
static double element(const sn_value *constant, int64_t channel) {
    const sn_tensor tensor = {.data = constant->data->data, .dtype = constant->type.dtype};
    return sn_load_real(&tensor, sn_type_count(&constant->type) == 1 ? 0 : channel);
}

static line line_at(const folding *fold, int64_t channel) {
    const sn_node *node = fold->follower;
    if (sn_node_is(node, "BatchNormalization")) {
        line found;
        sn_batch_norm_line(node, channel, &found.scale, &found.shift);
        return found;
    }
    double number = element(node->inputs[1 - fold->input], channel);
    if (sn_node_is(node, "Add")) {
        return (line){1, number};
    }
    if (sn_node_is(node, "Sub")) {
        return fold->input == 0 ? (line){1, -number} : (line){-1, number};
    }
    return (line){sn_node_is(node, "Mul") ? number : 1 / number, 0};
}

/* Stores a product, and returns false if the dtype is too narrow for it. */
static bool store_finite(const sn_tensor *tensor, int64_t at, double number) {
    sn_store_real(tensor, at, number);
    return isfinite(sn_load_real(tensor, at));
}

/* The weights lie in runs that each belong to one output channel. */
static bool scale_weights(const folding *fold, const line *lines, const sn_value *scaled) {
    const sn_tensor from = sn_constant_tensor(fold->layer->inputs[1]);
    const sn_tensor to = sn_constant_tensor(scaled);
    bool transposed = sn_node_is(fold->layer, "ConvTranspose");
    int64_t run_count = transposed ? from.dims[0] * from.dims[1] : from.dims[0];
    int64_t run_length = sn_tensor_count(&from) / run_count;
    int64_t groups = sn_node_int(fold->layer, "group", 1);
    bool finite = true;
    for (int64_t run = 0; run < run_count; run++) {
        int64_t group = run / (run_count / groups);
        int64_t channel = transposed ? group * from.dims[1] + run % from.dims[1] : run;
        for (int64_t at = run * run_length; at < (run + 1) * run_length; at++) {
            finite &= store_finite(&to, at, sn_load_real(&from, at) * lines[channel].scale);
        }
    }
    return finite;
}

static bool shift_bias(const folding *fold, const line *lines, const sn_value *shifted) {
    const sn_value *bias = sn_node_input(fold->layer, SN_BIAS_INPUT);
    const sn_tensor to = sn_constant_tensor(shifted);
    bool finite = true;
    for (int64_t channel = 0; channel < fold->channels; channel++) {
        double old = bias != NULL ? element(bias, channel) : 0;
        finite &= store_finite(&to, channel, old * lines[channel].scale + lines[channel].shift);
    }
    return finite;
}

static snug_status apply_lines(const folding *fold, line *lines) {
    bool scales = false;
    bool shifts = sn_node_input(fold->layer, SN_BIAS_INPUT) != NULL;
    for (int64_t channel = 0; channel < fold->channels; channel++) {
        lines[channel] = line_at(fold, channel);
        scales |= lines[channel].scale != 1;
        shifts |= lines[channel].shift != 0;
    }
    sn_node *layer = fold->layer;
    sn_value *weights = layer->inputs[1];
    sn_value *bias = NULL;
    if (scales) {
        bool shared = sn_value_sole_user(weights) == NULL;
        if (!weights->is_constant || sn_node_input(layer, SN_RESIDUAL_INPUT) != NULL ||
            sn_type_count(&weights->type) == 0 ||
            (shared && sn_type_count(&weights->type) > LARGEST_DUPLICATE)) {
            return SNUG_OK;
        }
        SN_TRY(sn_graph_copy_constant(layer->graph, weights->name, &weights->type, NULL, &weights));
        if (!scale_weights(fold, lines, weights)) {
            return SNUG_OK;
        }
    }
    if (shifts) {
        const sn_type type = {weights->type.dtype, 1, {fold->channels}};
        SN_TRY(sn_graph_copy_constant(layer->graph, "bias", &type, NULL, &bias));
        if (!shift_bias(fold, lines, bias)) {
            return SNUG_OK;
        }
        SN_TRY(sn_node_set_input(layer, SN_BIAS_INPUT, bias));
    }
    SN_TRY(sn_node_set_input(layer, 1, weights));
    return sn_value_forward(fold->follower->outputs[0], fold->follower->inputs[fold->input]);
}

static bool find_layer(folding *fold) {
    fold->layer = sn_open_layer_behind(fold->follower->inputs[fold->input]);
    if (fold->layer == NULL) {
        return false;
    }
    const sn_type *output = &fold->layer->outputs[0]->type;
    const sn_value *bias = sn_node_input(fold->layer, SN_BIAS_INPUT);
    fold->channels = output->dims[sn_node_is(fold->layer, "Linear") ? output->rank - 1 : 1];
    return sn_dim_known(fold->channels) && sn_type_known(&fold->layer->inputs[1]->type) &&
           (bias == NULL || bias->is_constant) && is_per_channel(fold);
}

snug_status sn_fold_affine(sn_node *node) {
    bool either = sn_node_is(node, "Add") || sn_node_is(node, "Sub") || sn_node_is(node, "Mul");
    bool first = either || sn_node_is(node, "Div") || sn_node_is(node, "BatchNormalization");
    for (int input = 0; input < first + either; input++) {
        folding fold = {.follower = node, .input = input};
        if (!find_layer(&fold)) {
            continue;
        }
        line *lines = sn_alloc((size_t)fold.channels, sizeof *lines);
        snug_status status = lines != NULL ? apply_lines(&fold, lines) : sn_fail_host_memory();
        sn_free(lines);
        return status;
    }
    return SNUG_OK;
}
