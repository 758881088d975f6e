/* Lengthens the main graph's list of outputs before it is built. */
#include "onnx/inventory.h"

#include <string.h>

#include "onnx/document.h"

void sn_inventory_release(sn_inventory *inventory) {
    sn_arena_release(&inventory->arena);
    sn_vector_release(&inventory->missing);
    sn_vector_release(&inventory->values);
}

static snug_status make_room(sn_onnx_document *document, size_t more) {
    sn_onnx_names *outputs = &document->graph->outputs;
    sn_bytes *items = sn_arena_alloc(&document->arena, outputs->count + more, sizeof *items);
    if (items == NULL) {
        return sn_fail_host_memory();
    }
    for (size_t i = 0; i < outputs->count; i++) {
        items[i] = outputs->items[i];
    }
    outputs->items = items;
    return SNUG_OK;
}

static snug_status append_named(sn_onnx_body *graph, const sn_extra_outputs *exposure,
                                sn_map *results) {
    for (size_t i = 0; i < graph->node_count; i++) {
        const sn_onnx_names *outputs = &graph->nodes[i].outputs;
        for (sn_bytes *name = outputs->items; name != outputs->items + outputs->count; name++) {
            SN_TRY(name->size > 0 ? sn_map_put(results, name->data, name->size, name) : SNUG_OK);
        }
    }
    for (size_t i = 0; i < exposure->count; i++) {
        const char *wanted = exposure->names[i];
        const sn_bytes *name = sn_map_get(results, wanted, strlen(wanted));
        if (name == NULL) {
            return sn_fail(SNUG_INVALID_ARGUMENT,
                           "cannot make '%.200s' an output: no node of the main graph gives it",
                           wanted);
        }
        graph->outputs.items[graph->outputs.count++] = *name;
    }
    return SNUG_OK;
}

snug_status sn_expose_named(sn_onnx_document *document, const sn_extra_outputs *exposure) {
    if (exposure->count == 0) {
        return SNUG_OK;
    }
    SN_TRY(make_room(document, exposure->count));
    sn_map results = {0};
    snug_status status = append_named(document->graph, exposure, &results);
    sn_map_release(&results, NULL);
    return status;
}

typedef struct slot {
    bool used;
    bool listed;
    size_t index; /* in the inventory */
} slot;

typedef struct lister {
    sn_onnx_body *graph;
    sn_inventory *inventory;
    slot *slots;
    SN_VECTOR(slot *) reads; /* of the node in hand */
} lister;

static snug_status note_reads(lister *self, const sn_bytes *names, size_t count) {
    for (size_t i = 0; i < count; i++) {
        const sn_onnx_definition *definition = sn_onnx_find(self->graph, names[i]);
        if (definition != NULL) {
            slot *read = &self->slots[definition->slot];
            read->used = true;
            SN_TRY(sn_vector_push(&self->reads, read));
        }
    }
    return SNUG_OK;
}

static snug_status find_reads(lister *self, const sn_onnx_node *node) {
    self->reads.count = 0;
    SN_TRY(note_reads(self, node->inputs.items, node->inputs.count));
    for (size_t i = 0; i < node->attributes.count; i++) {
        const sn_onnx_body *body = node->attributes.items[i].graph;
        SN_TRY(body != NULL ? note_reads(self, body->outside.items, body->outside.count) : SNUG_OK);
    }
    return SNUG_OK;
}

static const char *copy(sn_inventory *inventory, sn_bytes text) {
    return sn_arena_string(&inventory->arena, sn_bytes_chars(text), text.size);
}

static snug_status list_node(lister *self, const sn_onnx_node *node) {
    sn_inventory *inventory = self->inventory;
    SN_TRY(find_reads(self, node));
    size_t *sources = sn_arena_alloc(&inventory->arena, self->reads.count, sizeof *sources);
    snug_value value = {.node = copy(inventory, sn_onnx_node_name(node)),
                        .op = copy(inventory, node->callee.name),
                        .sources = sources};
    if (sources == NULL || value.node == NULL || value.op == NULL) {
        return sn_fail_host_memory();
    }
    value.node = node->function == NULL ? value.node : NULL;
    for (size_t i = 0; i < self->reads.count; i++) {
        if (self->reads.items[i]->listed) {
            sources[value.source_count++] = self->reads.items[i]->index;
        }
    }
    sn_onnx_names *outputs = &self->graph->outputs;
    for (size_t i = 0; i < node->outputs.count; i++) {
        sn_bytes name = node->outputs.items[i];
        slot *own = name.size > 0 ? &self->slots[sn_onnx_find(self->graph, name)->slot] : NULL;
        if (own != NULL && own->used) {
            *own = (slot){.listed = true, .index = inventory->values.count};
            value.name = copy(inventory, name);
            const sn_listed_value item = {value, outputs->count};
            SN_TRY(value.name != NULL ? sn_vector_push(&inventory->values, item)
                                      : sn_fail_host_memory());
            outputs->items[outputs->count++] = name;
        }
    }
    return SNUG_OK;
}

static snug_status list_graph(lister *self) {
    const sn_onnx_body *graph = self->graph;
    SN_TRY(note_reads(self, graph->outputs.items, graph->outputs.count));
    for (size_t i = 0; i < graph->order.count; i++) {
        SN_TRY(find_reads(self, graph->order.items[i]));
    }
    for (size_t i = 0; i < graph->order.count; i++) {
        SN_TRY(list_node(self, graph->order.items[i]));
    }
    return SNUG_OK;
}

snug_status sn_expose_all(sn_onnx_document *document, sn_inventory *inventory) {
    size_t count = document->graph->definitions.count;
    SN_TRY(make_room(document, count));
    lister self = {
        .graph = document->graph, .inventory = inventory, .slots = sn_alloc(count, sizeof(slot))};
    snug_status status = self.slots != NULL ? list_graph(&self) : sn_fail_host_memory();
    sn_free(self.slots);
    sn_vector_release(&self.reads);
    return status;
}

snug_status sn_inventory_name_calls(sn_inventory *inventory, const sn_model *model) {
    for (size_t i = 0; i < inventory->values.count; i++) {
        sn_listed_value *item = &inventory->values.items[i];
        if (item->described.node == NULL) {
            const sn_node *producer = model->main->outputs.items[item->output]->producer;
            const char *name = producer != NULL ? producer->name : item->described.name;
            item->described.node = sn_arena_string(&inventory->arena, name, strlen(name));
            SN_TRY(item->described.node != NULL ? SNUG_OK : sn_fail_host_memory());
        }
    }
    return SNUG_OK;
}
