/* ScaledAttention, which has fast kernels, from an Attention node that uses none of the rarer
 * options. Its causal and boolean masks become terms to add. */
#include <math.h>

#include "passes/fuse/build.h"
#include "passes/fuse/rules.h"
#include "passes/infer.h"

enum {
    QUERIES,
    KEYS,
    VALUES,
    MASK
};

static bool has_plain_options(const sn_node *node) {
    for (int i = 1; i < node->output_count; i++) {
        if (sn_value_used(node->outputs[i])) {
            return false;
        }
    }
    return node->input_count <= MASK + 1 && !(sn_node_float(node, "softcap", 0) > 0) &&
           sn_node_int(node, "left_window_size", -1) < 0 &&
           sn_node_int(node, "right_window_size", -1) < 0;
}

/* An operand's shape as [batch, heads, length, width]. Another rank says that it has none. */
static sn_type by_heads(const sn_node *node, int input) {
    sn_type type = node->inputs[input]->type;
    int64_t heads = sn_node_int(node, input == QUERIES ? "q_num_heads" : "kv_num_heads", 0);
    if (type.rank != 3 || heads < 1 || !sn_dim_known(type.dims[2]) ||
        !sn_shape_computable(node, &type)) {
        return type;
    }
    return (sn_type){type.dtype, 4, {type.dims[0], heads, type.dims[1], type.dims[2] / heads}};
}

static bool has_plain_shapes(const sn_node *node, const sn_type *types, const sn_type *triangle) {
    const sn_type *queries = &types[QUERIES];
    const sn_type *keys = &types[KEYS];
    const sn_value *mask = sn_node_input(node, MASK);
    return queries->rank == 4 && keys->rank == 4 && types[VALUES].rank == 4 &&
           sn_dim_known(queries->dims[1]) && queries->dims[1] <= UINT16_MAX &&
           sn_dim_known(keys->dims[1]) && keys->dims[1] > 0 &&
           types[VALUES].dims[1] == keys->dims[1] && sn_dim_known(queries->dims[3]) &&
           queries->dims[3] > 0 && queries->dtype == types[VALUES].dtype &&
           (mask == NULL ||
            (mask->type.rank > 0 && !sn_dtype_is_integer(mask->type.dtype) &&
             (mask->type.dims[mask->type.rank - 1] == keys->dims[2] ||
              (sn_shape_computable(node, &mask->type) && sn_shape_computable(node, triangle))))) &&
           (sn_node_int(node, "is_causal", 0) == 0 || sn_shape_computable(node, triangle));
}

static const int64_t swapped_heads[] = {0, 2, 1, 3};

static snug_status split_heads(sn_node *before, const sn_type *type, sn_value **value) {
    if ((*value)->type.rank == 4) {
        return SNUG_OK;
    }
    const sn_dim *dims = type->dims;
    SN_TRY(sn_view_reshaped(
        before, &(sn_type){.rank = 4, .dims = {dims[0], dims[2], dims[1], dims[3]}}, value));
    return sn_view_transposed(before, swapped_heads, value);
}

/* A mask may stop short of the last keys, which it then hides. */
static snug_status cover_keys(sn_node *before, sn_dim keys, sn_value **mask) {
    int rank = (*mask)->type.rank;
    sn_dim covered = (*mask)->type.dims[rank - 1];
    if (covered == keys) {
        return SNUG_OK;
    }
    sn_dims *dims = before->graph->model->dims;
    sn_dim pads[2 * SN_MAX_RANK] = {0};
    pads[2 * rank - 1] = sn_dim_max(dims, sn_dim_sub(dims, keys, covered), 0);
    sn_value *inputs[] = {*mask, NULL, NULL};
    SN_TRY(sn_insert_dimensions(before, &(sn_type){SNUG_INT64, 1, {2 * (sn_dim)rank}}, pads,
                                &inputs[1]));
    SN_TRY(sn_make_scalar(before->graph, (*mask)->type.dtype, -INFINITY, &inputs[2]));
    return sn_insert_value(before, "Pad", inputs, 3, mask);
}

static snug_status repeat_heads(sn_node *before, int64_t heads, sn_value **value) {
    int64_t own = (*value)->type.dims[1];
    if (!sn_dim_conflict(own, heads)) {
        return SNUG_OK;
    }
    sn_type type = {.dtype = SNUG_INT64, .rank = 1, .dims = {heads}};
    sn_value *inputs[] = {*value, NULL};
    SN_TRY(sn_graph_copy_constant(before->graph, before->name, &type, NULL, &inputs[1]));
    for (int64_t head = 0; head < heads; head++) {
        ((int64_t *)inputs[1]->data->data)[head] = head / (heads / own);
    }
    sn_node *gather = NULL;
    SN_TRY(sn_insert_node(before, "Gather", inputs, 2, &gather));
    SN_TRY(sn_node_set_int(gather, "axis", 1));
    *value = gather->outputs[0];
    return sn_node_infer(gather);
}

static snug_status make_additive(sn_node *node, const sn_type *triangle, sn_value **mask) {
    sn_value *choices[] = {*mask, NULL, NULL};
    SN_TRY(sn_make_scalar(node->graph, triangle->dtype, 0, &choices[1]));
    SN_TRY(sn_make_scalar(node->graph, triangle->dtype, -INFINITY, &choices[2]));
    if (*mask != NULL && (*mask)->type.dtype == SNUG_BOOL) {
        SN_TRY(sn_insert_value(node, "Where", choices, 3, mask));
    }
    SN_TRY(*mask != NULL ? cover_keys(node, triangle->dims[1], mask) : SNUG_OK);
    if (sn_node_int(node, "is_causal", 0) == 0) {
        return SNUG_OK;
    }
    sn_value *upper[] = {choices[2], NULL};
    sn_value *terms[] = {NULL, *mask};
    SN_TRY(sn_view_expanded(node, triangle, &upper[0]));
    SN_TRY(sn_graph_ints(node->graph, &(int64_t){1}, 1, &upper[1]));
    SN_TRY(sn_insert_value(node, "Trilu", upper, 2, &terms[0]));
    *mask = terms[0];
    return terms[1] != NULL ? sn_insert_value(node, "Add", terms, 2, mask) : SNUG_OK;
}

snug_status sn_fuse_attention_operator(sn_node *node) {
    if (!sn_node_is(node, "Attention") || !has_plain_options(node)) {
        return SNUG_OK;
    }
    sn_value *inputs[] = {node->inputs[QUERIES], node->inputs[KEYS], node->inputs[VALUES],
                          sn_node_input(node, MASK)};
    const sn_type types[] = {by_heads(node, QUERIES), by_heads(node, KEYS), by_heads(node, VALUES)};
    const sn_type queries = types[QUERIES];
    const sn_type triangle = {queries.dtype, 2, {queries.dims[2], types[KEYS].dims[2]}};
    if (!has_plain_shapes(node, types, &triangle)) {
        return SNUG_OK;
    }
    for (int i = QUERIES; i <= VALUES; i++) {
        SN_TRY(split_heads(node, &types[i], &inputs[i]));
    }
    bool may_hide_all = inputs[MASK] != NULL;
    SN_TRY(repeat_heads(node, queries.dims[1], &inputs[KEYS]));
    SN_TRY(repeat_heads(node, queries.dims[1], &inputs[VALUES]));
    SN_TRY(make_additive(node, &triangle, &inputs[MASK]));
    sn_node *fused = NULL;
    SN_TRY(sn_insert_node(node, "ScaledAttention", inputs, inputs[MASK] != NULL ? 4 : 3, &fused));
    float scale = sn_node_float(node, "scale", 1 / sqrtf((float)queries.dims[3]));
    SN_TRY(sn_node_set_float(fused, "scale", scale));
    SN_TRY(may_hide_all ? sn_node_set_int(fused, "zero_if_hidden", 1) : SNUG_OK);
    if (node->inputs[QUERIES]->type.rank == 4) {
        return sn_node_supersede(fused, node->outputs[0]);
    }
    SN_TRY(sn_node_infer(fused));
    sn_value *result = fused->outputs[0];
    SN_TRY(sn_view_transposed(node, swapped_heads, &result));
    SN_TRY(sn_view_reshaped(node, &node->outputs[0]->type, &result));
    return sn_value_forward(node->outputs[0], result);
}
