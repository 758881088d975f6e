/* The walk through the graph with actual sizes. */
#include "ops/element.h"
#include "ops/evaluate.h"
#include "ops/rules.h"
#include "plan/tracer.h"

/* Shape arithmetic is small. This stops a file from making the planner allocate without bound. */
#define LARGEST_HOST_VALUE ((size_t)256 << 20)

/* What one node is visited with. The arrays are reused from node to node. */
typedef struct visit {
    SN_VECTOR(sn_slot *) slots; /* inputs, then room for outputs */
    SN_VECTOR(sn_fact) facts;
    SN_VECTOR(sn_type) types;
} visit;

bool sn_needs_on_host(const sn_node *node, int input) {
    if (node->on_host) {
        return !(node->op->flags & SN_OP_SHAPE_ONLY);
    }
    return sn_op_reads_on_host(node->op, input);
}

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
            if (slot->host == NULL && sn_slot_bytes(slot) == 0) {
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

static snug_status add_host_value(sn_tracer *tracer, const sn_value *value, const sn_type *type,
                                  void **elements) {
    sn_slot slot = {.tensor = sn_tensor_dense(type, SN_LAYOUT_ROW_MAJOR, NULL),
                    .name = value->name};
    if (sn_slot_bytes(&slot) > LARGEST_HOST_VALUE) {
        return sn_fail(SNUG_UNSUPPORTED,
                       "\"%s\" decides a shape but has %zu bytes; the limit is %zu", value->name,
                       sn_slot_bytes(&slot), LARGEST_HOST_VALUE);
    }
    *elements = sn_arena_alloc(&tracer->arena, sn_slot_bytes(&slot), 1);
    if (*elements == NULL) {
        return sn_fail_host_memory();
    }
    slot.host = *elements;
    return sn_add_slot(tracer, &slot, &tracer->slots[value->id]);
}

static snug_status evaluate_on_host(sn_tracer *tracer, const sn_node *node, const visit *at) {
    void **results = sn_arena_alloc(&tracer->arena, (size_t)node->output_count, sizeof(void *));
    if (results == NULL) {
        return sn_fail_host_memory();
    }
    for (int i = 0; i < node->output_count; i++) {
        SN_TRY(add_host_value(tracer, node->outputs[i], &at->types.items[i], &results[i]));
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

static snug_status enter_branch(sn_tracer *tracer, const sn_node *node, const visit *at) {
    const sn_slot *condition = at->slots.items[0];
    if (sn_slot_bytes(condition) != 1) {
        return sn_reject("If node \"%s\": its condition has the shape %s, expected one element",
                         node->name,
                         sn_shape_text(condition->tensor.rank, condition->tensor.dims).chars);
    }
    bool taken = *(const uint8_t *)condition->host != 0;
    const sn_graph *branch = sn_node_graph(node, taken ? "then_branch" : "else_branch");
    for (size_t i = 0; i < branch->inputs.count; i++) {
        tracer->slots[branch->inputs.items[i]->id] = at->slots.items[i + 1];
    }
    return sn_vector_push(&tracer->cursors, (sn_cursor){branch, branch->first, node});
}

static snug_status leave_graph(sn_tracer *tracer) {
    const sn_cursor cursor = tracer->cursors.items[--tracer->cursors.count];
    for (int i = 0; cursor.owner != NULL && i < cursor.owner->output_count; i++) {
        sn_slot **result = &tracer->slots[cursor.owner->outputs[i]->id];
        SN_TRY(sn_find_slot(tracer, cursor.graph->outputs.items[i], NULL, result));
    }
    return SNUG_OK;
}

static snug_status visit_node(sn_tracer *tracer, const sn_node *node, visit *at) {
    if (node->op->flags & SN_OP_CONTROL) {
        return enter_branch(tracer, node, at);
    }
    const sn_infer infer = {.node = node, .inputs = at->facts.items, .outputs = at->types.items};
    SN_TRY(sn_infer_node(&infer));
    if (node->on_host) {
        return evaluate_on_host(tracer, node, at);
    }
    return sn_lower_node(tracer, node, at->slots.items, at->types.items);
}

static snug_status walk(sn_tracer *tracer, visit *at) {
    while (tracer->cursors.count > 0) {
        sn_cursor *cursor = &tracer->cursors.items[tracer->cursors.count - 1];
        const sn_node *node = cursor->next;
        if (node == NULL) {
            SN_TRY(leave_graph(tracer));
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
    snug_status status = walk(tracer, &at);
    sn_vector_release(&at.slots);
    sn_vector_release(&at.facts);
    sn_vector_release(&at.types);
    return status;
}
