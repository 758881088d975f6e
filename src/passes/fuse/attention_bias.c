/* Relative-position biases that are a term for each key's row plus a term for its column, as in
 * Segment Anything and MViT. Attention takes the two terms apart, so that their sum, which has an
 * element for every query and key, never exists. */
#include "passes/fuse/build.h"
#include "passes/fuse/match.h"
#include "passes/fuse/rules.h"

enum {
    MASK = 3,
    COLUMN_MASK
};

/* True if `term` has the shape of `whole`, but for a 1 on the axis that is `back` from the end. */
static bool is_term(const sn_value *term, const sn_type *whole, int back) {
    if (whole->rank < 3 || whole->dims[whole->rank - back] == 1) {
        return false;
    }
    sn_type expected = *whole;
    expected.dims[whole->rank - back] = 1;
    return sn_type_same_shape(&term->type, &expected);
}

/* Puts the term for rows first. False if the two are not such terms. */
static bool order_terms(sn_value *terms[2], const sn_type *whole) {
    if (is_term(terms[0], whole, 2)) {
        sn_value *columns = terms[0];
        terms[0] = terms[1];
        terms[1] = columns;
    }
    return is_term(terms[0], whole, 1) && is_term(terms[1], whole, 2);
}

/* Where the scores are spread over rows and columns to take one term after the other, they take
 * the sum of both instead, which leaves their matrices whole for sn_fuse_attention. */
snug_status sn_sum_position_terms(sn_node *node) {
    if (sn_made_by_reshape(node->outputs[0]) == NULL) {
        return SNUG_OK;
    }
    const sn_type *type = &node->outputs[0]->type;
    const sn_node *second = sn_made_only_by(node->inputs[0], "Add");
    const sn_node *first = second != NULL ? sn_made_only_by(second->inputs[0], "Add") : NULL;
    const sn_node *spread = first != NULL ? sn_made_by_reshape(first->inputs[0]) : NULL;
    if (spread == NULL || !sn_type_same_shape(&spread->inputs[0]->type, type) ||
        !sn_shape_computable(node, type)) {
        return SNUG_OK;
    }
    sn_value *terms[] = {first->inputs[1], second->inputs[1]};
    if (!order_terms(terms, &spread->outputs[0]->type)) {
        return SNUG_OK;
    }
    sn_value *addends[] = {spread->inputs[0], NULL};
    sn_node *sum = NULL;
    SN_TRY(sn_insert_value(node, "Add", terms, 2, &addends[1]));
    SN_TRY(sn_view_reshaped(node, type, &addends[1]));
    SN_TRY(sn_insert_node(node, "Add", addends, 2, &sum));
    return sn_node_supersede(sum, node->outputs[0]);
}

snug_status sn_split_attention_mask(sn_node *node) {
    const sn_value *mask = sn_node_is(node, "ScaledAttention") ? sn_node_input(node, MASK) : NULL;
    sn_node *reshape = sn_made_by_reshape(mask);
    const sn_node *sum = reshape != NULL ? sn_made_only_by(reshape->inputs[0], "Add") : NULL;
    if (mask == NULL || sum == NULL || mask->type.rank < 2 ||
        sn_node_input(node, COLUMN_MASK) != NULL) {
        return SNUG_OK;
    }
    const sn_type *whole = &sum->outputs[0]->type;
    const sn_type *keys = &node->inputs[1]->type;
    sn_value *terms[] = {sum->inputs[0], sum->inputs[1]};
    if (!order_terms(terms, whole) || !sn_shape_computable(node, whole) ||
        !sn_shape_computable(node, &mask->type) || keys->rank < 2) {
        return SNUG_OK;
    }
    const sn_dim *sides = &whole->dims[whole->rank - 2];
    sn_dim count = sn_dim_mul(node->graph->model->dims, sides[0], sides[1]);
    sn_type shape = mask->type;
    if (shape.dims[shape.rank - 1] != count || keys->dims[keys->rank - 2] != count) {
        return SNUG_OK;
    }
    for (int i = 0; i < 2; i++) {
        shape.dims[shape.rank - 1] = sides[i];
        SN_TRY(sn_view_reshaped(node, &shape, &terms[i]));
        SN_TRY(sn_node_set_input(node, MASK + i, terms[i]));
    }
    sn_remove_if_dead(reshape);
    return SNUG_OK;
}
