/* Chooses the nodes that the planner evaluates.
 *
 * A node can be one if shapes and constants alone decide its result. It is one if that result
 * decides a shape, or is small. A large result that only kernels read, such as a mask, is cheaper
 * to compute on the device than to send there. */
#include "ops/control/control.h"
#include "passes/infer.h"
#include "passes/pipeline.h"

static bool reads_only_host(const sn_node *node) {
    if (node->op->flags & (SN_OP_CONTROL | SN_OP_SHAPE_ONLY | SN_OP_CUSTOM)) {
        return (node->op->flags & SN_OP_SHAPE_ONLY) != 0;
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

/* A capture is on the host if the value that it stands for is; an iteration's number always is. */
static void share_places(const sn_node *node) {
    for (int index = 0; index < sn_body_count(node); index++) {
        for (int i = node->op == &sn_if_op; i < node->input_count; i++) {
            bool captured = i >= sn_first_capture(node);
            sn_body_input(node, index, i)->on_host =
                captured ? node->inputs[i]->on_host : i < SN_LOOP_FIRST_CARRIED;
        }
    }
}

static bool holds_integers(const sn_value *value) {
    return value->kind == SN_VALUE_TENSOR && !sn_dtype_is_real(value->type.dtype);
}

/* Sizes that a loop works out from a table of integers cost one wait if the table is fetched, and
 * one in every iteration if they are computed on the device. */
static void offer_integers(const sn_graph *body) {
    for (size_t i = 0; i < body->inputs.count; i++) {
        sn_value *input = body->inputs.items[i];
        input->on_host |= holds_integers(input);
    }
}

static snug_status mark_possible(sn_node *node, void *user) {
    (void)user;
    place(node, reads_only_host(node));
    share_places(node);
    if (node->op == &sn_loop_op) {
        offer_integers(sn_body(node, 0));
    }
    return SNUG_OK;
}

static bool is_needed(const sn_value *value) {
    for (size_t i = 0; i < value->uses.count; i++) {
        const sn_use use = value->uses.items[i];
        bool computes = use.node->on_host && !(use.node->op->flags & SN_OP_SHAPE_ONLY);
        if (computes || sn_op_reads_on_host(use.node->op, use.input)) {
            return true;
        }
        for (int index = 0; index < sn_body_count(use.node); index++) {
            if (is_needed(sn_body_input(use.node, index, use.input))) {
                return true;
            }
        }
    }
    return false;
}

/* `condition` is a loop body's first output, which the planner needs too. */
static void keep_needed(const sn_graph *graph, const sn_value *condition) {
    for (sn_node *node = graph->last; node != NULL; node = node->previous) {
        for (int index = 0; index < sn_body_count(node); index++) {
            const sn_graph *body = sn_body(node, index);
            keep_needed(body, node->op == &sn_loop_op ? body->outputs.items[0] : NULL);
        }
        bool needed = false;
        for (int i = 0; node->on_host && i < node->output_count; i++) {
            needed |= node->outputs[i] == condition || is_needed(node->outputs[i]);
        }
        place(node, needed);
    }
}

static snug_status add_small(sn_node *node, void *user) {
    (void)user;
    bool measures = (node->op->flags & SN_OP_SHAPE_ONLY) != 0;
    place(node, node->on_host || measures || (reads_only_host(node) && is_small(node)));
    share_places(node);
    for (int i = sn_first_capture(node); node->op == &sn_loop_op && i < node->input_count; i++) {
        sn_value *inner = sn_body_input(node, 0, i);
        inner->on_host |= holds_integers(inner) && is_needed(inner);
    }
    return SNUG_OK;
}

snug_status sn_mark_host(sn_model *model) {
    SN_TRY(sn_visit_nodes(model, mark_possible, NULL));
    keep_needed(model->main, NULL);
    return sn_visit_nodes(model, add_small, NULL);
}

static bool is_on_device(const sn_value *value) {
    return value != NULL && !value->is_constant && !value->on_host;
}

bool sn_input_waits(const sn_node *node, int input) {
    return is_on_device(node->inputs[input]) && sn_needs_on_host(node, input);
}

bool sn_bodies_wait(const sn_node *node) {
    for (int index = 0; index < sn_body_count(node); index++) {
        SN_FOR_EACH_NODE (inner, sn_body(node, index)) {
            if (sn_node_waits(inner)) {
                return true;
            }
        }
    }
    return node->op == &sn_loop_op && is_on_device(sn_body(node, 0)->outputs.items[0]);
}

bool sn_node_waits(const sn_node *node) {
    for (int i = 0; i < node->input_count; i++) {
        if (sn_input_waits(node, i)) {
            return true;
        }
    }
    return sn_bodies_wait(node);
}
