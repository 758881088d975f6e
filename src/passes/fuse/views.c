/* Reshape, Transpose, Reshape, where the last only splits axes, becomes Reshape, Transpose.
 *
 * Exporters merge the batch with the heads, transpose, and part them again. The merged form of a
 * strided tensor needs a copy; without it, both steps are views. */
#include "passes/fuse/build.h"
#include "passes/fuse/match.h"
#include "passes/fuse/rules.h"

/* Finds the run of `fine` axes that each `coarse` axis splits into: it begins at starts[axis]. */
static bool find_runs(sn_dims *dims, const sn_type *coarse, const sn_type *fine,
                      int starts[SN_MAX_RANK + 1]) {
    int next = 0;
    for (int axis = 0; axis < coarse->rank; axis++) {
        starts[axis] = next;
        sn_dim product = 1;
        do {
            if (next == fine->rank) {
                return false;
            }
            product = sn_dim_mul(dims, product, fine->dims[next++]);
        } while (product != coarse->dims[axis]);
    }
    starts[coarse->rank] = next;
    return next == fine->rank;
}

snug_status sn_split_before_transposing(sn_node *node) {
    const sn_type *fine = &node->outputs[0]->type;
    const sn_node *transpose = sn_made_by_reshape(node->outputs[0]) != NULL
                                   ? sn_made_only_by(node->inputs[0], "Transpose")
                                   : NULL;
    int starts[SN_MAX_RANK + 1];
    if (transpose == NULL || sn_made_by_reshape(transpose->inputs[0]) == NULL ||
        !sn_shape_computable(node, fine) ||
        !find_runs(node->graph->model->dims, &node->inputs[0]->type, fine, starts)) {
        return SNUG_OK;
    }
    int coarse_rank = node->inputs[0]->type.rank;
    int64_t coarse_order[SN_MAX_RANK];
    int64_t destinations[SN_MAX_RANK];
    sn_transpose_order(transpose, coarse_order);
    sn_invert_order(coarse_order, coarse_rank, destinations);

    sn_type split = {0};
    int64_t order[SN_MAX_RANK] = {0};
    for (int source = 0; source < coarse_rank; source++) {
        int64_t run = destinations[source];
        for (int axis = starts[run]; axis < starts[run + 1]; axis++) {
            order[axis] = split.rank;
            split.dims[split.rank++] = fine->dims[axis];
        }
    }
    sn_value *value = transpose->inputs[0];
    SN_TRY(sn_view_reshaped(node, &split, &value));
    SN_TRY(sn_view_transposed(node, order, &value));
    return sn_value_forward(node->outputs[0], value);
}
