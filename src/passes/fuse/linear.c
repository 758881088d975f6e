/* MatMuls by a constant become Linear, and views around a Linear move to where they are free. */
#include <math.h>

#include "ops/conv/epilogue.h"
#include "ops/evaluate.h"
#include "passes/fuse/build.h"
#include "passes/fuse/match.h"
#include "passes/fuse/rules.h"

/* A matrix with more elements is not stored twice, once in each order. */
#define LARGEST_DUPLICATE ((int64_t)1 << 18)

static bool is_convertible(sn_use use) {
    return sn_node_is(use.node, "MatMul") && use.input == 1 && sn_fusable(use.node->inputs[0]);
}

static snug_status transpose_matrix(const sn_value *matrix, sn_value **transposed) {
    const sn_dim *dims = matrix->type.dims;
    const sn_type type = {matrix->type.dtype, 2, {dims[1], dims[0]}};
    SN_TRY(sn_graph_copy_constant(matrix->graph, matrix->name, &type, NULL, transposed));
    const sn_tensor to = sn_constant_tensor(*transposed);
    const sn_tensor from = {matrix->data->data, type.dtype, 2, {dims[1], dims[0]}, {1, dims[1]}};
    sn_host_copy(&to, &from);
    return SNUG_OK;
}

/* Converts all the MatMuls by this matrix at once, so that they go on sharing it. */
snug_status sn_make_linear(sn_node *node) {
    sn_value *matrix = sn_node_is(node, "MatMul") ? node->inputs[1] : NULL;
    if (matrix == NULL || !matrix->is_constant || matrix->type.rank != 2 ||
        sn_type_count(&matrix->type) == 0) {
        return SNUG_OK;
    }
    bool stays = matrix->output_uses > 0;
    for (size_t i = 0; i < matrix->uses.count; i++) {
        stays |= !is_convertible(matrix->uses.items[i]);
    }
    if (stays && sn_type_count(&matrix->type) > LARGEST_DUPLICATE) {
        return SNUG_OK;
    }
    sn_value *weights = NULL;
    SN_TRY(transpose_matrix(matrix, &weights));
    for (size_t i = 0; i < matrix->uses.count;) {
        if (!is_convertible(matrix->uses.items[i])) {
            i++;
            continue;
        }
        sn_node *product = matrix->uses.items[i].node;
        sn_node *linear = NULL;
        SN_TRY(sn_insert_node(product, "Linear", (sn_value *[]){product->inputs[0], weights}, 2,
                              &linear));
        SN_TRY(sn_node_supersede(linear, product->outputs[0]));
        i = 0;
    }
    return SNUG_OK;
}

/* A Linear's weights take a scalar by which its rows were multiplied, as QuickGELU leaves one. It
 * must be between a half and one: then no weight overflows, and the rows are at most twice as
 * large without it. */
snug_status sn_fold_input_scale(sn_node *node) {
    if (!sn_node_is(node, "Linear") || node->quantised) {
        return SNUG_OK;
    }
    const sn_affine rows = sn_scaling_of(node->inputs[0]);
    const sn_value *old = node->inputs[1];
    if (fabs(rows.scale) < 0.5 || !(fabs(rows.scale) < 1) || !old->is_constant ||
        old->type.dtype != SNUG_FLOAT32 || sn_value_sole_user(old) == NULL) {
        return SNUG_OK;
    }
    sn_value *weights = NULL;
    SN_TRY(sn_graph_copy_constant(node->graph, old->name, &old->type, old->data->data, &weights));
    float *numbers = weights->data->data;
    for (int64_t at = 0, count = sn_type_count(&old->type); at < count; at++) {
        numbers[at] *= (float)rows.scale;
    }
    sn_node *scaling = node->inputs[0]->producer;
    SN_TRY(sn_node_replace_constant(node, 1, weights));
    SN_TRY(sn_node_set_input(node, 0, rows.base));
    sn_remove_if_dead(scaling);
    return SNUG_OK;
}

/* Gives a Linear, whose only user is `user`, the same rows in another arrangement. */
static snug_status change_rows(sn_node *linear, sn_node *user, sn_value *rows) {
    sn_node *earlier = linear->inputs[0]->producer;
    sn_node_move_before(linear, user);
    SN_TRY(sn_node_set_input(linear, 0, rows));
    sn_remove_if_dead(earlier);
    return sn_node_infer(linear);
}

/* Reshape(Linear(Reshape(x))) is Linear(Reshape(x)), as when an exporter flattens for a Gemm. */
static snug_status hoist_reshape(sn_node *linear, sn_node *reshape) {
    sn_value *rows = linear->inputs[0];
    sn_type shape = reshape->outputs[0]->type;
    shape.dims[shape.rank - 1] = rows->type.dims[rows->type.rank - 1];
    if (!sn_shape_computable(reshape, &shape)) {
        return SNUG_OK;
    }
    SN_TRY(sn_view_reshaped(reshape, &shape, &rows));
    SN_TRY(change_rows(linear, reshape, rows));
    return sn_value_forward(reshape->outputs[0], linear->outputs[0]);
}

/* Rows that were gathered from a transposed tensor may as well be taken in their final order. */
static snug_status hoist_transpose(sn_node *linear, sn_node *transpose) {
    sn_value *rows = linear->inputs[0];
    int64_t order[SN_MAX_RANK];
    sn_transpose_order(transpose, order);
    SN_TRY(sn_view_transposed(transpose, order, &rows));
    SN_TRY(change_rows(linear, transpose, rows));
    return sn_value_forward(transpose->outputs[0], linear->outputs[0]);
}

/* A Linear reads dense rows, while the split of its columns into heads is a view in any order. */
static snug_status sink_transpose(sn_node *linear, sn_node *split) {
    const sn_node *transpose = linear->inputs[0]->producer;
    int64_t order[SN_MAX_RANK];
    sn_transpose_order(transpose, order);
    SN_TRY(change_rows(linear, split, transpose->inputs[0]));
    sn_value *result = linear->outputs[0];
    SN_TRY(sn_view_transposed(split, order, &result));
    return sn_node_set_input(split, 0, result);
}

static bool splits_columns(const sn_node *reshape) {
    sn_type before = reshape->inputs[0]->type;
    sn_type after = reshape->outputs[0]->type;
    bool grows = after.rank > before.rank;
    after.rank = --before.rank;
    return grows && sn_type_same_shape(&before, &after);
}

static bool comes_from_transpose(const sn_value *value) {
    const sn_node *reshape = sn_made_by_reshape(value);
    return sn_made_by(reshape != NULL ? reshape->inputs[0] : value, "Transpose") != NULL;
}

/* Between them, these spare every copy in attention that puts the sequence before the batch. */
snug_status sn_straighten_rows(sn_node *node) {
    sn_node *linear = sn_made_only_by(sn_node_input(node, 0), "Linear");
    if (linear == NULL || sn_node_input(linear, SN_RESIDUAL_INPUT) != NULL) {
        return SNUG_OK;
    }
    const sn_value *rows = linear->inputs[0];
    if (sn_transposes_rows(node) && comes_from_transpose(rows)) {
        return hoist_transpose(linear, node);
    }
    if (sn_made_by_reshape(node->outputs[0]) == NULL) {
        return SNUG_OK;
    }
    if (sn_same_tail(&node->inputs[0]->type, &node->outputs[0]->type, 1)) {
        return sn_made_by_reshape(rows) != NULL ? hoist_reshape(linear, node) : SNUG_OK;
    }
    bool sinks = sn_transposes_rows(rows->producer) && splits_columns(node) &&
                 !comes_from_transpose(rows->producer->inputs[0]);
    return sinks ? sink_transpose(linear, node) : SNUG_OK;
}
