/* The verifier: checks what graph.h promises, so that a faulty pass is caught where it acts. */
#include "ir/debug.h"

typedef struct value_state {
    bool defined;
    size_t uses;
    int output_uses;
} value_state;

static snug_status broken(const sn_value *value, const char *how) {
    return sn_fail(SNUG_INTERNAL_ERROR, "the value \"%s\" %s", value->name, how);
}

static snug_status check_available(const sn_graph *graph, const sn_value *value,
                                   const value_state *states) {
    if (value->graph != graph) {
        return broken(value, "is used outside its graph");
    }
    if (!value->is_constant && !states[value->id].defined) {
        return broken(value, "is used before it is computed");
    }
    return SNUG_OK;
}

static snug_status verify_graph(const sn_graph *graph, value_state *states);

static snug_status verify_node(const sn_node *node, value_state *states) {
    for (int i = 0; i < node->input_count; i++) {
        if (node->inputs[i] != NULL) {
            SN_TRY(check_available(node->graph, node->inputs[i], states));
            states[node->inputs[i]->id].uses++;
        }
    }
    for (int i = 0; i < node->output_count; i++) {
        if (node->outputs[i]->producer != node || node->outputs[i]->is_constant) {
            return broken(node->outputs[i], "has two sources");
        }
        states[node->outputs[i]->id].defined = true;
    }
    for (const sn_attribute *at = node->attributes; at != NULL; at = at->next) {
        if (at->kind == SN_ATTRIBUTE_GRAPH) {
            SN_TRY(verify_graph(at->data, states));
        }
    }
    return sn_node_check(node) == SNUG_OK ? SNUG_OK : SNUG_INTERNAL_ERROR;
}

static snug_status verify_uses(const sn_value *value, value_state *states) {
    value_state *state = &states[value->id];
    if (state->uses == SIZE_MAX) {
        return SNUG_OK;
    }
    if (state->uses != value->uses.count || state->output_uses != value->output_uses) {
        return broken(value, "has a wrong count of uses");
    }
    for (size_t i = 0; i < value->uses.count; i++) {
        sn_use use = value->uses.items[i];
        if (use.node->removed || sn_node_input(use.node, use.input) != value) {
            return broken(value, "lists a use that does not exist");
        }
    }
    state->uses = SIZE_MAX;
    return SNUG_OK;
}

static snug_status verify_graph(const sn_graph *graph, value_state *states) {
    for (size_t i = 0; i < graph->inputs.count; i++) {
        states[graph->inputs.items[i]->id].defined = true;
    }
    SN_FOR_EACH_NODE (node, graph) {
        SN_TRY_IN(verify_node(node, states), "at node \"%s\"", node->name);
    }
    for (size_t i = 0; i < graph->outputs.count; i++) {
        SN_TRY(check_available(graph, graph->outputs.items[i], states));
        states[graph->outputs.items[i]->id].output_uses++;
    }
    SN_FOR_EACH_NODE (node, graph) {
        for (int i = 0; i < node->input_count; i++) {
            SN_TRY(node->inputs[i] != NULL ? verify_uses(node->inputs[i], states) : SNUG_OK);
        }
        for (int i = 0; i < node->output_count; i++) {
            SN_TRY(verify_uses(node->outputs[i], states));
        }
    }
    return SNUG_OK;
}

snug_status sn_graph_verify(const sn_graph *graph) {
    value_state *states = sn_alloc(graph->model->values.count, sizeof *states);
    if (states == NULL) {
        return sn_fail_host_memory();
    }
    snug_status status = verify_graph(graph, states);
    sn_free(states);
    return status;
}
