/* Merges the reshapes that follow one another, and the transposes. */
#include "passes/fuse/build.h"
#include "passes/fuse/match.h"
#include "passes/pipeline.h"

static bool reshapes_again(const sn_node *node) {
    return sn_made_by_reshape(node->outputs[0]) != NULL &&
           sn_made_by_reshape(node->inputs[0]) != NULL &&
           sn_shape_computable(node, &node->outputs[0]->type);
}

static snug_status merge_at(sn_node *node, void *user) {
    (void)user;
    sn_value *output = node->outputs[0];
    sn_value *result = sn_node_input(node, 0);
    if (reshapes_again(node)) {
        SN_TRY(sn_view_reshaped(node, &output->type, &result));
    } else if (sn_node_is(node, "Transpose") && output->type.rank != SN_UNKNOWN_RANK) {
        int64_t order[SN_MAX_RANK];
        sn_transpose_order(node, order);
        SN_TRY(sn_view_transposed(node, order, &result));
    } else {
        return SNUG_OK;
    }
    bool is_new = result->producer != NULL && !sn_value_used(result);
    return is_new ? sn_node_supersede(result->producer, output) : sn_value_forward(output, result);
}

snug_status sn_merge_views(sn_model *model) {
    return sn_visit_nodes(model, merge_at, NULL);
}
