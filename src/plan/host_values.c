/* Shape inference with actual sizes, and the values that the planner computes itself. */
#include "ops/control/control.h"
#include "ops/element.h"
#include "ops/evaluate.h"
#include "ops/rules.h"
#include "plan/shortcuts.h"
#include "plan/tracer.h"

/* Unless it only moves them, a node with more operands than this runs on the device. */
#define MOST_OPERANDS_ON_HOST 4096

/* The arguments of an operator's own functions, in the rule's temporary memory. */
typedef struct inferred_node {
    sn_fact *inputs;
    sn_type *outputs;
    void **results;
} inferred_node;

static snug_status infer(sn_rule_call *call, inferred_node *inferred) {
    const sn_node *node = call->node;
    size_t inputs = (size_t)node->input_count;
    size_t outputs = (size_t)node->output_count;
    sn_fact *facts = sn_rule_memory(call, inputs * sizeof(sn_fact) +
                                              outputs * (sizeof(sn_type) + sizeof(void *)));
    if (facts == NULL) {
        return sn_fail_host_memory();
    }
    sn_type *types = (sn_type *)(facts + inputs);
    *inferred = (inferred_node){facts, types, (void **)(types + outputs)};
    for (int i = 0; i < node->input_count; i++) {
        const sn_meta *meta = call->inputs[i];
        sn_fact *fact = &facts[i];
        fact->type.dtype = node->inputs[i] != NULL ? node->inputs[i]->type.dtype : SNUG_DTYPE_NONE;
        fact->type.rank = meta->tensor.rank;
        memcpy(fact->type.dims, meta->tensor.dims, sizeof fact->type.dims);
        fact->data = meta->bytes == 0 && node->inputs[i] != NULL ? "" : meta->tensor.data;
        fact->symbols = NULL;
    }
    SN_TRY(sn_infer_node(&(sn_infer){.node = node, .inputs = facts, .outputs = types}));
    for (int i = 0; i < node->output_count; i++) {
        sn_tensor *tensor = &call->outputs[i].tensor;
        tensor->dtype = types[i].dtype;
        tensor->rank = types[i].rank;
        for (int axis = 0; axis < tensor->rank; axis++) {
            tensor->dims[axis] = types[i].dims[axis];
        }
        sn_tensor_make_dense(tensor, SN_LAYOUT_ROW_MAJOR);
    }
    return SNUG_OK;
}

static snug_status shapes_rule(sn_rule_call *call) {
    inferred_node inferred;
    return infer(call, &inferred);
}

static snug_status allocate_elements(sn_rule_call *call, int output, void **elements) {
    sn_tensor *tensor = &call->outputs[output].tensor;
    *elements = tensor->data = sn_arena_alloc(&call->evaluation->arena, sn_tensor_bytes(tensor), 1);
    return *elements != NULL ? SNUG_OK : sn_fail_host_memory();
}

/* Decides whether the results are too large, and then gives only their shapes. */
static snug_status values_rule(sn_rule_call *call) {
    const sn_node *node = call->node;
    inferred_node inferred;
    SN_TRY(infer(call, &inferred));
    if (node->op->flags & SN_OP_RESHAPES) {
        call->outputs[0].tensor.data = (void *)inferred.inputs[0].data;
        return SNUG_OK;
    }
    for (int i = 0; i < node->output_count; i++) {
        call->decision |= sn_tensor_bytes(&call->outputs[i].tensor) > SN_LARGEST_HOST_VALUE;
    }
    if (call->decision) {
        return SNUG_OK;
    }
    for (int i = 0; i < node->output_count; i++) {
        SN_TRY(allocate_elements(call, i, &inferred.results[i]));
    }
    if (node->input_count > 0 || !sn_node_is(node, "Dimensions")) {
        return sn_evaluate(node, inferred.inputs, inferred.outputs, inferred.results);
    }
    size_t count = 0;
    const sn_dim *values = sn_node_ints(node, "values", &count);
    for (size_t i = 0; i < count; i++) {
        sn_store_int(&call->outputs[0].tensor, (int64_t)i,
                     sn_dim_value(values[i], call->evaluation->sizes));
    }
    return SNUG_OK;
}

/* A rule gets the elements of just the inputs that it reads, so that more of its calls repeat. */
static const sn_meta *meta_of_input(const sn_tracer *tracer, const sn_node *node, int input,
                                    const sn_slot *slot, bool evaluates) {
    if (node->inputs[input] == NULL) {
        return sn_absent_meta(tracer->planner);
    }
    if (slot == NULL) {
        const sn_planned_value *constant = &tracer->planner->values[node->inputs[input]->id];
        return constant->host != NULL ? constant->host : constant->plain;
    }
    bool reads = slot->host != NULL && (evaluates || sn_op_reads_on_host(node->op, input));
    return reads ? slot->host : slot->meta;
}

static snug_status derive_outputs(sn_tracer *tracer, sn_rule rule, const sn_node *node,
                                  sn_slot *const *inputs, const sn_meta **outputs) {
    SN_TRY(sn_vector_reserve(&tracer->arguments, (size_t)node->input_count));
    for (int i = 0; i < node->input_count; i++) {
        tracer->arguments.items[i] = meta_of_input(tracer, node, i, inputs[i], rule != shapes_rule);
    }
    sn_rule_call call = {.rule = rule,
                         .node = node,
                         .inputs = tracer->arguments.items,
                         .input_count = node->input_count,
                         .output_count = node->output_count};
    SN_TRY(sn_derive(tracer->recorder, &call));
    *outputs = call.outputs;
    return SNUG_OK;
}

snug_status sn_infer_shapes(sn_tracer *tracer, const sn_node *node, sn_slot *const *inputs,
                            const sn_meta **shapes) {
    return derive_outputs(tracer, shapes_rule, node, inputs, shapes);
}

static snug_status bind_on_host(sn_tracer *tracer, const sn_value *value, const sn_meta *meta) {
    sn_slot *slot = NULL;
    SN_TRY(sn_add_slot(tracer, &(sn_slot){.meta = meta, .host = meta, .name = value->name}, &slot));
    return sn_bind_value(tracer, value, slot);
}

snug_status sn_evaluate_on_host(sn_tracer *tracer, const sn_node *node, sn_slot *const *inputs,
                                bool *is_done) {
    const sn_meta *results = NULL;
    bool has_shortcut = tracer->planner->nodes[node->id].shortcut != NULL;
    SN_TRY(derive_outputs(tracer, has_shortcut ? sn_shortcut_rule : values_rule, node, inputs,
                          &results));
    *is_done = results[0].tensor.data != NULL;
    for (int i = 0; i < node->output_count && *is_done; i++) {
        SN_TRY(bind_on_host(tracer, node->outputs[i], &results[i]));
    }
    return SNUG_OK;
}

static snug_status exceeds_rule(sn_rule_call *call) {
    call->decision = sn_tensor_count(&call->inputs[0]->tensor) > call->argument;
    return SNUG_OK;
}

static bool has_more_than(sn_tracer *tracer, const sn_meta *meta, int64_t count) {
    return sn_decide(tracer->recorder, exceeds_rule, count, meta, NULL);
}

bool sn_suits_host(sn_tracer *tracer, const sn_node *node, sn_slot *const *inputs,
                   const sn_meta *shapes) {
    for (int i = 0; i < node->input_count; i++) {
        if (inputs[i] != NULL && inputs[i]->host == NULL) {
            return false;
        }
    }
    for (int i = 0; i < node->output_count; i++) {
        if (has_more_than(tracer, &shapes[i], SN_MOST_RESULTS_ON_HOST)) {
            return false;
        }
    }
    for (int i = 0; i < node->input_count && !(node->op->flags & SN_OP_MOVES); i++) {
        if (inputs[i] != NULL && has_more_than(tracer, inputs[i]->meta, MOST_OPERANDS_ON_HOST)) {
            return false;
        }
    }
    return true;
}

snug_status sn_bind_number(sn_tracer *tracer, const sn_value *value, int64_t number) {
    void *data = sn_arena_copy(tracer->arena, &number, 1, sizeof number);
    const sn_tensor tensor = sn_tensor_dense(&value->type, SN_LAYOUT_ROW_MAJOR, data);
    const sn_meta *meta = NULL;
    SN_TRY(data != NULL ? sn_add_meta(tracer->recorder, &tensor, 0, &meta) : sn_fail_host_memory());
    return bind_on_host(tracer, value, meta);
}

static snug_status number_rule(sn_rule_call *call) {
    call->decision = sn_load_int(&call->inputs[0]->tensor, 0);
    return SNUG_OK;
}

snug_status sn_slot_number(sn_tracer *tracer, const sn_slot *slot, const char *role,
                           int64_t *number) {
    if (sn_slot_is_empty(slot) || has_more_than(tracer, slot->meta, 1)) {
        return sn_reject("its %s has the shape %s, expected one element", role,
                         SN_SHAPE_OF(&slot->meta->tensor));
    }
    *number = sn_decide(tracer->recorder, number_rule, 0, slot->host, NULL);
    return SNUG_OK;
}
