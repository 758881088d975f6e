/* A channel shuffle of a concatenation, with a group per part, becomes one Concat that interleaves
 * the parts. It is written with the channels last, as convolutions have them. */
#include "ops/rules.h"
#include "passes/fuse/build.h"
#include "passes/fuse/match.h"
#include "passes/fuse/rules.h"

/* The Concat behind Reshape(Transpose(Reshape(.))), if that swaps groups with their channels. */
static const sn_node *shuffled_concat(const sn_node *node) {
    const sn_node *swap = sn_made_only_by(node->inputs[0], "Transpose");
    const sn_node *split = swap != NULL ? sn_made_only_by(swap->inputs[0], "Reshape") : NULL;
    const sn_node *concat = split != NULL ? sn_made_only_by(split->inputs[0], "Concat") : NULL;
    const sn_type *whole = &node->outputs[0]->type;
    if (concat == NULL || whole->rank < 3 || !sn_shape_computable(node, whole) ||
        !sn_type_same_shape(&concat->outputs[0]->type, whole) ||
        sn_node_axis(concat, 0, whole->rank) != 1) {
        return NULL;
    }
    const sn_type *groups = &split->outputs[0]->type;
    if (groups->rank != whole->rank + 1 || groups->dims[0] != whole->dims[0] ||
        groups->dims[1] != concat->input_count || !sn_same_tail(groups, whole, whole->rank - 2)) {
        return NULL;
    }
    int64_t order[SN_MAX_RANK];
    sn_transpose_order(swap, order);
    bool matches = sn_order_moves(order, groups->rank, 1, 2);
    sn_type part = *whole;
    part.dims[1] = groups->dims[2];
    for (int i = 0; i < concat->input_count; i++) {
        matches &= sn_type_same_shape(&concat->inputs[i]->type, &part);
    }
    return matches && sn_shape_computable(node, &part) ? concat : NULL;
}

/* `parts` has room for the Concat's inputs. */
static snug_status interleave(sn_node *node, const sn_node *concat, sn_value **parts) {
    const sn_type *whole = &node->outputs[0]->type;
    int last = whole->rank - 1;
    int64_t order[SN_MAX_RANK];
    sn_type shape = {0};
    sn_moving_order(whole->rank, 1, last, order);
    for (int i = 0; i < concat->input_count; i++) {
        parts[i] = concat->inputs[i];
        SN_TRY(sn_view_transposed(node, order, &parts[i]));
        shape = parts[i]->type;
        shape.dims[shape.rank++] = 1;
        SN_TRY(sn_view_reshaped(node, &shape, &parts[i]));
    }
    sn_node *joined = NULL;
    SN_TRY(sn_insert_node(node, "Concat", parts, concat->input_count, &joined));
    SN_TRY(sn_node_set_int(joined, "axis", whole->rank));
    SN_TRY(sn_node_infer(joined));

    sn_value *result = joined->outputs[0];
    shape.rank = whole->rank;
    shape.dims[last] = whole->dims[1];
    SN_TRY(sn_view_reshaped(node, &shape, &result));
    sn_moving_order(whole->rank, last, 1, order);
    SN_TRY(sn_view_transposed(node, order, &result));
    return sn_value_forward(node->outputs[0], result);
}

snug_status sn_fuse_shuffle(sn_node *node) {
    const sn_node *concat = sn_node_is(node, "Reshape") ? shuffled_concat(node) : NULL;
    if (concat == NULL) {
        return SNUG_OK;
    }
    sn_value **parts = sn_alloc((size_t)concat->input_count, sizeof(sn_value *));
    snug_status status = parts != NULL ? interleave(node, concat, parts) : sn_fail_host_memory();
    sn_free(parts);
    return status;
}
