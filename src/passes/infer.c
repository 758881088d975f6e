/* Runs a node's rules on what the compiler knows of its inputs. */
#include "passes/infer.h"

#include "ops/element.h"

sn_fact *sn_node_facts(const sn_node *node) {
    sn_fact *facts = sn_alloc((size_t)node->input_count, sizeof *facts);
    for (int i = 0; facts != NULL && i < node->input_count; i++) {
        facts[i] = sn_value_fact(node->inputs[i]);
    }
    return facts;
}

/* A branch may be written for shapes with which it is never taken. So there a shape rule's refusal
 * is left for the planner to repeat, should the branch run after all. */
static snug_status run_rules(const sn_node *node, sn_fact *facts, sn_type *types) {
    sn_model *model = node->graph->model;
    const sn_infer infer = {.node = node, .dims = model->dims, .inputs = facts, .outputs = types};
    snug_status status = sn_infer_node(&infer);
    if (status == SNUG_INVALID_ARGUMENT && node->graph != model->main) {
        for (int i = 0; i < node->input_count; i++) {
            facts[i] = (sn_fact){.type = {.dtype = facts[i].type.dtype, .rank = SN_UNKNOWN_RANK}};
        }
        status = sn_infer_node(&infer);
    }
    return status == SNUG_INVALID_ARGUMENT ? SNUG_INVALID_MODEL : status;
}

/* Of the operators for tensors, only Identity takes a sequence too. */
static snug_status check_kinds(const sn_node *node) {
    if (sn_node_is(node, "Identity")) {
        node->outputs[0]->kind = node->inputs[0]->kind;
        return SNUG_OK;
    }
    for (int i = 0; !(node->op->flags & SN_OP_CONTROL) && i < node->input_count; i++) {
        if (node->inputs[i] != NULL && node->inputs[i]->kind != SN_VALUE_TENSOR) {
            return sn_fail(SNUG_INVALID_MODEL, "%s node \"%s\": input %d is a sequence",
                           node->op->name, node->name, i);
        }
    }
    return SNUG_OK;
}

snug_status sn_node_infer(sn_node *node) {
    SN_TRY(check_kinds(node));
    sn_fact *facts = sn_node_facts(node);
    sn_type *types = sn_alloc((size_t)node->output_count, sizeof *types);
    snug_status status = facts && types ? run_rules(node, facts, types) : sn_fail_host_memory();
    for (int i = 0; status == SNUG_OK && i < node->output_count; i++) {
        node->outputs[i]->type = types[i];
        node->outputs[i]->symbols = NULL;
    }
    sn_free(facts);
    sn_free(types);
    SN_TRY(status);
    if (!(node->op->flags & SN_OP_CONTROL) && node->outputs[0]->kind == SN_VALUE_TENSOR) {
        SN_TRY(sn_infer_symbols(node));
    }
    return sn_dims_status(node->graph->model->dims);
}

bool sn_dims_computable(const sn_model *model, const sn_dim *items, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        if (!sn_dim_computable(model->dims, items[i])) {
            return false;
        }
    }
    return true;
}

static snug_status insert_numbers(sn_node *before, const sn_type *type, const sn_dim *items,
                                  sn_value **value) {
    SN_TRY(sn_graph_copy_constant(before->graph, before->name, type, NULL, value));
    const sn_tensor tensor = sn_constant_tensor(*value);
    for (int64_t i = 0; i < sn_type_count(type); i++) {
        sn_store_int(&tensor, i, items[i]);
    }
    return SNUG_OK;
}

snug_status sn_insert_dimensions(sn_node *before, const sn_type *type, const sn_dim *items,
                                 sn_value **value) {
    size_t count = (size_t)sn_type_count(type);
    bool numbers = true;
    for (size_t i = 0; i < count; i++) {
        numbers &= sn_dim_known(items[i]);
    }
    if (numbers) {
        return insert_numbers(before, type, items, value);
    }
    sn_node *node = NULL;
    SN_TRY(sn_insert_node(before, "Dimensions", NULL, 0, &node));
    SN_TRY(sn_node_set_attribute(node, "values", SN_ATTRIBUTE_INTS, items, count));
    SN_TRY(sn_node_set_attribute(node, "shape", SN_ATTRIBUTE_INTS, type->dims, (size_t)type->rank));
    SN_TRY(sn_node_set_int(node, "dtype", type->dtype));
    *value = node->outputs[0];
    return sn_node_infer(node);
}
