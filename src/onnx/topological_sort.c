/* Finds the nodes of a body that its outputs depend on, and an order in which they can run.
 *
 * The file's order is kept wherever it is valid. The search uses a stack of its own, because a
 * chain of nodes may be far longer than the call stack is deep. */
#include "onnx/document.h"

typedef enum progress {
    DEAD = 0,
    LIVE,
    ENTERED,
    PLACED,
} progress;

typedef struct vertex {
    progress progress;
    size_t next_edge; /* its producers not yet visited are edges[next_edge, end_edge) */
    size_t end_edge;
} vertex;

typedef struct sorter {
    sn_onnx_document *document;
    sn_onnx_body *body;
    vertex *vertices;
    SN_VECTOR(size_t) edges;
    SN_VECTOR(size_t) stack;
} sorter;

static snug_status define(sorter *self, sn_bytes name, sn_onnx_origin origin, size_t index) {
    if (name.size == 0) {
        return SNUG_OK;
    }
    sn_onnx_definition *definition = sn_onnx_find(self->body, name);
    if (definition != NULL) {
        /* An input with an initializer is a constant: Snug never asks for it. */
        if (definition->origin != SN_ONNX_FROM_INPUT || origin != SN_ONNX_FROM_INITIALIZER) {
            return sn_fail(SNUG_INVALID_MODEL, "'%.*s' is defined twice", SN_SHOW(name));
        }
        *definition = (sn_onnx_definition){origin, index, definition->slot};
        return SNUG_OK;
    }
    definition = sn_arena_alloc(&self->document->arena, 1, sizeof *definition);
    if (definition == NULL) {
        return sn_fail_host_memory();
    }
    *definition = (sn_onnx_definition){origin, index, self->body->definitions.count};
    return sn_map_put(&self->body->definitions, name.data, name.size, definition);
}

static snug_status define_all(sorter *self) {
    const sn_onnx_body *body = self->body;
    for (size_t i = 0; i < body->inputs.count; i++) {
        SN_TRY(define(self, body->inputs.items[i], SN_ONNX_FROM_INPUT, i));
    }
    for (size_t i = 0; i < body->initializer_count; i++) {
        SN_TRY(define(self, body->initializers[i].name, SN_ONNX_FROM_INITIALIZER, i));
    }
    for (size_t i = 0; i < body->node_count; i++) {
        const sn_onnx_names *outputs = &body->nodes[i].outputs;
        for (size_t k = 0; k < outputs->count; k++) {
            SN_TRY(define(self, outputs->items[k], SN_ONNX_FROM_NODE, i));
        }
    }
    return SNUG_OK;
}

/* Records an edge to the name's producer, and queues the producer if it is new. */
static snug_status need(sorter *self, sn_bytes name) {
    const sn_onnx_definition *definition = sn_onnx_find(self->body, name);
    if (definition == NULL && name.size > 0) {
        SN_TRY(define(self, name, SN_ONNX_FROM_OUTSIDE, 0));
        return sn_vector_push(&self->body->outside, name);
    }
    if (definition == NULL || definition->origin != SN_ONNX_FROM_NODE) {
        return SNUG_OK;
    }
    if (self->vertices[definition->index].progress == DEAD) {
        self->vertices[definition->index].progress = LIVE;
        SN_TRY(sn_vector_push(&self->stack, definition->index));
    }
    return sn_vector_push(&self->edges, definition->index);
}

static snug_status need_all(sorter *self, const sn_bytes *names, size_t count) {
    for (size_t i = 0; i < count; i++) {
        SN_TRY(need(self, names[i]));
    }
    return SNUG_OK;
}

static snug_status link_node(sorter *self, size_t index) {
    const sn_onnx_node *node = &self->body->nodes[index];
    self->vertices[index].next_edge = self->edges.count;
    SN_TRY(need_all(self, node->inputs.items, node->inputs.count));
    for (size_t i = 0; i < node->attributes.count; i++) {
        sn_onnx_body *graph = node->attributes.items[i].graph;
        if (graph != NULL) {
            SN_TRY(sn_onnx_sort(self->document, graph));
            SN_TRY(need_all(self, graph->outside.items, graph->outside.count));
        }
    }
    self->vertices[index].end_edge = self->edges.count;
    return SNUG_OK;
}

static snug_status enter(sorter *self, size_t index) {
    vertex *entered = &self->vertices[index];
    if (entered->progress == ENTERED) {
        return sn_fail(SNUG_INVALID_MODEL, "the graph has a cycle through node '%.*s'",
                       SN_SHOW(sn_onnx_node_name(&self->body->nodes[index])));
    }
    if (entered->progress != LIVE) {
        return SNUG_OK;
    }
    entered->progress = ENTERED;
    return sn_vector_push(&self->stack, index);
}

static snug_status place_after_producers(sorter *self, size_t root) {
    SN_TRY(enter(self, root));
    while (self->stack.count > 0) {
        size_t index = self->stack.items[self->stack.count - 1];
        vertex *top = &self->vertices[index];
        if (top->next_edge < top->end_edge) {
            SN_TRY(enter(self, self->edges.items[top->next_edge++]));
        } else {
            top->progress = PLACED;
            self->stack.count--;
            SN_TRY(sn_vector_push(&self->body->order, &self->body->nodes[index]));
        }
    }
    return SNUG_OK;
}

static snug_status sort(sorter *self) {
    SN_TRY(define_all(self));
    SN_TRY(need_all(self, self->body->outputs.items, self->body->outputs.count));
    while (self->stack.count > 0) {
        SN_TRY(link_node(self, self->stack.items[--self->stack.count]));
    }
    for (size_t i = 0; i < self->body->node_count; i++) {
        SN_TRY(place_after_producers(self, i));
    }
    return SNUG_OK;
}

snug_status sn_onnx_sort(sn_onnx_document *document, sn_onnx_body *body) {
    sorter self = {
        .document = document,
        .body = body,
        .vertices = sn_alloc(body->node_count, sizeof(vertex)),
    };
    snug_status status = self.vertices != NULL ? sort(&self) : sn_fail_host_memory();
    sn_free(self.vertices);
    sn_vector_release(&self.edges);
    sn_vector_release(&self.stack);
    return status;
}
