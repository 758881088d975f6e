/* Inserting views and constants. */
#include "passes/fuse/build.h"

#include <string.h>

#include "ops/element.h"
#include "ops/evaluate.h"
#include "passes/fuse/match.h"
#include "passes/infer.h"

bool sn_shape_computable(const sn_node *before, const sn_type *type) {
    return type->rank != SN_UNKNOWN_RANK &&
           sn_dims_computable(before->graph->model, type->dims, type->rank);
}

static snug_status insert_shape(sn_node *before, const sn_type *shape, sn_value **value) {
    const sn_type list = {SNUG_INT64, 1, {shape->rank}};
    return sn_insert_dimensions(before, &list, shape->dims, value);
}

snug_status sn_view_reshaped(sn_node *before, const sn_type *shape, sn_value **value) {
    for (int step = 0; step < SN_LONGEST_MATCH && !sn_type_same_shape(&(*value)->type, shape) &&
                       sn_made_by_reshape(*value) != NULL;
         step++) {
        *value = (*value)->producer->inputs[0];
    }
    if (sn_type_same_shape(&(*value)->type, shape)) {
        return SNUG_OK;
    }
    sn_node *node = NULL;
    sn_value *inputs[] = {*value, NULL};
    SN_TRY(insert_shape(before, shape, &inputs[1]));
    SN_TRY(sn_insert_node(before, "Reshape", inputs, 2, &node));
    SN_TRY(sn_node_set_int(node, "allowzero", 1));
    SN_TRY(sn_node_infer(node));
    *value = node->outputs[0];
    sn_copy_shape(&(*value)->type, shape);
    return SNUG_OK;
}

snug_status sn_view_expanded(sn_node *before, const sn_type *shape, sn_value **value) {
    if (sn_type_same_shape(&(*value)->type, shape)) {
        return SNUG_OK;
    }
    sn_value *inputs[] = {*value, NULL};
    SN_TRY(insert_shape(before, shape, &inputs[1]));
    return sn_insert_value(before, "Expand", inputs, 2, value);
}

snug_status sn_view_transposed(sn_node *before, const int64_t *order, sn_value **value) {
    int rank = (*value)->type.rank;
    int64_t earlier[SN_MAX_RANK];
    sn_moving_order(rank, 0, 0, earlier);
    if (sn_made_by(*value, "Transpose") != NULL) {
        sn_transpose_order((*value)->producer, earlier);
        *value = (*value)->producer->inputs[0];
    }
    int64_t both[SN_MAX_RANK];
    bool moves = false;
    for (int axis = 0; axis < rank; axis++) {
        both[axis] = earlier[order[axis]];
        moves |= both[axis] != axis;
    }
    if (!moves) {
        return SNUG_OK;
    }
    sn_node *node = NULL;
    SN_TRY(sn_insert_node(before, "Transpose", value, 1, &node));
    SN_TRY(sn_node_set_attribute(node, "perm", SN_ATTRIBUTE_INTS, both, (size_t)rank));
    *value = node->outputs[0];
    return sn_node_infer(node);
}

void sn_invert_order(const int64_t *order, int rank, int64_t inverse[SN_MAX_RANK]) {
    for (int axis = 0; axis < rank; axis++) {
        inverse[order[axis]] = axis;
    }
}

void sn_moving_order(int rank, int from, int to, int64_t order[SN_MAX_RANK]) {
    for (int axis = 0; axis < rank; axis++) {
        int among_others = axis - (axis > to);
        order[axis] = axis == to ? from : among_others + (among_others >= from);
    }
}

bool sn_order_moves(const int64_t *order, int rank, int from, int to) {
    int64_t moving[SN_MAX_RANK];
    sn_moving_order(rank, from, to, moving);
    return memcmp(order, moving, (size_t)rank * sizeof *order) == 0;
}

snug_status sn_make_scalar(sn_graph *graph, snug_dtype dtype, double number, sn_value **value) {
    SN_TRY(sn_graph_copy_constant(graph, "scalar", &(sn_type){.dtype = dtype}, NULL, value));
    const sn_tensor tensor = sn_constant_tensor(*value);
    sn_store_real(&tensor, 0, number);
    return SNUG_OK;
}

snug_status sn_settle_constant(sn_value **value) {
    sn_node *node = (*value)->producer;
    sn_fact facts[3];
    if (node->input_count > (int)SN_COUNT_OF(facts)) {
        return SNUG_OK;
    }
    for (int i = 0; i < node->input_count; i++) {
        if (!node->inputs[i]->is_constant) {
            return SNUG_OK;
        }
        facts[i] = (sn_fact){node->inputs[i]->type, node->inputs[i]->data->data, NULL};
    }
    const sn_type type = (*value)->type;
    SN_TRY(sn_graph_copy_constant(node->graph, (*value)->name, &type, NULL, value));
    SN_TRY(sn_evaluate(node, facts, &type, &(*value)->data->data));
    sn_node_remove(node);
    return SNUG_OK;
}
