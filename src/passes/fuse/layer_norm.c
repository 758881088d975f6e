/* Normalisations that were written out. Over the last axes or any single one, the result is a
 * LayerNormalization. Over all but the batch and one more axis, it is a GroupNormalization. */
#include "passes/fuse/build.h"
#include "passes/fuse/match.h"
#include "passes/fuse/rules.h"

typedef struct norm {
    sn_value *x;
    unsigned axes;
    bool per_channel; /* the parameters vary along the channels, not the normalised axes */
    double epsilon;
    sn_value *scale; /* these two may be NULL */
    sn_value *bias;
    sn_value *result;
} norm;

/* What `value` is the mean of, with its axes kept; or NULL. */
static sn_value *averaged(const sn_value *value, unsigned *axes) {
    const sn_node *mean = sn_made_by(value, "ReduceMean");
    if (mean == NULL || sn_node_int(mean, "keepdims", 1) == 0 || !sn_fusable(mean->inputs[0])) {
        return NULL;
    }
    *axes = sn_reduced_axes(mean);
    return *axes != 0 ? mean->inputs[0] : NULL;
}

static sn_value *averaged_alike(const norm *found, const sn_value *value) {
    unsigned axes = 0;
    sn_value *input = averaged(value, &axes);
    return axes == found->axes ? input : NULL;
}

/* What `value` is a constant power of, or NULL. */
static sn_value *raised(const sn_value *value, double exponent) {
    const sn_node *power = sn_made_by(value, "Pow");
    double number = 0;
    bool found = power != NULL && sn_beside_scalar(power, &number) == power->inputs[0];
    return found && number == exponent ? power->inputs[0] : NULL;
}

static sn_value *squared(const sn_value *value) {
    const sn_node *product = sn_made_by(value, "Mul");
    bool found = product != NULL && product->inputs[0] == product->inputs[1];
    return found ? product->inputs[0] : raised(value, 2);
}

static sn_value *rooted(const sn_value *value) {
    const sn_node *root = sn_made_by(value, "Sqrt");
    return root != NULL ? root->inputs[0] : raised(value, 0.5);
}

/* v, where `value` is 1 / sqrt(v). */
static sn_value *inversely_rooted(const sn_value *value) {
    const sn_node *reciprocal = sn_made_by(value, "Reciprocal");
    const sn_node *quotient = sn_made_by(value, "Div");
    double number = 0;
    if (reciprocal != NULL) {
        return rooted(reciprocal->inputs[0]);
    }
    if (quotient != NULL && sn_beside_scalar(quotient, &number) == quotient->inputs[1]) {
        return number == 1 ? rooted(quotient->inputs[1]) : NULL;
    }
    return raised(value, -0.5);
}

static bool is_centred(const norm *found, const sn_value *value) {
    const sn_node *difference = sn_made_by(value, "Sub");
    return difference != NULL && difference->inputs[0] == found->x &&
           averaged_alike(found, difference->inputs[1]) == found->x;
}

/* mean((x - mean(x))^2), or mean(x^2) - mean(x)^2, plus epsilon. */
static bool read_variance(norm *found, const sn_value *value) {
    const sn_value *variance = sn_beside_scalar(sn_made_by(value, "Add"), &found->epsilon);
    const sn_node *difference = sn_made_by(variance, "Sub");
    if (difference != NULL) {
        return squared(averaged_alike(found, difference->inputs[0])) == found->x &&
               averaged_alike(found, squared(difference->inputs[1])) == found->x;
    }
    return is_centred(found, squared(averaged_alike(found, variance)));
}

/* The other input of a binary node that has `input`, or NULL. */
static sn_value *beside(const sn_node *node, const sn_value *input) {
    if (node == NULL || (node->inputs[0] != input && node->inputs[1] != input)) {
        return NULL;
    }
    return node->inputs[node->inputs[0] == input];
}

/* The one axis besides the batch that is not normalised, if at least two are; else 0. */
static int group_axis(const norm *found) {
    unsigned kept = ~found->axes & ((1u << found->x->type.rank) - 1);
    bool fits = (kept & 1) != 0 && __builtin_popcount(kept) == 2 && found->x->type.rank >= 4;
    return fits ? __builtin_ctz(kept - 1) : 0;
}

/* 2 if the axis after the groups holds each group's channels, as in [N, G, C / G, H, W] and
 * [N, H, W, G, C / G]; else 1, with a channel for each group. */
static int channel_axis_count(const norm *found) {
    const sn_type *type = &found->x->type;
    int axis = group_axis(found);
    bool follows =
        axis == 1 ? type->rank > 4 && sn_made_by_reshape(found->x) != NULL : axis == type->rank - 2;
    return follows && sn_dim_known(type->dims[axis + 1]) ? 2 : 1;
}

static bool is_parameter(const norm *found, const sn_value *value) {
    const sn_type *type = &found->x->type;
    if (!found->per_channel) {
        return sn_varies_only_along(value, type, found->axes);
    }
    /* Its elements must be in the channels' order: one for all, for each group, or for each. */
    unsigned groups = 1u << group_axis(found);
    return sn_varies_only_along(value, type, groups) ||
           (channel_axis_count(found) == 2 && sn_varies_only_along(value, type, 3 * groups) &&
            (type->dims[group_axis(found)] == 1 || !sn_varies_only_along(value, type, 2 * groups)));
}

/* 1 / sqrt(variance), perhaps times the scale. */
static bool read_factor(norm *found, const sn_value *value) {
    const sn_node *product = sn_made_by(value, "Mul");
    found->scale = NULL;
    for (int side = 0; product != NULL && side < 2; side++) {
        if (is_parameter(found, product->inputs[side])) {
            found->scale = product->inputs[side];
            return read_variance(found, inversely_rooted(product->inputs[1 - side]));
        }
    }
    return read_variance(found, inversely_rooted(value));
}

static bool read_centred(norm *found, const sn_value *value) {
    const sn_node *difference = sn_made_by(value, "Sub");
    found->x = difference != NULL ? averaged(difference->inputs[1], &found->axes) : NULL;
    return found->x != NULL && difference->inputs[0] == found->x;
}

/* Takes in a multiplication or an addition of a parameter that follows the result. */
static void absorb(norm *found, const char *op_name, sn_value **parameter) {
    const sn_node *user = sn_value_sole_user(found->result);
    sn_value *other = sn_node_is(user, op_name) ? beside(user, found->result) : NULL;
    if (*parameter == NULL && is_parameter(found, other)) {
        *parameter = other;
        found->result = user->outputs[0];
    }
}

/* (x - mean) / deviation, or (x - mean) * factor. */
static bool read_quotient(norm *found, const sn_node *node) {
    bool matched = sn_node_is(node, "Div") && read_centred(found, node->inputs[0]) &&
                   read_variance(found, rooted(node->inputs[1]));
    for (int side = 0; !matched && sn_node_is(node, "Mul") && side < 2; side++) {
        matched =
            read_centred(found, node->inputs[side]) && read_factor(found, node->inputs[1 - side]);
    }
    if (matched) {
        absorb(found, "Mul", &found->scale);
        absorb(found, "Add", &found->bias);
    }
    return matched;
}

/* TensorFlow's x * factor + (bias - mean * factor). */
static bool read_sum(norm *found, const sn_node *node) {
    for (int choice = 0; sn_node_is(node, "Add") && choice < 4; choice++) {
        const sn_node *product = sn_made_by(node->inputs[choice / 2], "Mul");
        const sn_node *offset = sn_made_by(node->inputs[1 - choice / 2], "Sub");
        if (product == NULL || offset == NULL) {
            continue;
        }
        const sn_value *factor = product->inputs[choice % 2];
        const sn_value *mean = beside(sn_made_by(offset->inputs[1], "Mul"), factor);
        found->x = product->inputs[1 - choice % 2];
        found->bias = offset->inputs[0];
        if (found->x != NULL && averaged(mean, &found->axes) == found->x &&
            is_parameter(found, found->bias) && read_factor(found, factor)) {
            return true;
        }
    }
    return false;
}

/* The parameter under the shape of the normalised axes alone; it shares the elements. */
static snug_status narrow_parameter(const norm *found, sn_value *parameter, sn_value **narrowed) {
    if (parameter == NULL) {
        return SNUG_OK;
    }
    sn_type type = {.dtype = parameter->type.dtype};
    for (int axis = 0; axis < found->x->type.rank; axis++) {
        int own = axis - (found->x->type.rank - parameter->type.rank);
        if ((found->axes >> axis & 1) != 0) {
            type.dims[type.rank++] = own >= 0 ? parameter->type.dims[own] : 1;
        }
    }
    return sn_graph_add_constant(parameter->graph, parameter->name, &type, parameter->data,
                                 narrowed);
}

static snug_status replace(const norm *found, bool is_trailing) {
    sn_node *last = found->result->producer;
    int rank = found->x->type.rank;
    int first_axis = __builtin_ctz(found->axes);
    int moved = is_trailing ? rank - 1 : first_axis;
    int64_t order[SN_MAX_RANK];
    sn_value *inputs[] = {found->x, NULL, NULL};
    sn_moving_order(rank, moved, rank - 1, order);
    SN_TRY(is_trailing ? SNUG_OK : sn_view_transposed(last, order, &inputs[0]));
    SN_TRY(narrow_parameter(found, found->scale, &inputs[1]));
    SN_TRY(narrow_parameter(found, found->bias, &inputs[2]));

    sn_node *fused = NULL;
    int count = inputs[2] != NULL ? 3 : inputs[1] != NULL ? 2 : 1;
    SN_TRY(sn_insert_node(last, "LayerNormalization", inputs, count, &fused));
    SN_TRY(sn_node_set_int(fused, "axis", is_trailing ? first_axis - rank : -1));
    SN_TRY(sn_node_set_float(fused, "epsilon", (float)found->epsilon));
    SN_TRY(sn_node_infer(fused));
    sn_value *result = fused->outputs[0];
    sn_moving_order(rank, rank - 1, moved, order);
    SN_TRY(sn_view_transposed(last, order, &result));
    return sn_value_forward(found->result, result);
}

/* The shape of x with its channels along one axis. */
static sn_type with_whole_channels(const norm *found) {
    sn_type shape = found->x->type;
    int axis = group_axis(found);
    if (channel_axis_count(found) == 2) {
        shape.dims[axis] = sn_dim_product(found->x->graph->model->dims, shape.dims + axis, 2);
        sn_type_drop_axis(&shape, axis + 1);
    }
    return shape;
}

static bool is_group_norm(const norm *found) {
    const sn_type *type = &found->x->type;
    return group_axis(found) > 0 && type->rank < SN_MAX_RANK &&
           sn_suits_channel_vector(with_whole_channels(found).dims[group_axis(found)]) &&
           sn_shape_computable(found->result->producer, type);
}

static snug_status replace_by_group_norm(const norm *found) {
    sn_node *last = found->result->producer;
    const sn_type shape = with_whole_channels(found);
    int axis = group_axis(found);
    int64_t order[SN_MAX_RANK];
    sn_value *inputs[] = {found->x, NULL, NULL};
    SN_TRY(sn_view_reshaped(last, &shape, &inputs[0]));
    sn_moving_order(shape.rank, axis, 1, order);
    SN_TRY(sn_view_transposed(last, order, &inputs[0]));
    SN_TRY(sn_channel_vector(last->graph, found->scale, 1, shape.dims[axis], &inputs[1]));
    SN_TRY(sn_channel_vector(last->graph, found->bias, 0, shape.dims[axis], &inputs[2]));

    sn_node *fused = NULL;
    SN_TRY(sn_insert_node(last, "GroupNormalization", inputs, 3, &fused));
    SN_TRY(sn_node_set_int(fused, "num_groups", found->x->type.dims[axis]));
    SN_TRY(sn_node_set_float(fused, "epsilon", (float)found->epsilon));
    SN_TRY(sn_node_infer(fused));
    sn_value *result = fused->outputs[0];
    sn_moving_order(shape.rank, 1, axis, order);
    SN_TRY(sn_view_transposed(last, order, &result));
    SN_TRY(sn_view_reshaped(last, &found->x->type, &result));
    return sn_value_forward(found->result, result);
}

static bool read_norm(norm *found, const sn_node *node) {
    return read_quotient(found, node) || read_sum(found, node);
}

snug_status sn_fuse_layer_norm(sn_node *node) {
    norm layer = {.result = node->outputs[0]};
    norm groups = {.result = node->outputs[0], .per_channel = true};
    bool is_layer_norm = read_norm(&layer, node);
    bool has_layer_parameters = is_layer_norm && (layer.scale != NULL || layer.bias != NULL);
    unsigned lowest = layer.axes & -layer.axes;
    bool is_trailing = is_layer_norm && layer.axes + lowest == 1u << layer.x->type.rank;
    if (!(has_layer_parameters && is_trailing) && read_norm(&groups, node) &&
        is_group_norm(&groups)) {
        return replace_by_group_norm(&groups);
    }
    return is_trailing || (is_layer_norm && layer.axes == lowest) ? replace(&layer, is_trailing)
                                                                  : SNUG_OK;
}
