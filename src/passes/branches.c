/* Rewrites at the border between an If and its branches. */
#include "passes/branches.h"

#include "passes/infer.h"

sn_graph *sn_branch(const sn_node *node, int index) {
    return sn_node_graph(node, index == 0 ? "then_branch" : "else_branch");
}

static snug_status pass_in(sn_value *inner, const sn_value *outer) {
    sn_graph *branch = inner->graph;
    inner->type = outer->type;
    inner->symbols = outer->symbols;
    if (!outer->is_constant || !sn_value_used(inner)) {
        return SNUG_OK;
    }
    sn_value *copy = NULL;
    SN_TRY(sn_graph_add_constant(branch, outer->name, &outer->type, outer->data, &copy));
    return sn_value_replace(inner, copy);
}

snug_status sn_enter_branches(sn_node *node) {
    for (int index = 0; index < SN_BRANCH_COUNT; index++) {
        const sn_graph *branch = sn_branch(node, index);
        for (size_t i = 0; i < branch->inputs.count; i++) {
            SN_TRY(pass_in(branch->inputs.items[i], node->inputs[i + 1]));
        }
    }
    return SNUG_OK;
}

snug_status sn_prune_captures(sn_node *node) {
    sn_graph *first = sn_branch(node, 0);
    sn_graph *second = sn_branch(node, 1);
    size_t kept = 0;
    for (size_t i = 0; i < first->inputs.count; i++) {
        sn_value *outer = node->inputs[i + 1];
        bool read = sn_value_used(first->inputs.items[i]) || sn_value_used(second->inputs.items[i]);
        SN_TRY(sn_node_set_input(node, (int)i + 1, NULL));
        if (!read) {
            sn_remove_if_dead(outer->producer);
            continue;
        }
        first->inputs.items[kept] = first->inputs.items[i];
        second->inputs.items[kept] = second->inputs.items[i];
        SN_TRY(sn_node_set_input(node, (int)++kept, outer));
    }
    first->inputs.count = kept;
    second->inputs.count = kept;
    node->input_count = (int)kept + 1;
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
    sn_graph *branch = sn_branch(node, index);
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
