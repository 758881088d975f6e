/* Builds bodies: a graph's nodes in turn, and a function inlined at its call. */
#include "onnx/scope.h"
#include "onnx/small_types.h"

static snug_status build_function(const sn_scope *scope) {
    const sn_onnx_node *call = scope->call;
    const sn_onnx_body *body = scope->body;
    for (size_t i = 0; i < call->inputs.count; i++) {
        sn_value *argument;
        SN_TRY(sn_scope_value(scope->caller, call->inputs.items[i], &argument));
        SN_TRY(sn_importer_charge(scope->importer, body->inputs.items[i].size));
        sn_scope_define(scope, body->inputs.items[i], argument);
    }
    SN_TRY(sn_scope_build(scope));
    for (size_t i = 0; i < call->outputs.count; i++) {
        sn_value *result;
        SN_TRY(sn_scope_value(scope, body->outputs.items[i], &result));
        SN_TRY(sn_importer_charge(scope->importer, call->outputs.items[i].size));
        if (result == NULL && call->outputs.items[i].size > 0) {
            return sn_fail(SNUG_INVALID_MODEL, "the function gives no output %zu", i);
        }
        sn_scope_define(scope->caller, call->outputs.items[i], result);
    }
    return SNUG_OK;
}

static snug_status build_call(const sn_scope *caller, const sn_onnx_node *call) {
    const sn_onnx_body *body = call->function->body;
    if (call->inputs.count > body->inputs.count || call->outputs.count > body->outputs.count) {
        return sn_fail(SNUG_INVALID_MODEL,
                       "the function has %zu inputs and %zu outputs, but the call has %zu and %zu",
                       body->inputs.count, body->outputs.count, call->inputs.count,
                       call->outputs.count);
    }
    sn_scope scope = {
        .importer = caller->importer,
        .body = body,
        .open = caller->open,
        .caller = caller,
        .call = call,
        .opset = call->function->opset,
    };
    SN_TRY(sn_scope_open(&scope));
    snug_status status = build_function(&scope);
    sn_scope_close(&scope);
    return status;
}

static snug_status build_node(const sn_scope *scope, const sn_onnx_node *node) {
    if (node->function != NULL) {
        return build_call(scope, node);
    }
    if (sn_bytes_are(node->callee.name, "Constant")) {
        return sn_scope_build_constant(scope, node);
    }
    return sn_scope_build_operator(scope, node);
}

/* Only the outermost and the innermost nodes are named, so the cause is never crowded out. */
snug_status sn_scope_build(const sn_scope *scope) {
    for (size_t i = 0; i < scope->body->order.count; i++) {
        const sn_onnx_node *node = scope->body->order.items[i];
        snug_status status = build_node(scope, node);
        if (status != SNUG_OK) {
            if (!scope->importer->fault_placed || scope->importer->depth == 1) {
                sn_prefix_message("node '%.*s' (%.*s)", SN_SHOW(sn_onnx_node_name(node)),
                                  SN_SHOW(node->callee.name));
            }
            scope->importer->fault_placed = true;
            return status;
        }
    }
    return SNUG_OK;
}

snug_status sn_scope_build_graph(const sn_scope *scope) {
    SN_TRY(sn_scope_build(scope));
    for (size_t i = 0; i < scope->body->outputs.count; i++) {
        const char *name;
        sn_value *value;
        SN_TRY(sn_importer_string(scope->importer, scope->body->outputs.items[i], &name));
        SN_TRY(sn_scope_value(scope, scope->body->outputs.items[i], &value));
        if (value == NULL) {
            return sn_fail(SNUG_INVALID_MODEL, "output '%s' is an omitted input", name);
        }
        SN_TRY_IN(sn_refuse_small_type(scope->importer, value), "output '%s'", name);
        SN_TRY(sn_graph_add_output(scope->open->graph, name, value));
    }
    return SNUG_OK;
}
