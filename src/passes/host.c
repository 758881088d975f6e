/* Chooses the nodes that the planner evaluates.
 *
 * A node can be one if shapes and constants alone decide its result. It is one if that result
 * decides a shape, or is small. A large result that only kernels read, such as a mask, is cheaper
 * to compute on the device than to send there. */
#include "passes/branches.h"
#include "passes/infer.h"
#include "passes/pipeline.h"

static bool reads_only_host(const sn_node *node) {
    if (node->op->flags & (SN_OP_CONTROL | SN_OP_SHAPE_ONLY)) {
        return !(node->op->flags & SN_OP_CONTROL);
    }
    for (int i = 0; i < node->input_count; i++) {
        const sn_value *input = node->inputs[i];
        if (input != NULL && !input->is_constant && !input->on_host) {
            return false;
        }
    }
    return true;
}

static void place(sn_node *node, bool on_host) {
    node->on_host = on_host;
    for (int i = 0; i < node->output_count; i++) {
        node->outputs[i]->on_host = on_host;
    }
}

static bool is_small(const sn_node *node) {
    for (int i = 0; i < node->output_count; i++) {
        const sn_type *type = &node->outputs[i]->type;
        if (!sn_type_known(type) || sn_type_count(type) > SN_MAX_SYMBOLS) {
            return false;
        }
    }
    return true;
}

/* A branch's inputs are on the host if the values that they stand for are. */
static void share_places(const sn_node *node) {
    for (int index = 0; sn_node_is(node, "If") && index < SN_BRANCH_COUNT; index++) {
        const sn_graph *branch = sn_branch(node, index);
        for (size_t i = 0; i < branch->inputs.count; i++) {
            branch->inputs.items[i]->on_host = node->inputs[i + 1]->on_host;
        }
    }
}

static snug_status mark_possible(sn_node *node, void *user) {
    (void)user;
    place(node, reads_only_host(node));
    share_places(node);
    return SNUG_OK;
}

static bool is_needed(const sn_value *value) {
    for (size_t i = 0; i < value->uses.count; i++) {
        const sn_use use = value->uses.items[i];
        bool computes = use.node->on_host && !(use.node->op->flags & SN_OP_SHAPE_ONLY);
        if (computes || sn_op_reads_on_host(use.node->op, use.input)) {
            return true;
        }
        for (int index = 0; sn_node_is(use.node, "If") && index < SN_BRANCH_COUNT; index++) {
            if (is_needed(sn_branch(use.node, index)->inputs.items[use.input - 1])) {
                return true;
            }
        }
    }
    return false;
}

static void keep_needed(const sn_graph *graph) {
    for (sn_node *node = graph->last; node != NULL; node = node->previous) {
        for (int index = 0; sn_node_is(node, "If") && index < SN_BRANCH_COUNT; index++) {
            keep_needed(sn_branch(node, index));
        }
        bool needed = false;
        for (int i = 0; node->on_host && i < node->output_count; i++) {
            needed |= is_needed(node->outputs[i]);
        }
        place(node, needed);
    }
}

static snug_status add_small(sn_node *node, void *user) {
    (void)user;
    bool measures = (node->op->flags & SN_OP_SHAPE_ONLY) != 0;
    place(node, node->on_host || measures || (reads_only_host(node) && is_small(node)));
    share_places(node);
    return SNUG_OK;
}

snug_status sn_mark_host(sn_model *model) {
    SN_TRY(sn_visit_nodes(model, mark_possible, NULL));
    keep_needed(model->main);
    return sn_visit_nodes(model, add_small, NULL);
}

bool sn_node_waits(const sn_node *node) {
    for (int i = 0; i < node->input_count; i++) {
        const sn_value *input = node->inputs[i];
        if (input != NULL && sn_op_reads_on_host(node->op, i) && !input->is_constant &&
            !input->on_host) {
            return true;
        }
    }
    return false;
}
