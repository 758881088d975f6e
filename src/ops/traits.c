/* The trait functions that many operators share, and questions that traits answer about a node. */
#include "ops/traits.h"

#include <math.h>

#include "ops/elementwise/pointwise.h"

int sn_rows_broadcast(const sn_node *node, int axis, int input) {
    int own = axis - (node->outputs[0]->type.rank - node->inputs[input]->type.rank);
    return own >= 0 ? own : SN_ROWS_SHARED;
}

int sn_rows_per_sample(const sn_node *node, int axis, int input) {
    (void)node;
    if (axis != 0) {
        return SN_ROWS_MIXED;
    }
    return input == 0 ? 0 : SN_ROWS_SHARED;
}

int sn_rows_all_per_sample(const sn_node *node, int axis, int input) {
    (void)input;
    return sn_rows_per_sample(node, axis, 0);
}

int sn_rows_beside(int worked_axis, int axis, int input) {
    if (axis == worked_axis) {
        return SN_ROWS_MIXED;
    }
    return input == 0 ? axis : SN_ROWS_SHARED;
}

double sn_rereads_unbounded(const sn_node *node) {
    (void)node;
    return INFINITY;
}

static bool divides_integers(const sn_formula *formula) {
    for (int i = 0; i < formula->count; i++) {
        const sn_instruction *instruction = &formula->instructions[i];
        bool divides = instruction->code == SN_CODE_DIV || instruction->code == SN_CODE_FMOD;
        if (divides && !sn_dtype_is_real((snug_dtype)instruction->dtype)) {
            return true;
        }
    }
    return false;
}

bool sn_node_can_fault(const sn_node *node) {
    if (node->op->emit == NULL) {
        return (node->op->flags & SN_OP_CAN_FAULT) != 0;
    }
    sn_formula formula;
    return sn_node_formula(node, &formula) != SNUG_OK || divides_integers(&formula);
}
