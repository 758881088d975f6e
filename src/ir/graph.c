/* Building and rewriting graphs. */
#include "ir/graph.h"

#include <string.h>

snug_status sn_model_create(sn_model **model) {
    *model = sn_alloc(1, sizeof **model);
    if (*model == NULL) {
        return sn_fail_host_memory();
    }
    if (sn_dims_create(&(*model)->dims) != SNUG_OK ||
        sn_graph_create(*model, &(*model)->main) != SNUG_OK) {
        sn_model_release(*model);
        *model = NULL;
        return sn_fail_host_memory();
    }
    return SNUG_OK;
}

void sn_model_release(sn_model *model) {
    if (model == NULL) {
        return;
    }
    for (size_t i = 0; i < model->values.count; i++) {
        sn_vector_release(&model->values.items[i]->uses);
        sn_blob_release(model->values.items[i]->data);
    }
    for (size_t i = 0; i < model->graphs.count; i++) {
        sn_vector_release(&model->graphs.items[i]->inputs);
        sn_vector_release(&model->graphs.items[i]->outputs);
        sn_vector_release(&model->graphs.items[i]->output_names);
    }
    sn_vector_release(&model->values);
    sn_vector_release(&model->nodes);
    sn_vector_release(&model->graphs);
    sn_dims_release(model->dims);
    sn_arena_release(&model->arena);
    sn_free(model);
}

static const char *copy_name(sn_model *model, const char *name) {
    return name != NULL ? sn_arena_string(&model->arena, name, strlen(name)) : "";
}

snug_status sn_graph_create(sn_model *model, sn_graph **graph) {
    *graph = sn_arena_alloc(&model->arena, 1, sizeof **graph);
    if (*graph == NULL) {
        return sn_fail_host_memory();
    }
    (*graph)->model = model;
    return sn_vector_push(&model->graphs, *graph);
}

/* `name` is the model's already; NULL means that copying it failed. */
static snug_status add_value(sn_graph *graph, const char *name, const sn_type *type,
                             sn_value **value) {
    sn_model *model = graph->model;
    *value = sn_arena_alloc(&model->arena, 1, sizeof **value);
    if (*value == NULL || name == NULL) {
        return sn_fail_host_memory();
    }
    **value = (sn_value){
        .name = name,
        .id = (uint32_t)model->values.count,
        .type = *type,
        .graph = graph,
    };
    return sn_vector_push(&model->values, *value);
}

snug_status sn_graph_add_input(sn_graph *graph, const char *name, const sn_type *type,
                               sn_value **value) {
    SN_TRY(add_value(graph, copy_name(graph->model, name), type, value));
    return sn_vector_push(&graph->inputs, *value);
}

snug_status sn_graph_add_output(sn_graph *graph, const char *name, sn_value *value) {
    const char *copy = copy_name(graph->model, name);
    if (copy == NULL) {
        return sn_fail_host_memory();
    }
    SN_TRY(sn_vector_push(&graph->output_names, copy));
    SN_TRY(sn_vector_push(&graph->outputs, value));
    value->output_uses++;
    return SNUG_OK;
}

void sn_graph_set_output(sn_graph *graph, size_t index, sn_value *value) {
    graph->outputs.items[index]->output_uses--;
    graph->outputs.items[index] = value;
    value->output_uses++;
}

snug_status sn_graph_add_constant(sn_graph *graph, const char *name, const sn_type *type,
                                  sn_blob *data, sn_value **value) {
    SN_TRY(add_value(graph, copy_name(graph->model, name), type, value));
    (*value)->is_constant = true;
    (*value)->data = sn_blob_retain(data);
    return SNUG_OK;
}

snug_status sn_graph_copy_constant(sn_graph *graph, const char *name, const sn_type *type,
                                   const void *elements, sn_value **value) {
    size_t size = 0;
    sn_blob *data = NULL;
    SN_TRY(sn_type_bytes(type, &size));
    SN_TRY(sn_blob_create(size, &data));
    if (elements != NULL) {
        memcpy(data->data, elements, size);
    }
    snug_status status = sn_graph_add_constant(graph, name, type, data, value);
    sn_blob_release(data);
    return status;
}

snug_status sn_graph_ints(sn_graph *graph, const int64_t *items, size_t count, sn_value **value) {
    const sn_type type = {.dtype = SNUG_INT64, .rank = 1, .dims = {(sn_dim)count}};
    return sn_graph_copy_constant(graph, "", &type, items, value);
}

static void link_node(sn_node *node, sn_node *before) {
    sn_graph *graph = node->graph;
    node->next = before;
    node->previous = before != NULL ? before->previous : graph->last;
    *(node->previous != NULL ? &node->previous->next : &graph->first) = node;
    *(before != NULL ? &before->previous : &graph->last) = node;
}

static void unlink_node(sn_node *node) {
    sn_graph *graph = node->graph;
    *(node->previous != NULL ? &node->previous->next : &graph->first) = node->next;
    *(node->next != NULL ? &node->next->previous : &graph->last) = node->previous;
}

static snug_status connect(sn_node *node, sn_value *const *inputs) {
    const sn_type untyped = {.rank = SN_UNKNOWN_RANK};
    for (int i = 0; i < node->output_count; i++) {
        SN_TRY(add_value(node->graph, node->name, &untyped, &node->outputs[i]));
        node->outputs[i]->producer = node;
    }
    for (int i = 0; i < node->input_count; i++) {
        SN_TRY(sn_node_set_input(node, i, inputs[i]));
    }
    return SNUG_OK;
}

snug_status sn_graph_add_node(sn_graph *graph, sn_node *before, const sn_op *op, const char *name,
                              sn_value *const *inputs, int input_count, int output_count,
                              sn_node **node) {
    sn_model *model = graph->model;
    if (op == NULL) {
        return sn_fail(SNUG_INTERNAL_ERROR, "node \"%s\" has no operator", name);
    }
    sn_node *added = sn_arena_alloc(&model->arena, 1, sizeof *added);
    if (added == NULL) {
        return sn_fail_host_memory();
    }
    *added = (sn_node){
        .op = op,
        .name = copy_name(model, name),
        .id = (uint32_t)model->nodes.count,
        .graph = graph,
        .input_count = input_count,
        .output_count = output_count,
        .inputs = sn_arena_alloc(&model->arena, (size_t)input_count, sizeof(sn_value *)),
        .outputs = sn_arena_alloc(&model->arena, (size_t)output_count, sizeof(sn_value *)),
    };
    if (added->name == NULL || added->inputs == NULL || added->outputs == NULL) {
        return sn_fail_host_memory();
    }
    SN_TRY(connect(added, inputs));
    SN_TRY(sn_vector_push(&model->nodes, added));
    while (before != NULL && before->removed) {
        before = before->next;
    }
    link_node(added, before);
    *node = added;
    return SNUG_OK;
}

snug_status sn_node_add_output(sn_node *node, sn_value **value) {
    size_t count = (size_t)node->output_count;
    sn_value **outputs = sn_arena_alloc(&node->graph->model->arena, count + 1, sizeof(sn_value *));
    if (outputs == NULL) {
        return sn_fail_host_memory();
    }
    SN_TRY(add_value(node->graph, node->name, &(sn_type){.rank = SN_UNKNOWN_RANK}, value));
    (*value)->producer = node;
    memcpy(outputs, node->outputs, count * sizeof(sn_value *));
    outputs[node->output_count++] = *value;
    node->outputs = outputs;
    return SNUG_OK;
}

sn_node *sn_node_following(const sn_node *node) {
    sn_node *next = node->next;
    while (next != NULL && next->removed) {
        next = next->next;
    }
    return next;
}

/* Searches from both ends, since passes drop uses in about the order they were made, or its
 * reverse, and a shared constant may have thousands. */
static void drop_use(sn_node *node, int input) {
    sn_value *value = node->inputs[input];
    if (value == NULL) {
        return;
    }
    sn_use *uses = value->uses.items;
    size_t count = value->uses.count;
    for (size_t i = 0; i < count; i++) {
        sn_use *use = &uses[i % 2 == 0 ? count - 1 - i / 2 : i / 2];
        if (use->node == node && use->input == input) {
            *use = uses[--value->uses.count];
            return;
        }
    }
}

void sn_node_remove(sn_node *node) {
    if (node->removed) {
        return;
    }
    for (int i = 0; i < node->input_count; i++) {
        drop_use(node, i);
    }
    unlink_node(node);
    node->removed = true;
}

void sn_node_move_before(sn_node *node, sn_node *before) {
    if (node != before) {
        unlink_node(node);
        link_node(node, before);
    }
}

snug_status sn_node_set_input(sn_node *node, int index, sn_value *value) {
    if (index >= node->input_count) {
        sn_arena *arena = &node->graph->model->arena;
        sn_value **inputs = sn_arena_alloc(arena, (size_t)index + 1, sizeof(sn_value *));
        if (inputs == NULL) {
            return sn_fail_host_memory();
        }
        memcpy(inputs, node->inputs, (size_t)node->input_count * sizeof(sn_value *));
        node->inputs = inputs;
        node->input_count = index + 1;
    }
    if (value != NULL) {
        SN_TRY(sn_vector_push(&value->uses, (sn_use){node, index}));
    }
    drop_use(node, index);
    node->inputs[index] = value;
    return SNUG_OK;
}

snug_status sn_value_rename(sn_value *value, const char *name) {
    const char *copy = copy_name(value->graph->model, name);
    if (copy == NULL) {
        return sn_fail_host_memory();
    }
    value->name = copy;
    return SNUG_OK;
}

snug_status sn_value_replace(sn_value *value, sn_value *replacement) {
    if (value == replacement) {
        return SNUG_OK;
    }
    SN_TRY(sn_vector_reserve(&replacement->uses, replacement->uses.count + value->uses.count));
    for (size_t i = 0; i < value->uses.count; i++) {
        sn_use use = value->uses.items[i];
        use.node->inputs[use.input] = replacement;
        replacement->uses.items[replacement->uses.count++] = use;
    }
    sn_vector_release(&value->uses);
    sn_graph *graph = value->graph;
    for (size_t i = 0; value->output_uses > 0 && i < graph->outputs.count; i++) {
        if (graph->outputs.items[i] == value) {
            sn_graph_set_output(graph, i, replacement);
        }
    }
    return SNUG_OK;
}
