/* Builds one operator or Constant of the file. */
#include <string.h>

#include "onnx/foreign/foreign.h"
#include "onnx/scope.h"
#include "onnx/small_types.h"
#include "ops/control/control.h"
#include "ops/registry.h"

/* Trailing names that are empty say nothing. */
static size_t named_count(const sn_onnx_names *names) {
    size_t count = names->count;
    while (count > 0 && names->items[count - 1].size == 0) {
        count--;
    }
    return count;
}

static snug_status set_inputs(const sn_scope *scope, const sn_onnx_node *source, sn_node *node) {
    /* From the last, so that the list of inputs grows once. */
    for (size_t i = source->inputs.count; i-- > 0;) {
        sn_value *value;
        SN_TRY(sn_scope_value(scope, source->inputs.items[i], &value));
        if (value != NULL) {
            SN_TRY(sn_node_set_input(node, (int)i, value));
        }
    }
    return SNUG_OK;
}

static snug_status set_attribute(const sn_scope *scope, sn_onnx_draft *draft, const char *name,
                                 const sn_onnx_attribute *attribute) {
    static const sn_attribute_kind kinds[] = {
        [SN_ONNX_FLOAT] = SN_ATTRIBUTE_FLOAT,   [SN_ONNX_FLOATS] = SN_ATTRIBUTE_FLOATS,
        [SN_ONNX_INT] = SN_ATTRIBUTE_INT,       [SN_ONNX_INTS] = SN_ATTRIBUTE_INTS,
        [SN_ONNX_STRING] = SN_ATTRIBUTE_STRING,
    };
    if (attribute->items != NULL) {
        SN_TRY(sn_importer_charge(scope->importer, attribute->count * sizeof(int64_t)));
        return sn_node_set_attribute(draft->node, name, kinds[attribute->kind], attribute->items,
                                     attribute->count);
    }
    for (int i = 0; attribute->graph != NULL && i < sn_body_count(draft->node); i++) {
        if (strcmp(name, sn_body_name(draft->node, i)) == 0) {
            return SNUG_OK;
        }
    }
    if (attribute->tensor != NULL && sn_node_is(draft->node, "ConstantOfShape") &&
        strcmp(name, "value") == 0) {
        SN_TRY(sn_scope_constant(scope, attribute->name, attribute->tensor, &draft->tensor));
        return sn_refuse_small_type(scope->importer, draft->tensor);
    }
    return sn_fail(SNUG_UNSUPPORTED, "attribute '%.200s' is of a kind that is not supported here",
                   name);
}

static snug_status set_attributes(const sn_scope *scope, const sn_onnx_node *source,
                                  sn_onnx_draft *draft) {
    for (size_t i = 0; i < source->attributes.count; i++) {
        const char *name;
        SN_TRY(sn_importer_string(scope->importer, source->attributes.items[i].name, &name));
        sn_bound_attribute binding = sn_scope_bind(scope, &source->attributes.items[i]);
        /* ONNX leaves names that begin with two underscores to exporters' own use. */
        if (binding.attribute != NULL && strncmp(name, "__", 2) != 0) {
            SN_TRY(set_attribute(scope, draft, name, binding.attribute));
        }
    }
    return SNUG_OK;
}

static snug_status define_outputs(const sn_scope *scope, const sn_onnx_node *source,
                                  const sn_onnx_draft *draft) {
    for (int i = 0; i < draft->result_count; i++) {
        const char *name;
        SN_TRY(sn_importer_string(scope->importer, source->outputs.items[i], &name));
        if (name[0] != '\0') {
            SN_TRY(sn_value_rename(draft->results[i], name));
        }
        sn_scope_define(scope, source->outputs.items[i], draft->results[i]);
    }
    return SNUG_OK;
}

static snug_status rewrite(const sn_onnx_node *source, sn_onnx_draft *draft) {
    if (source->custom != NULL) {
        return sn_node_check(draft->node);
    }
    const sn_graph *graph = draft->node->graph;
    const sn_node *earlier = draft->node->previous;
    bool lowered = false;
    SN_TRY(sn_lower_small_types(source->callee.name, draft, &lowered));
    if (lowered) {
        return sn_check_nodes_after(graph, earlier);
    }
    return source->foreign != NULL ? sn_foreign_lower(source->foreign, draft)
                                   : sn_onnx_rewrite(source->callee.name, draft);
}

static snug_status complete(const sn_scope *scope, const sn_onnx_node *source,
                            sn_onnx_draft *draft) {
    SN_TRY(set_inputs(scope, source, draft->node));
    SN_TRY(set_attributes(scope, source, draft));
    if (sn_body_count(draft->node) > 0) {
        SN_TRY(sn_scope_build_bodies(scope, source, draft));
    }
    sn_model *model = scope->importer->model;
    size_t nodes_before = model->nodes.count;
    SN_TRY(rewrite(source, draft));
    SN_TRY(
        sn_importer_charge(scope->importer, (model->nodes.count - nodes_before) * sizeof(sn_node)));
    return define_outputs(scope, source, draft);
}

static const sn_op *first_op_of(const sn_onnx_node *source) {
    if (source->foreign != NULL) {
        return sn_op_find("Identity");
    }
    return source->custom != NULL ? source->custom
                                  : sn_onnx_op(source->callee.domain, source->callee.name);
}

snug_status sn_scope_build_operator(const sn_scope *scope, const sn_onnx_node *source) {
    const sn_op *op = first_op_of(source);
    size_t outputs =
        op->max_outputs == SN_VARIADIC ? source->outputs.count : named_count(&source->outputs);
    const char *name;
    sn_bytes label = sn_onnx_node_name(source);
    label.size = SN_MIN(label.size, SN_LONGEST_NODE_NAME);
    SN_TRY(sn_importer_string(scope->importer, label, &name));
    SN_TRY(sn_importer_charge(scope->importer, outputs * label.size));
    sn_onnx_draft draft = {
        .importer = scope->importer, .opset = scope->opset, .result_count = (int)outputs};
    SN_TRY(sn_graph_add_node(scope->open->graph, NULL, op, name, NULL, 0, draft.result_count,
                             &draft.node));
    draft.results = sn_arena_copy(&scope->importer->document.arena, draft.node->outputs, outputs,
                                  sizeof(sn_value *));
    return draft.results != NULL ? complete(scope, source, &draft) : sn_fail_host_memory();
}

static const struct {
    const char *name;
    sn_onnx_kind kind;
} constant_forms[] = {
    {"value", SN_ONNX_TENSOR},      {"sparse_value", SN_ONNX_SPARSE_TENSOR},
    {"value_float", SN_ONNX_FLOAT}, {"value_floats", SN_ONNX_FLOATS},
    {"value_int", SN_ONNX_INT},     {"value_ints", SN_ONNX_INTS},
};

static snug_status check_constant_form(sn_bytes name, sn_onnx_kind kind) {
    for (size_t i = 0; i < SN_COUNT_OF(constant_forms); i++) {
        if (sn_bytes_are(name, constant_forms[i].name)) {
            return kind == constant_forms[i].kind
                       ? SNUG_OK
                       : sn_fail(SNUG_INVALID_MODEL, "attribute '%.*s' is of the wrong kind",
                                 SN_SHOW(name));
        }
    }
    return sn_fail(SNUG_UNSUPPORTED, "attribute '%.*s' is not supported", SN_SHOW(name));
}

static snug_status constant_from_numbers(const sn_scope *scope, sn_bytes name,
                                         const sn_onnx_attribute *attribute, sn_value **value) {
    sn_onnx_kind kind = attribute->kind;
    sn_type type = {
        .dtype = kind == SN_ONNX_INT || kind == SN_ONNX_INTS ? SNUG_INT64 : SNUG_FLOAT32,
        .rank = kind == SN_ONNX_INTS || kind == SN_ONNX_FLOATS ? 1 : 0,
    };
    type.dims[0] = type.rank == 1 ? (int64_t)attribute->count : 0;
    const char *label;
    SN_TRY(sn_importer_string(scope->importer, name, &label));
    SN_TRY(sn_importer_charge(scope->importer, attribute->count * sizeof(int64_t)));
    return sn_graph_copy_constant(scope->open->graph, label, &type, attribute->items, value);
}

snug_status sn_scope_build_constant(const sn_scope *scope, const sn_onnx_node *source) {
    const sn_onnx_attribute *given = NULL;
    size_t given_count = 0;
    for (size_t i = 0; i < source->attributes.count; i++) {
        const sn_onnx_attribute *written = &source->attributes.items[i];
        SN_TRY(sn_importer_charge(scope->importer, sizeof *written));
        const sn_onnx_attribute *attribute = sn_scope_bind(scope, written).attribute;
        if (attribute != NULL) {
            SN_TRY(check_constant_form(written->name, attribute->kind));
            given = attribute;
            given_count++;
        }
    }
    if (given_count != 1 || source->inputs.count > 0 || source->outputs.count != 1) {
        return sn_fail(SNUG_INVALID_MODEL, "needs one value attribute, no inputs and one output");
    }
    sn_bytes name = source->outputs.items[0];
    sn_value *value;
    SN_TRY(given->tensor != NULL ? sn_scope_constant(scope, name, given->tensor, &value)
                                 : constant_from_numbers(scope, name, given, &value));
    sn_scope_define(scope, name, value);
    return SNUG_OK;
}
