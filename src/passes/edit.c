/* Inserting, replacing, removing and visiting nodes. */
#include "passes/edit.h"

#include <math.h>

#include "ops/element.h"
#include "ops/registry.h"

snug_status sn_insert_node(sn_node *before, const char *op_name, sn_value *const *inputs,
                           int input_count, sn_node **node) {
    SN_TRY(sn_graph_add_node(before->graph, before, sn_op_find(op_name), before->name, inputs,
                             input_count, 1, node));
    (*node)->fp32_required = before->fp32_required;
    return SNUG_OK;
}

snug_status sn_insert_value(sn_node *before, const char *op_name, sn_value *const *inputs,
                            int input_count, sn_value **value) {
    sn_node *node = NULL;
    SN_TRY(sn_insert_node(before, op_name, inputs, input_count, &node));
    *value = node->outputs[0];
    return sn_node_infer(node);
}

snug_status sn_node_supersede(sn_node *node, sn_value *old) {
    sn_value *value = node->outputs[0];
    value->type = old->type;
    value->symbols = old->symbols;
    value->name = old->name;
    value->fp32_in_file = old->fp32_in_file;
    return sn_value_forward(old, value);
}

/* A removed node has no use for `previous`, so that links the stack. */
static void push_if_dead(sn_node *node, sn_node **stack) {
    if (node == NULL || node->removed) {
        return;
    }
    for (int i = 0; i < node->output_count; i++) {
        if (sn_value_used(node->outputs[i])) {
            return;
        }
    }
    sn_node_remove(node);
    node->previous = *stack;
    *stack = node;
}

/* True if a node that had to be in fp32 went. */
static bool remove_dead_from(sn_node *node) {
    bool required = false;
    sn_node *stack = NULL;
    push_if_dead(node, &stack);
    while (stack != NULL) {
        const sn_node *removed = stack;
        stack = removed->previous;
        required |= removed->fp32_required;
        for (int i = 0; i < removed->input_count; i++) {
            sn_value *input = removed->inputs[i];
            if (input != NULL && !sn_value_used(input)) {
                sn_blob_release(input->data);
                input->data = NULL;
                push_if_dead(input->producer, &stack);
            }
        }
    }
    return required;
}

void sn_remove_if_dead(sn_node *node) {
    remove_dead_from(node);
}

snug_status sn_value_forward(sn_value *old, sn_value *value) {
    SN_TRY(sn_value_replace(old, value));
    if (remove_dead_from(old->producer) && value->producer != NULL) {
        value->producer->fp32_required = true;
    }
    return SNUG_OK;
}

void sn_remove_dead(sn_model *model) {
    for (size_t i = model->nodes.count; i > 0; i--) {
        sn_remove_if_dead(model->nodes.items[i - 1]);
    }
}

sn_tensor sn_constant_tensor(const sn_value *value) {
    return sn_tensor_dense(&value->type, SN_LAYOUT_ROW_MAJOR, value->data->data);
}

bool sn_value_scalar(const sn_value *value, double *number) {
    if (value == NULL || value->data == NULL || sn_type_count(&value->type) != 1) {
        return false;
    }
    const sn_tensor tensor = sn_constant_tensor(value);
    *number = sn_load_real(&tensor, 0);
    return true;
}

static double element_of(const sn_value *constant, int64_t index) {
    const sn_tensor tensor = sn_constant_tensor(constant);
    return sn_load_real(&tensor, index);
}

void sn_batch_norm_line(const sn_node *norm, int64_t channel, double *scale, double *shift) {
    enum {
        SCALE = 1,
        BIAS,
        MEAN,
        VARIANCE
    };
    sn_value *const *inputs = norm->inputs;
    double variance = element_of(inputs[VARIANCE], channel) + sn_node_float(norm, "epsilon", 1e-5f);
    *scale = element_of(inputs[SCALE], channel) / sqrt(variance);
    *shift = element_of(inputs[BIAS], channel) - element_of(inputs[MEAN], channel) * *scale;
}

static snug_status visit_graph(sn_graph *graph, sn_graph_visitor visitor, void *user) {
    SN_TRY(visitor(graph, user));
    SN_FOR_EACH_NODE (node, graph) {
        for (const sn_attribute *at = node->attributes; at != NULL; at = at->next) {
            if (at->kind == SN_ATTRIBUTE_GRAPH) {
                SN_TRY(visit_graph(sn_node_graph(node, at->name), visitor, user));
            }
        }
    }
    return SNUG_OK;
}

snug_status sn_visit_graphs(sn_model *model, sn_graph_visitor visitor, void *user) {
    return visit_graph(model->main, visitor, user);
}

typedef struct node_visit {
    sn_node_visitor visitor;
    void *user;
} node_visit;

static snug_status visit_nodes(sn_graph *graph, void *user) {
    const node_visit *visit = user;
    SN_FOR_EACH_NODE (node, graph) {
        SN_TRY(visit->visitor(node, visit->user));
    }
    return SNUG_OK;
}

snug_status sn_visit_nodes(sn_model *model, sn_node_visitor visitor, void *user) {
    return sn_visit_graphs(model, visit_nodes, &(node_visit){visitor, user});
}

snug_status sn_node_replace_constant(sn_node *node, int index, sn_value *value) {
    sn_value *old = node->inputs[index];
    SN_TRY(sn_node_set_input(node, index, value));
    if (!sn_value_used(old)) {
        sn_blob_release(old->data);
        old->data = NULL;
    }
    return SNUG_OK;
}
