/* Finds the inputs, constants and outputs of a set of nodes. */
#include "boundary.h"

typedef struct search {
    pool *memory;
    pointer_set inside; /* the nodes, and the values met so far */
    pointer_set named;  /* the values that nodes name as inputs */
    boundary *found;
} search;

/* The capacity is the count, rounded up to a power of two. */
static OrtStatus *push(pool *memory, value_list *list, const OrtValueInfo *value) {
    if ((list->count & (list->count - 1)) == 0) {
        const OrtValueInfo **grown = pool_take(memory, 2 * list->count + 1, sizeof *grown);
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

static OrtStatus *is_needed_outside(search *self, const OrtValueInfo *value, bool *needed) {
    TRY(ort->ValueInfo_IsGraphOutput(value, needed));
    size_t count;
    TRY(ort->ValueInfo_GetValueNumConsumers(value, &count));
    const OrtNode **readers = pool_take(self->memory, count, sizeof *readers);
    int64_t *positions = pool_take(self->memory, count, sizeof *positions);
    if (readers == NULL || positions == NULL) {
        return fail_host_memory();
    }
    TRY(ort->ValueInfo_GetValueConsumers(value, readers, positions, count));
    for (size_t i = 0; i < count; i++) {
        *needed |= !set_has(&self->inside, readers[i]);
    }
    return NULL;
}

static OrtStatus *visit_inputs(search *self, const OrtNode *node) {
    value_list values;
    FETCH(self->memory, Node, Inputs, node, &values);
    for (size_t i = 0; i < values.count; i++) {
        TRY(set_add(&self->named, values.items[i]));
    }
    TRY(values_read_by(self->memory, node, &values));
    for (size_t i = 0; i < values.count; i++) {
        if (!set_has(&self->inside, values.items[i])) {
            bool is_constant;
            TRY(ort->ValueInfo_IsConstantInitializer(values.items[i], &is_constant));
            value_list *list = is_constant ? &self->found->constants : &self->found->inputs;
            TRY(push(self->memory, list, values.items[i]));
            TRY(set_add(&self->inside, values.items[i]));
        }
    }
    return NULL;
}

static OrtStatus *visit_outputs(search *self, const OrtNode *node) {
    value_list values;
    FETCH(self->memory, Node, Outputs, node, &values);
    for (size_t i = 0; i < values.count; i++) {
        if (values.items[i] != NULL) {
            bool needed;
            TRY(is_needed_outside(self, values.items[i], &needed));
            TRY(needed ? push(self->memory, &self->found->outputs, values.items[i]) : NULL);
            TRY(set_add(&self->inside, values.items[i]));
        }
    }
    return NULL;
}

static OrtStatus *visit(search *self, node_list nodes) {
    for (size_t i = 0; i < nodes.count; i++) {
        TRY(set_add(&self->inside, nodes.items[i]));
    }
    for (size_t i = 0; i < nodes.count; i++) {
        TRY(visit_inputs(self, nodes.items[i]));
        TRY(visit_outputs(self, nodes.items[i]));
    }
    for (size_t i = 0; i < self->found->inputs.count; i++) {
        self->found->has_hidden_input |= !set_has(&self->named, self->found->inputs.items[i]);
    }
    return NULL;
}

OrtStatus *find_boundary(pool *memory, node_list nodes, boundary *found) {
    *found = (boundary){0};
    search self = {.memory = memory, .found = found};
    OrtStatus *status = visit(&self, nodes);
    set_release(&self.inside);
    set_release(&self.named);
    return status;
}
