/* The walk through the graph with actual sizes. */
#include "ops/control/control.h"
#include "ops/element.h"
#include "ops/evaluate.h"
#include "ops/rules.h"
#include "plan/tracer.h"

/* Shape arithmetic is small. This stops a file from making the planner allocate without bound. */
#define LARGEST_HOST_VALUE ((size_t)256 << 20)

/* A node this small is evaluated here if its inputs happen to be, as a loop's counters are. */
#define MOST_RESULTS_ON_HOST 64
#define MOST_OPERANDS_ON_HOST 4096

/* What one node is visited with. The arrays are reused from node to node. */
typedef struct visit {
    SN_VECTOR(sn_slot *) slots; /* inputs, then room for outputs */
    SN_VECTOR(sn_fact) facts;
    SN_VECTOR(sn_type) types;
} visit;

static snug_status gather_inputs(sn_tracer *tracer, const sn_node *node, visit *at, bool *ready) {
    SN_TRY(sn_vector_reserve(&at->slots, (size_t)node->input_count + node->output_count));
    SN_TRY(sn_vector_reserve(&at->facts, (size_t)node->input_count));
    SN_TRY(sn_vector_reserve(&at->types, (size_t)node->output_count));
    sn_operand *const *packed = tracer->program->constants[node->id];
    *ready = true;
    for (int i = 0; i < node->input_count; i++) {
        sn_slot *slot = NULL;
        at->facts.items[i] = (sn_fact){0};
        if (node->inputs[i] != NULL) {
            SN_TRY(sn_find_slot(tracer, node->inputs[i], packed ? packed[i] : NULL, &slot));
            if (slot->host == NULL && slot->list == NULL && sn_slot_bytes(slot) == 0) {
                slot->host = "";
            }
            bool needed = sn_needs_on_host(node, i);
            at->facts.items[i].type = sn_tensor_type(&slot->tensor);
            at->facts.items[i].type.dtype = node->inputs[i]->type.dtype;
            at->facts.items[i].data = needed ? slot->host : NULL;
            *ready &= !needed || slot->host != NULL;
        }
        at->slots.items[i] = slot;
    }
    return SNUG_OK;
}

snug_status sn_add_host_slot(sn_tracer *tracer, const char *name, const sn_type *type,
                             sn_slot **slot) {
    sn_slot model = {.tensor = sn_tensor_dense(type, SN_LAYOUT_ROW_MAJOR, NULL), .name = name};
    if (sn_slot_bytes(&model) > LARGEST_HOST_VALUE) {
        return sn_fail(SNUG_UNSUPPORTED,
                       "\"%s\" decides a shape but has %zu bytes; the limit is %zu", name,
                       sn_slot_bytes(&model), LARGEST_HOST_VALUE);
    }
    model.host = sn_arena_alloc(&tracer->arena, sn_slot_bytes(&model), 1);
    return model.host != NULL ? sn_add_slot(tracer, &model, slot) : sn_fail_host_memory();
}

snug_status sn_slot_number(const sn_slot *slot, const char *role, int64_t *number) {
    if (sn_tensor_count(&slot->tensor) != 1) {
        return sn_reject("its %s has the shape %s, expected one element", role,
                         SN_SHAPE_OF(&slot->tensor));
    }
    *number = sn_load_int(&(sn_tensor){.data = (void *)slot->host, .dtype = slot->tensor.dtype}, 0);
    return SNUG_OK;
}

static snug_status evaluate_on_host(sn_tracer *tracer, const sn_node *node, const visit *at) {
    if (node->op->flags & SN_OP_RESHAPES) {
        const sn_slot same = {
            .tensor = sn_tensor_dense(&at->types.items[0], SN_LAYOUT_ROW_MAJOR, NULL),
            .host = at->facts.items[0].data,
            .name = node->outputs[0]->name,
        };
        return sn_add_slot(tracer, &same, &tracer->slots[node->outputs[0]->id]);
    }
    void **results = sn_arena_alloc(&tracer->arena, (size_t)node->output_count, sizeof(void *));
    if (results == NULL) {
        return sn_fail_host_memory();
    }
    for (int i = 0; i < node->output_count; i++) {
        sn_slot **slot = &tracer->slots[node->outputs[i]->id];
        SN_TRY(sn_add_host_slot(tracer, node->outputs[i]->name, &at->types.items[i], slot));
        results[i] = (void *)(*slot)->host;
    }
    if (!sn_node_is(node, "Dimensions")) {
        return sn_evaluate(node, at->facts.items, at->types.items, results);
    }
    size_t count = 0;
    const sn_dim *values = sn_node_ints(node, "values", &count);
    const sn_tensor result = {.data = results[0], .dtype = at->types.items[0].dtype};
    for (size_t i = 0; i < count; i++) {
        sn_store_int(&result, (int64_t)i, sn_dim_value(values[i], tracer->segment->sizes));
    }
    return SNUG_OK;
}

static bool suits_host(const sn_node *node, const visit *at) {
    bool moves = (node->op->flags & SN_OP_MOVES) != 0;
    for (int i = 0; i < node->input_count; i++) {
        const sn_slot *slot = at->slots.items[i];
        if (slot != NULL && (slot->host == NULL ||
                             (!moves && sn_tensor_count(&slot->tensor) > MOST_OPERANDS_ON_HOST))) {
            return false;
        }
    }
    for (int i = 0; i < node->output_count; i++) {
        if (sn_type_count(&at->types.items[i]) > MOST_RESULTS_ON_HOST) {
            return false;
        }
    }
    return true;
}

static snug_status visit_node(sn_tracer *tracer, const sn_node *node, visit *at) {
    if (node->op->flags & SN_OP_CONTROL) {
        SN_TRY_IN(sn_body_count(node) > 0 ? sn_enter_body(tracer, node, at->slots.items)
                                          : sn_trace_sequence(tracer, node, at->slots.items),
                  "%s node \"%s\"", node->op->name, node->name);
        return SNUG_OK;
    }
    const sn_infer infer = {.node = node, .inputs = at->facts.items, .outputs = at->types.items};
    SN_TRY(sn_infer_node(&infer));
    if (!node->on_host && !suits_host(node, at)) {
        return sn_lower_node(tracer, node, at->slots.items, at->types.items);
    }
    for (int i = 0; !node->on_host && i < node->input_count; i++) {
        at->facts.items[i].data = at->slots.items[i] != NULL ? at->slots.items[i]->host : NULL;
    }
    return evaluate_on_host(tracer, node, at);
}

static snug_status walk(sn_tracer *tracer, visit *at) {
    bool cuts = false;
    while (tracer->cursors.count > 0 && !cuts) {
        sn_graph_cursor *cursor = &tracer->cursors.items[tracer->cursors.count - 1];
        const sn_node *node = cursor->next;
        if (node == NULL) {
            SN_TRY(sn_end_body(tracer, &cuts));
            continue;
        }
        bool ready = false;
        SN_TRY(gather_inputs(tracer, node, at, &ready));
        if (!ready) {
            break;
        }
        cursor->next = node->next;
        SN_TRY(visit_node(tracer, node, at));
    }
    return SNUG_OK;
}

snug_status sn_trace(sn_tracer *tracer) {
    visit at = {0};
    tracer->restored_bytes = tracer->arena.bytes;
    snug_status status = walk(tracer, &at);
    sn_vector_release(&at.slots);
    sn_vector_release(&at.facts);
    sn_vector_release(&at.types);
    return status;
}
