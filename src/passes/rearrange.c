/* Shortens chains of reshapes and transposes.
 *
 * Either alone is a view, but a reshape that joins axes which a transpose has parted must copy.
 * So neighbours of one kind merge, and a reshape between two transposes, or a transpose between
 * two reshapes, moves aside where it can, for those two to meet. */
#include "passes/infer.h"
#include "passes/pipeline.h"

typedef struct permutation {
    int rank;
    int64_t axes[SN_MAX_RANK];
} permutation;

static bool has_computable_shape(const sn_value *value) {
    return value->type.rank != SN_UNKNOWN_RANK &&
           sn_dims_computable(value->graph->model, value->type.dims, value->type.rank);
}

static bool is_transposed(const sn_value *value) {
    return sn_node_is(value->producer, "Transpose") && value->type.rank != SN_UNKNOWN_RANK;
}

static bool is_reshaped(const sn_value *value) {
    return value->producer != NULL && (value->producer->op->flags & SN_OP_RESHAPES) &&
           has_computable_shape(value);
}

static sn_value *source_of(const sn_value *value) {
    return value->producer->inputs[0];
}

static permutation permutation_of(const sn_value *value) {
    size_t count = 0;
    const int64_t *listed = sn_node_ints(value->producer, "perm", &count);
    permutation order = {.rank = value->type.rank};
    for (int i = 0; i < order.rank; i++) {
        order.axes[i] = count == 0 ? order.rank - 1 - i : (listed[i] + order.rank) % order.rank;
    }
    return order;
}

/* Gives `*value` transposed, looking through a transpose that made it. */
static snug_status transpose(sn_node *before, permutation order, sn_value **value) {
    if (is_transposed(*value)) {
        const permutation inner = permutation_of(*value);
        for (int i = 0; i < order.rank; i++) {
            order.axes[i] = inner.axes[order.axes[i]];
        }
        *value = source_of(*value);
    }
    bool moves = false;
    for (int i = 0; i < order.rank; i++) {
        moves |= order.axes[i] != i;
    }
    if (!moves) {
        return SNUG_OK;
    }
    sn_node *node = NULL;
    SN_TRY(sn_insert_node(before, "Transpose", value, 1, &node));
    SN_TRY(sn_node_set_attribute(node, "perm", SN_ATTRIBUTE_INTS, order.axes, (size_t)order.rank));
    *value = node->outputs[0];
    return sn_node_infer(node);
}

/* Gives `*value` in a computable shape, looking through a reshape that made it. */
static snug_status reshape(sn_node *before, const sn_type *shape, sn_value **value) {
    if (is_reshaped(*value)) {
        *value = source_of(*value);
    }
    if (sn_type_same_shape(&(*value)->type, shape)) {
        return SNUG_OK;
    }
    const sn_type list = {.dtype = SNUG_INT64, .rank = 1, .dims = {shape->rank}};
    sn_value *operands[2] = {*value};
    sn_node *node = NULL;
    SN_TRY(sn_insert_dimensions(before, &list, shape->dims, &operands[1]));
    SN_TRY(sn_insert_node(before, "Reshape", operands, 2, &node));
    SN_TRY(sn_node_set_int(node, "allowzero", 1));
    *value = node->outputs[0];
    (*value)->type = operands[0]->type;
    sn_copy_shape(&(*value)->type, shape);
    return SNUG_OK;
}

/* How `fine` divides each axis of `coarse`: axis i becomes those from first[i] to first[i + 1]. */
typedef struct division {
    int first[SN_MAX_RANK + 1];
} division;

static bool find_division(sn_dims *dims, const sn_type *coarse, const sn_type *fine,
                          division *parts) {
    int next = 0;
    for (int axis = 0; axis < coarse->rank; axis++) {
        parts->first[axis] = next;
        sn_dim size = 1;
        while (size != coarse->dims[axis] && next < fine->rank) {
            size = sn_dim_mul(dims, size, fine->dims[next++]);
        }
        if (size != coarse->dims[axis]) {
            return false;
        }
    }
    parts->first[coarse->rank] = fine->rank;
    return coarse->rank > 0 && sn_dim_product(dims, fine->dims + next, fine->rank - next) == 1;
}

/* The permutation of the fine axes that moves them as `order` moves the coarse ones. */
static permutation refine(const permutation *order, const division *parts) {
    permutation fine = {0};
    for (int i = 0; i < order->rank; i++) {
        int64_t axis = order->axes[i];
        for (int part = parts->first[axis]; part < parts->first[axis + 1]; part++) {
            fine.axes[fine.rank++] = part;
        }
    }
    return fine;
}

static permutation invert(const permutation *order) {
    permutation inverse = {.rank = order->rank};
    for (int i = 0; i < order->rank; i++) {
        inverse.axes[order->axes[i]] = i;
    }
    return inverse;
}

/* Reshape, Transpose, and a Reshape that only divides axes: the division comes first. */
static snug_status divide_first(sn_node *node, sn_value **result) {
    const sn_type *shape = &node->outputs[0]->type;
    const sn_value *transposed = node->inputs[0];
    division parts;
    if (!find_division(node->graph->model->dims, &transposed->type, shape, &parts)) {
        return SNUG_OK;
    }
    const permutation order = permutation_of(transposed);
    const permutation undo = invert(&order);
    const permutation fine_undo = refine(&undo, &parts);
    sn_type divided = *shape;
    for (int i = 0; i < shape->rank; i++) {
        divided.dims[i] = shape->dims[fine_undo.axes[i]];
    }
    *result = source_of(transposed);
    SN_TRY(reshape(node, &divided, result));
    return transpose(node, invert(&fine_undo), result);
}

/* Transpose, a Reshape that only joins axes, and Transpose: the joining comes last. */
static snug_status join_last(sn_node *node, sn_value **result) {
    const sn_value *joined = node->inputs[0];
    division parts;
    if (!find_division(node->graph->model->dims, &joined->type, &source_of(joined)->type, &parts)) {
        return SNUG_OK;
    }
    const permutation order = permutation_of(node->outputs[0]);
    *result = source_of(joined);
    SN_TRY(transpose(node, refine(&order, &parts), result));
    return reshape(node, &node->outputs[0]->type, result);
}

static snug_status shorten(sn_node *node, sn_value **result) {
    sn_value *output = node->outputs[0];
    sn_value *input = node->inputs[0];
    bool private = sn_value_sole_user(input) == node;
    if (is_reshaped(output)) {
        if (is_reshaped(input)) {
            *result = input;
            return reshape(node, &output->type, result);
        }
        bool between = is_transposed(input) && private && is_reshaped(source_of(input));
        return between ? divide_first(node, result) : SNUG_OK;
    }
    if (is_reshaped(input) && private && is_transposed(source_of(input))) {
        return join_last(node, result);
    }
    *result = input;
    return transpose(node, permutation_of(output), result);
}

static snug_status rearrange_node(sn_node *node, void *user) {
    (void)user;
    sn_value *output = node->outputs[0];
    if (!is_reshaped(output) && !is_transposed(output)) {
        return SNUG_OK;
    }
    sn_value *result = NULL;
    SN_TRY(shorten(node, &result));
    if (result == NULL) {
        return SNUG_OK;
    }
    if (result->producer != NULL && !sn_value_used(result)) {
        return sn_node_supersede(result->producer, output);
    }
    return sn_value_forward(output, result);
}

snug_status sn_rearrange(sn_model *model) {
    return sn_visit_nodes(model, rearrange_node, NULL);
}
