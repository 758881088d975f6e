/* Finds the inputs, constants and outputs of a set of nodes. */
#include "boundary.h"

typedef struct boundary_search {
    arena *memory;
    pointer_set inside; /* the nodes, and the values met so far */
    pointer_set named;  /* the values that nodes name as inputs */
    boundary *found;
} boundary_search;

/* The capacity is the count, rounded up to a power of two. */
static OrtStatus *push(arena *memory, value_list *list, const OrtValueInfo *value) {
    if ((list->count & (list->count - 1)) == 0) {
        const OrtValueInfo **grown = arena_take(memory, 2 * list->count + 1, sizeof *grown);
        if (grown == NULL) {
            return fail_host_memory();
        }
        for (size_t i = 0; i < list->count; i++) {
            grown[i] = list->items[i];
        }
        list->items = grown;
    }
    list->items[list->count++] = value;
    return NULL;
}

static OrtStatus *is_needed_outside(boundary_search *self, const OrtValueInfo *value,
                                    bool *needed) {
    RETURN_IF_ERROR(ort->ValueInfo_IsGraphOutput(value, needed));
    size_t count;
    RETURN_IF_ERROR(ort->ValueInfo_GetValueNumConsumers(value, &count));
    const OrtNode **readers = arena_take(self->memory, count, sizeof *readers);
    int64_t *positions = arena_take(self->memory, count, sizeof *positions);
    if (readers == NULL || positions == NULL) {
        return fail_host_memory();
    }
    RETURN_IF_ERROR(ort->ValueInfo_GetValueConsumers(value, readers, positions, count));
    for (size_t i = 0; i < count; i++) {
        *needed |= !set_has(&self->inside, readers[i]);
    }
    return NULL;
}

static OrtStatus *visit_inputs(boundary_search *self, const OrtNode *node) {
    value_list values;
    FETCH(self->memory, Node, Inputs, node, &values);
    for (size_t i = 0; i < values.count; i++) {
        RETURN_IF_ERROR(set_add(&self->named, values.items[i]));
    }
    RETURN_IF_ERROR(values_read_by(self->memory, node, &values));
    for (size_t i = 0; i < values.count; i++) {
        if (!set_has(&self->inside, values.items[i])) {
            bool is_constant;
            RETURN_IF_ERROR(ort->ValueInfo_IsConstantInitializer(values.items[i], &is_constant));
            value_list *list = is_constant ? &self->found->constants : &self->found->inputs;
            RETURN_IF_ERROR(push(self->memory, list, values.items[i]));
            RETURN_IF_ERROR(set_add(&self->inside, values.items[i]));
        }
    }
    return NULL;
}

static OrtStatus *visit_outputs(boundary_search *self, const OrtNode *node) {
    value_list values;
    FETCH(self->memory, Node, Outputs, node, &values);
    for (size_t i = 0; i < values.count; i++) {
        if (values.items[i] != NULL) {
            bool needed;
            RETURN_IF_ERROR(is_needed_outside(self, values.items[i], &needed));
            RETURN_IF_ERROR(needed ? push(self->memory, &self->found->outputs, values.items[i])
                                   : NULL);
            RETURN_IF_ERROR(set_add(&self->inside, values.items[i]));
        }
    }
    return NULL;
}

static OrtStatus *visit(boundary_search *self, node_list nodes) {
    for (size_t i = 0; i < nodes.count; i++) {
        RETURN_IF_ERROR(set_add(&self->inside, nodes.items[i]));
    }
    for (size_t i = 0; i < nodes.count; i++) {
        RETURN_IF_ERROR(visit_inputs(self, nodes.items[i]));
        RETURN_IF_ERROR(visit_outputs(self, nodes.items[i]));
    }
    for (size_t i = 0; i < self->found->inputs.count; i++) {
        self->found->has_hidden_input |= !set_has(&self->named, self->found->inputs.items[i]);
    }
    return NULL;
}

OrtStatus *find_boundary(arena *memory, node_list nodes, boundary *found) {
    *found = (boundary){0};
    boundary_search self = {.memory = memory, .found = found};
    OrtStatus *status = visit(&self, nodes);
    set_release(&self.inside);
    set_release(&self.named);
    return status;
}
