/* An Einsum of two operands that sums over axes they share becomes a MatMul, for its fast kernels.
 */
#include <string.h>

#include "onnx/compose.h"
#include "ops/algebra/equation.h"

/* The output's last label that `own` has and `other` lacks, or -1. */
static int free_label(const sn_subscripts *output, const sn_subscripts *own,
                      const sn_subscripts *other) {
    for (int axis = output->rank - 1; axis >= 0; axis--) {
        int label = output->labels[axis];
        if (sn_subscripts_find(own, label) >= 0 && sn_subscripts_find(other, label) < 0) {
            return label;
        }
    }
    return -1;
}

static bool is_factor(const sn_subscripts *term, const sn_subscripts *summed) {
    bool fits = true;
    for (int axis = 0; axis < term->rank; axis++) {
        fits &= sn_subscripts_find(term, term->labels[axis]) == axis;
    }
    for (int axis = 0; axis < summed->rank; axis++) {
        fits &= sn_subscripts_find(term, summed->labels[axis]) >= 0;
    }
    return fits;
}

/* Gives `value` the axes of `wanted`. Those that it lacks get size 1, unless they lead. With
 * `has_ellipsis`, any number of axes come before those of `own`, and stay there. */
static sn_value *arranged(sn_onnx_draft *draft, sn_value *value, const sn_subscripts *own,
                          const sn_subscripts *wanted, bool has_ellipsis) {
    int64_t order[SN_MAX_RANK] = {0};
    int64_t added[SN_MAX_RANK];
    size_t rank = 0;
    size_t added_count = 0;
    for (int axis = 0; axis < wanted->rank; axis++) {
        int place = sn_subscripts_find(own, wanted->labels[axis]);
        if (place >= 0) {
            order[rank++] = place;
        } else if (rank > 0 || has_ellipsis) {
            added[added_count++] = axis - wanted->rank;
        }
    }
    value = sn_draft_transpose(draft, value, order, rank);
    value = has_ellipsis ? sn_draft_with_int(draft, value, "last_axes", 1) : value;
    if (added_count == 0) {
        return value;
    }
    return SN_APPLY(draft, "Unsqueeze", value, sn_draft_ints(draft, added, added_count));
}

static sn_subscripts with_matrix(sn_subscripts batch, int rows, int columns) {
    batch.labels[batch.rank++] = (uint8_t)rows;
    batch.labels[batch.rank++] = (uint8_t)columns;
    return batch;
}

/* The batch, one label, and then all those that are summed. */
static sn_subscripts with_sum(sn_subscripts batch, int label, const sn_subscripts *summed) {
    batch.labels[batch.rank++] = (uint8_t)label;
    for (int axis = 0; axis < summed->rank; axis++) {
        batch.labels[batch.rank++] = summed->labels[axis];
    }
    return batch;
}

/* Merges the last `count` axes into one, after they have been broadcast with those of `other`. */
static sn_value *merged(sn_onnx_draft *draft, sn_value *value, sn_value *other, int count) {
    value = SN_APPLY(draft, "Expand", value, sn_draft_sizes(draft, other, -count, SN_MAX_RANK));
    sn_value *last = sn_draft_sizes(draft, value, -count, SN_MAX_RANK);
    return SN_RESHAPE(draft, value, sn_draft_sizes(draft, value, 0, -count),
                      SN_APPLY(draft, "ReduceProd", last));
}

/* Which of the two inputs and the output have an ellipsis. False unless each comes first in its
 * term, and the output has one just if an input does. */
static bool find_ellipses(const char *text, bool found[3]) {
    int term = 0;
    bool has_label = false;
    for (; *text != '\0' && term < 3; text++) {
        if (*text == '.' && has_label) {
            return false;
        }
        bool ends_term = *text == ',' || *text == '>';
        found[term] |= *text == '.';
        has_label = !ends_term && (has_label || (*text != '.' && *text != ' '));
        term += ends_term;
    }
    bool in_inputs = found[0] || found[1];
    found[2] |= term < 2 && in_inputs;
    return found[2] == in_inputs;
}

snug_status sn_lower_einsum(sn_onnx_draft *draft) {
    sn_node *node = draft->node;
    SN_TRY(sn_node_check(node));
    const char *text = sn_node_string(node, "equation", "");
    sn_equation equation;
    bool ellipses[3] = {false};
    if (node->input_count != 2 || !find_ellipses(text, ellipses) ||
        sn_equation_parse(text, 2, NULL, &equation) != SNUG_OK || equation.summed.rank == 0) {
        return SNUG_OK;
    }
    const sn_subscripts *terms = equation.inputs;
    const sn_subscripts *summed = &equation.summed;
    int rows = free_label(&equation.output, &terms[0], &terms[1]);
    int columns = free_label(&equation.output, &terms[1], &terms[0]);
    if (rows < 0 || columns < 0 || equation.output.rank - 1 + summed->rank > SN_MAX_RANK ||
        !is_factor(&terms[0], summed) || !is_factor(&terms[1], summed)) {
        return SNUG_OK;
    }
    sn_subscripts batch = {0};
    for (int axis = 0; axis < equation.output.rank; axis++) {
        uint8_t label = equation.output.labels[axis];
        if (label != rows && label != columns) {
            batch.labels[batch.rank++] = label;
        }
    }
    const sn_subscripts left = with_sum(batch, rows, summed);
    const sn_subscripts right = summed->rank == 1 ? with_matrix(batch, summed->labels[0], columns)
                                                  : with_sum(batch, columns, summed);
    const sn_subscripts product = with_matrix(batch, rows, columns);
    sn_value *first = arranged(draft, node->inputs[0], &terms[0], &left, ellipses[0]);
    sn_value *second = arranged(draft, node->inputs[1], &terms[1], &right, ellipses[1]);
    if (summed->rank > 1) {
        sn_value *transposed = merged(draft, second, first, summed->rank);
        first = merged(draft, first, second, summed->rank);
        second = sn_draft_with_int(draft, SN_TRANSPOSE(draft, transposed, 1, 0), "last_axes", 1);
    }
    draft->results[0] = arranged(draft, SN_APPLY(draft, "MatMul", first, second), &product,
                                 &equation.output, ellipses[2]);
    sn_node_remove_attribute(node, "equation");
    return sn_draft_discard(draft, 1);
}
