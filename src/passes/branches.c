/* Rewrites at the border between an If or a Loop and its bodies. */
#include "passes/branches.h"

/* A carried value's type nearly always settles in two. */
#define MOST_ROUNDS 4

static void take_outline(sn_value *inner, const sn_value *outer) {
    inner->kind = outer->kind;
    inner->type = outer->type;
}

static snug_status pass_in(sn_value *inner, const sn_value *outer) {
    take_outline(inner, outer);
    inner->symbols = outer->symbols;
    if (!outer->is_constant || !sn_value_used(inner)) {
        return SNUG_OK;
    }
    sn_value *copy = NULL;
    SN_TRY(sn_graph_add_constant(inner->graph, outer->name, &outer->type, outer->data, &copy));
    return sn_value_replace(inner, copy);
}

static snug_status enter(sn_node *node, int rounds);

/* Changes no node. Loops within get no rounds of their own, which would multiply with depth. */
static snug_status infer_graph(sn_graph *graph) {
    SN_FOR_EACH_NODE (node, graph) {
        SN_TRY(sn_body_count(node) > 0 ? enter(node, 0) : SNUG_OK);
        for (int index = 0; node->op == &sn_if_op && index < sn_body_count(node); index++) {
            SN_TRY(infer_graph(sn_body(node, index)));
        }
        SN_TRY(sn_node_infer(node));
    }
    return SNUG_OK;
}

/* A size that an earlier round has given up on already is no news. */
static bool claims_less(const sn_outline *joined, const sn_value *inner, const sn_value *first) {
    bool less = joined->kind != inner->kind || joined->type.rank != inner->type.rank;
    for (int axis = 0; !less && axis < inner->type.rank; axis++) {
        sn_dim size = inner->type.dims[axis];
        bool claimed = sn_dim_computable(inner->graph->model->dims, size) ||
                       (inner->kind == SN_VALUE_TENSOR && size == first->type.dims[axis]);
        less = claimed && joined->type.dims[axis] != size;
    }
    return less;
}

static snug_status widen_carried(const sn_node *loop, int index, bool *changed) {
    const sn_graph *body = sn_body(loop, 0);
    sn_value *inner = body->inputs.items[SN_LOOP_FIRST_CARRIED + index];
    sn_outline joined = sn_outline_of(inner);
    const sn_outline next = sn_outline_of(body->outputs.items[1 + index]);
    if (sn_outline_join(body->model->dims, &joined, &next) != SNUG_OK) {
        sn_prefix_message("Loop node \"%s\": carried value %d", loop->name, index);
        return SNUG_INVALID_MODEL;
    }
    if (claims_less(&joined, inner, loop->inputs[SN_LOOP_FIRST_CARRIED + index])) {
        inner->kind = joined.kind;
        inner->type = joined.type;
        *changed = true;
    }
    return SNUG_OK;
}

/* Starts from the first iteration's types, and widens them until the body keeps to them. */
static snug_status settle_carried(sn_node *loop, int rounds) {
    sn_graph *body = sn_body(loop, 0);
    sn_value **carried = body->inputs.items + SN_LOOP_FIRST_CARRIED;
    for (int i = 0; i < loop->output_count; i++) {
        take_outline(carried[i], loop->inputs[SN_LOOP_FIRST_CARRIED + i]);
    }
    bool changed = true;
    for (int round = 0; changed && round < SN_MAX(rounds, 1); round++) {
        changed = false;
        SN_TRY(infer_graph(body));
        for (int i = 0; i < loop->output_count; i++) {
            SN_TRY(widen_carried(loop, i, &changed));
        }
    }
    for (int i = 0; changed && i < loop->output_count; i++) {
        carried[i]->type.rank = SN_UNKNOWN_RANK;
        carried[i]->kind =
            carried[i]->kind == SN_VALUE_TENSOR ? SN_VALUE_TENSOR : SN_VALUE_SEQUENCE;
    }
    return SNUG_OK;
}

static snug_status enter(sn_node *node, int rounds) {
    for (int index = 0; index < sn_body_count(node); index++) {
        for (int i = sn_first_capture(node); i < node->input_count; i++) {
            SN_TRY(pass_in(sn_body_input(node, index, i), node->inputs[i]));
        }
    }
    return node->op == &sn_loop_op ? settle_carried(node, rounds) : SNUG_OK;
}

snug_status sn_enter_bodies(sn_node *node) {
    return enter(node, MOST_ROUNDS);
}

snug_status sn_prune_captures(sn_node *node) {
    int skipped = node->op == &sn_if_op;
    int kept = sn_first_capture(node);
    for (int i = kept; i < node->input_count; i++) {
        sn_value *outer = node->inputs[i];
        bool read = false;
        for (int index = 0; index < sn_body_count(node); index++) {
            sn_value *inner = sn_body_input(node, index, i);
            sn_body(node, index)->inputs.items[kept - skipped] = inner;
            read |= sn_value_used(inner);
        }
        SN_TRY(sn_node_set_input(node, i, NULL));
        if (read) {
            SN_TRY(sn_node_set_input(node, kept++, outer));
        } else {
            sn_remove_if_dead(outer->producer);
        }
    }
    for (int index = 0; index < sn_body_count(node); index++) {
        sn_body(node, index)->inputs.count = (size_t)(kept - skipped);
    }
    node->input_count = kept;
    return SNUG_OK;
}

static void adopt(sn_graph *graph, sn_value *const *values, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (values[i] != NULL) {
            values[i]->graph = graph;
        }
    }
}

static void splice_after(sn_node *node, sn_graph *branch) {
    sn_graph *graph = node->graph;
    SN_FOR_EACH_NODE (inner, branch) {
        inner->graph = graph;
        adopt(graph, inner->inputs, (size_t)inner->input_count);
        adopt(graph, inner->outputs, (size_t)inner->output_count);
    }
    if (branch->first != NULL) {
        branch->first->previous = node;
        branch->last->next = node->next;
        *(node->next != NULL ? &node->next->previous : &graph->last) = branch->last;
        node->next = branch->first;
        branch->first = NULL;
        branch->last = NULL;
    }
}

snug_status sn_inline_branch(sn_node *node, int index) {
    sn_graph *branch = sn_body(node, index);
    for (size_t i = 0; i < branch->inputs.count; i++) {
        SN_TRY(sn_value_replace(branch->inputs.items[i], node->inputs[i + 1]));
    }
    splice_after(node, branch);
    adopt(node->graph, branch->outputs.items, branch->outputs.count);
    for (size_t i = 0; i < branch->outputs.count; i++) {
        branch->outputs.items[i]->output_uses--;
        SN_TRY(sn_value_replace(node->outputs[i], branch->outputs.items[i]));
    }
    branch->outputs.count = 0;
    sn_remove_if_dead(node);
    return SNUG_OK;
}
