/* Folds a 16-bit LayerNormalization into the Linears around it, as ops/linalg/row_moments.h
 * describes. A Linear must make its input, and only Linears may read its result: as their rows, or
 * as a residual. Views that only rearrange the rows may lie between, and the moments then pass
 * through the same. */
#include <math.h>
#include <string.h>

#include "ops/conv/epilogue.h"
#include "ops/evaluate.h"
#include "ops/fused/fused.h"
#include "passes/fuse/build.h"
#include "passes/fuse/match.h"
#include "passes/fuse/rules.h"

enum {
    WEIGHTS = 1,
    NORM_SCALE = 1,
    NORM_SHIFT,
};

/* Folded weights and biases must stay below this to fit float16. */
#define LARGEST_TERM 6e4F

/* A Linear that reads the norm, and what it gets if that is as its rows. */
typedef struct norm_reader {
    sn_use first; /* of the norm's result: by the Linear, or by a view before it */
    sn_use use;   /* by the Linear */
    sn_value *weights;
    sn_value *bias;
} norm_reader;

static bool rearranges_rows(const sn_node *node) {
    if (node == NULL || node->output_count != 1) {
        return false;
    }
    const sn_value *result = node->outputs[0];
    return sn_transposes_rows(node) ||
           (sn_made_by_reshape(result) != NULL && sn_shape_computable(node, &result->type) &&
            sn_same_tail(&node->inputs[0]->type, &result->type, 1));
}

static sn_value *before_views(sn_value *value) {
    for (int i = 0; i < SN_LONGEST_MATCH && rearranges_rows(value->producer); i++) {
        value = value->producer->inputs[0];
    }
    return value;
}

static sn_use beyond_views(sn_use use) {
    for (int i = 0; i < SN_LONGEST_MATCH && use.input == 0 && rearranges_rows(use.node) &&
                    sn_value_sole_user(use.node->outputs[0]) != NULL;
         i++) {
        use = use.node->outputs[0]->uses.items[0];
    }
    return use;
}

/* Takes the moments of `origin` through the views that lead from it to `rows`. */
static snug_status follow_views(sn_node *before, const sn_value *origin, const sn_value *rows,
                                sn_value **moments) {
    if (rows == origin) {
        return SNUG_OK;
    }
    const sn_node *view = rows->producer;
    SN_TRY(follow_views(before, origin, view->inputs[0], moments));
    if (sn_node_is(view, "Transpose")) {
        int64_t order[SN_MAX_RANK];
        sn_transpose_order(view, order);
        return sn_view_transposed(before, order, moments);
    }
    sn_type shape = rows->type;
    shape.dims[shape.rank - 1] = (*moments)->type.dims[(*moments)->type.rank - 1];
    SN_TRY(sn_view_reshaped(before, &shape, moments));
    /* The host's nodes have been marked already. */
    const sn_node *reshape = sn_made_by_reshape(*moments);
    if (reshape != NULL && reshape->inputs[1]->producer != NULL) {
        reshape->inputs[1]->producer->on_host = true;
        reshape->inputs[1]->on_host = true;
    }
    return SNUG_OK;
}

static bool is_plain_linear(const sn_node *node) {
    return sn_node_is(node, "Linear") && node->inputs[WEIGHTS]->is_constant &&
           sn_type_count(&node->inputs[WEIGHTS]->type) > 0 &&
           sn_dtype_is_half(node->outputs[0]->type.dtype) &&
           node->inputs[0]->type.dtype == node->outputs[0]->type.dtype;
}

static bool can_give_moments(const sn_node *linear) {
    return is_plain_linear(linear) &&
           linear->inputs[WEIGHTS]->type.dims[0] % SN_FUSED_MULTIPLE == 0 &&
           linear->inputs[WEIGHTS]->type.dims[1] % SN_FUSED_MULTIPLE == 0;
}

static bool can_take_norm(sn_use use) {
    const sn_node *linear = use.node;
    if (!is_plain_linear(linear) || sn_node_input(linear, SN_MOMENTS_INPUT) != NULL ||
        (sn_node_input(linear, SN_RESIDUAL_INPUT) != NULL &&
         before_views(linear->inputs[0]) == before_views(linear->inputs[SN_RESIDUAL_INPUT]))) {
        return false;
    }
    if (use.input == SN_RESIDUAL_INPUT) {
        sn_residual_use how = sn_node_residual_use(linear);
        bool is_last = how == SN_RESIDUAL_LATE || (how == SN_RESIDUAL_EARLY &&
                                                   sn_node_activation(linear).code == SN_CODE_NONE);
        return is_last && sn_node_input(linear, SN_AFFINE_INPUT) == NULL;
    }
    const sn_value *bias = sn_node_input(linear, SN_BIAS_INPUT);
    return use.input == 0 && sn_value_sole_user(linear->inputs[WEIGHTS]) != NULL &&
           (bias == NULL || bias->is_constant);
}

/* Copies a constant's elements as floats. For NULL they are zero. */
static void copy_floats(const sn_value *constant, float *to, int64_t count) {
    if (constant == NULL) {
        memset(to, 0, (size_t)count * sizeof *to);
        return;
    }
    const sn_tensor floats = {to, SNUG_FLOAT32, 1, {count}, {1}};
    const sn_tensor from = {constant->data->data, constant->type.dtype, 1, {count}, {1}};
    sn_host_copy(&floats, &from);
}

/* The norm's scales, then its shifts. */
static snug_status make_affine(const sn_node *norm, sn_value **affine) {
    int64_t length = norm->inputs[NORM_SCALE]->type.dims[0];
    const sn_type type = {SNUG_FLOAT32, 2, {2, length}};
    SN_TRY(sn_graph_copy_constant(norm->graph, norm->name, &type, NULL, affine));
    float *terms = (*affine)->data->data;
    copy_floats(norm->inputs[NORM_SCALE], terms, length);
    copy_floats(sn_node_input(norm, NORM_SHIFT), terms + length, length);
    return SNUG_OK;
}

/* Folds the norm into the weights of one output column. False if they would not fit float16. */
static bool fold_column(float *weights, float *bias, const float *affine, int64_t depth) {
    double shift = *bias;
    double sum = 0;
    for (int64_t k = 0; k < depth; k++) {
        shift += weights[k] * affine[depth + k];
        weights[k] *= affine[k];
        sum += weights[k];
    }
    float mean = (float)(sum / (double)depth);
    int fits = fabs(shift) < LARGEST_TERM;
    for (int64_t k = 0; k < depth; k++) {
        weights[k] -= mean;
        fits &= fabsf(weights[k]) < LARGEST_TERM;
    }
    *bias = (float)shift;
    return fits != 0;
}

static snug_status fold_weights(norm_reader *reader, const sn_value *affine, bool *fits) {
    const sn_node *linear = reader->use.node;
    const sn_value *old = linear->inputs[WEIGHTS];
    int64_t columns = old->type.dims[0];
    int64_t depth = old->type.dims[1];
    const sn_type matrix = {SNUG_FLOAT32, 2, {columns, depth}};
    const sn_type vector = {SNUG_FLOAT32, 1, {columns}};
    SN_TRY(sn_graph_copy_constant(linear->graph, old->name, &matrix, NULL, &reader->weights));
    SN_TRY(sn_graph_copy_constant(linear->graph, "bias", &vector, NULL, &reader->bias));
    float *weights = reader->weights->data->data;
    float *bias = reader->bias->data->data;
    copy_floats(old, weights, columns * depth);
    copy_floats(sn_node_input(linear, SN_BIAS_INPUT), bias, columns);
    for (int64_t column = 0; column < columns; column++) {
        *fits &= fold_column(weights + column * depth, bias + column, affine->data->data, depth);
    }
    return SNUG_OK;
}

static snug_status give_moments(sn_node *linear, sn_value **moments) {
    if (linear->output_count > SN_MOMENTS_OUTPUT) {
        *moments = linear->outputs[SN_MOMENTS_OUTPUT];
        return SNUG_OK;
    }
    SN_TRY(sn_node_add_output(linear, moments));
    sn_type type = linear->outputs[0]->type;
    type.dtype = SNUG_FLOAT32;
    type.dims[type.rank - 1] = 2 * sn_moments_parts(type.dims[type.rank - 1]);
    (*moments)->type = type;
    return SNUG_OK;
}

static snug_status take_norm(const norm_reader *reader, const sn_node *norm, sn_value *affine,
                             sn_value *moments) {
    sn_node *linear = reader->use.node;
    SN_TRY(follow_views(linear, norm->outputs[0], linear->inputs[reader->use.input], &moments));
    SN_TRY(sn_node_set_input(reader->first.node, reader->first.input, norm->inputs[0]));
    SN_TRY(sn_node_set_input(linear, SN_MOMENTS_INPUT, moments));
    SN_TRY(sn_node_set_float(linear, "epsilon", sn_node_float(norm, "epsilon", 1e-5F)));
    if (reader->use.input == 0) {
        SN_TRY(sn_node_replace_constant(linear, WEIGHTS, reader->weights));
        return sn_node_set_input(linear, SN_BIAS_INPUT, reader->bias);
    }
    SN_TRY(sn_node_set_input(linear, SN_AFFINE_INPUT, affine));
    SN_TRY(sn_node_set_int(linear, "residual_use", SN_RESIDUAL_LATE));
    return sn_node_set_int(linear, "norms_residual", 1);
}

static bool can_fold(const sn_node *norm) {
    if (!sn_node_is(norm, "LayerNormalization") || !sn_normalizes_last_axis(norm)) {
        return false;
    }
    const sn_value *origin = before_views(norm->inputs[0]);
    const sn_value *result = norm->outputs[0];
    bool fits = can_give_moments(origin->producer) && origin->graph == norm->graph &&
                result->output_uses == 0 && result->uses.count <= SN_LONGEST_MATCH;
    for (size_t i = 0; fits && i < result->uses.count; i++) {
        const sn_use use = beyond_views(result->uses.items[i]);
        fits = can_take_norm(use) && use.node->graph == norm->graph;
    }
    return fits;
}

snug_status sn_fold_norm_into_linears(sn_node *node) {
    if (!can_fold(node)) {
        return SNUG_OK;
    }
    norm_reader readers[SN_LONGEST_MATCH] = {0};
    size_t count = node->outputs[0]->uses.count;
    sn_value *affine = NULL;
    bool fits = true;
    SN_TRY(make_affine(node, &affine));
    for (size_t i = 0; i < count; i++) {
        readers[i].first = node->outputs[0]->uses.items[i];
        readers[i].use = beyond_views(readers[i].first);
        SN_TRY(readers[i].use.input == 0 ? fold_weights(&readers[i], affine, &fits) : SNUG_OK);
    }
    if (!fits) {
        return SNUG_OK;
    }
    sn_value *moments = NULL;
    const sn_value *origin = before_views(node->inputs[0]);
    SN_TRY(give_moments(origin->producer, &moments));
    SN_TRY(follow_views(node, origin, node->inputs[0], &moments));
    for (size_t i = 0; i < count; i++) {
        SN_TRY(take_norm(&readers[i], node, affine, moments));
    }
    sn_remove_if_dead(node);
    return SNUG_OK;
}
