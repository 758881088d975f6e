/* Names, captures and attribute references. */
#include "onnx/scope.h"

#include "onnx/small_types.h"

#include <string.h>

/* The memory of a value or a node, roughly. */
#define OBJECT_WORK 256

snug_status sn_importer_charge(sn_importer *importer, size_t work) {
    if (work > importer->work_left) {
        return sn_fail(SNUG_UNSUPPORTED,
                       "the model grows too large as its functions and subgraphs are expanded");
    }
    importer->work_left -= work;
    return SNUG_OK;
}

snug_status sn_importer_string(sn_importer *importer, sn_bytes bytes, const char **string) {
    SN_TRY(sn_importer_charge(importer, OBJECT_WORK + bytes.size));
    *string = sn_arena_string(&importer->document.arena, sn_bytes_chars(bytes), bytes.size);
    return *string != NULL ? SNUG_OK : sn_fail_host_memory();
}

snug_status sn_scope_open(sn_scope *scope) {
    sn_importer *importer = scope->importer;
    if (importer->depth > SN_ONNX_MAX_DEPTH) {
        return sn_fail(SNUG_UNSUPPORTED, "functions and subgraphs are nested more than %d deep",
                       SN_ONNX_MAX_DEPTH);
    }
    size_t slots = scope->body->definitions.count;
    SN_TRY(sn_importer_charge(importer, OBJECT_WORK + slots * sizeof(sn_value *)));
    scope->values = sn_alloc(slots, sizeof(sn_value *));
    if (scope->values == NULL) {
        return sn_fail_host_memory();
    }
    importer->depth++;
    return SNUG_OK;
}

void sn_scope_close(sn_scope *scope) {
    scope->importer->depth--;
    sn_free(scope->values);
}

void sn_scope_define(const sn_scope *scope, sn_bytes name, sn_value *value) {
    if (name.size > 0) {
        scope->values[sn_onnx_find(scope->body, name)->slot] = value;
    }
}

static snug_status decode(sn_importer *importer, sn_onnx_tensor *tensor) {
    SN_TRY(sn_vector_reserve(&importer->decoded, importer->decoded.count + 1));
    if (tensor->sparse) {
        SN_TRY(sn_onnx_decode_sparse(tensor->message, importer->external, &importer->sparse_left,
                                     &tensor->type, &tensor->data));
    } else {
        SN_TRY(sn_onnx_decode_tensor(tensor->message, importer->external, &tensor->type,
                                     &tensor->data));
    }
    importer->decoded.items[importer->decoded.count++] = tensor->data;
    return SNUG_OK;
}

static snug_status find_original(sn_importer *importer, sn_onnx_tensor *tensor) {
    sn_digest key;
    if (tensor->sparse || !sn_onnx_external_key(tensor->message, &key)) {
        return SNUG_OK;
    }
    sn_onnx_tensor *earlier = sn_map_get(&importer->originals, &key, sizeof key);
    tensor->original = earlier != NULL ? earlier : tensor;
    return sn_map_put(&importer->originals, &key, sizeof key, tensor->original);
}

snug_status sn_scope_constant(const sn_scope *scope, sn_bytes name, sn_onnx_tensor *tensor,
                              sn_value **value) {
    sn_graph *graph = scope->open->graph;
    const char *label;
    SN_TRY(sn_importer_string(scope->importer, name, &label));
    if (tensor->data == NULL && tensor->original == NULL) {
        SN_TRY(find_original(scope->importer, tensor));
    }
    tensor = tensor->original != NULL ? tensor->original : tensor;
    if (tensor->data == NULL) {
        SN_TRY_IN(decode(scope->importer, tensor), "tensor '%.*s'", SN_SHOW(name));
    }
    if (tensor->original == NULL || tensor->constant == NULL || tensor->constant->graph != graph) {
        SN_TRY(sn_graph_add_constant(graph, label, &tensor->type, tensor->data, &tensor->constant));
    }
    *value = tensor->constant;
    return sn_mark_small_type(scope->importer, *value,
                              tensor->sparse ? NULL : sn_onnx_tensor_small_type(tensor->message));
}

typedef struct stand_in_key {
    const sn_graph *branch;
    const sn_value *value;
} stand_in_key;

static snug_status bring_in(sn_importer *importer, const sn_open_graph *open, sn_value *value,
                            sn_value **local);

/* Both branches gain the input, whichever of them needs it. */
static snug_status capture(sn_importer *importer, sn_outer_values *captures, sn_value *value) {
    sn_value *outer;
    SN_TRY(bring_in(importer, captures->outer, value, &outer));
    SN_TRY(sn_vector_push(&captures->values, outer));
    for (size_t i = 0; i < SN_COUNT_OF(captures->branches) && captures->branches[i] != NULL; i++) {
        stand_in_key key = {captures->branches[i], value};
        sn_value *input;
        SN_TRY(sn_graph_add_input(captures->branches[i], value->name, &value->type, &input));
        SN_TRY(sn_mark_small_type(importer, input, sn_small_type_of(importer, value)));
        SN_TRY(sn_map_put(&captures->stand_ins, &key, sizeof key, input));
    }
    return SNUG_OK;
}

/* `value` belongs to the open's graph or to one around it. */
static snug_status bring_in(sn_importer *importer, const sn_open_graph *open, sn_value *value,
                            sn_value **local) {
    if (value->graph == open->graph) {
        *local = value;
        return SNUG_OK;
    }
    sn_map *stand_ins = &open->captures->stand_ins;
    stand_in_key key = {open->graph, value};
    *local = sn_map_get(stand_ins, &key, sizeof key);
    if (*local != NULL) {
        return SNUG_OK;
    }
    SN_TRY(sn_importer_charge(importer, OBJECT_WORK + strlen(value->name)));
    if (value->is_constant) {
        SN_TRY(sn_graph_add_constant(open->graph, value->name, &value->type, value->data, local));
        SN_TRY(sn_mark_small_type(importer, *local, sn_small_type_of(importer, value)));
        return sn_map_put(stand_ins, &key, sizeof key, *local);
    }
    SN_TRY(capture(importer, open->captures, value));
    *local = sn_map_get(stand_ins, &key, sizeof key);
    return SNUG_OK;
}

snug_status sn_scope_capture(const sn_scope *scope, sn_value *value, sn_value **local) {
    return bring_in(scope->importer, scope->open, value, local);
}

snug_status sn_scope_value(const sn_scope *scope, sn_bytes name, sn_value **value) {
    *value = NULL;
    SN_TRY(sn_importer_charge(scope->importer, sizeof(sn_use) + name.size));
    if (name.size == 0) {
        return SNUG_OK;
    }
    /* sn_onnx_resolve has made sure that some enclosing scope defines the name. */
    const sn_scope *owner = scope;
    const sn_onnx_definition *definition = sn_onnx_find(owner->body, name);
    while (definition->origin == SN_ONNX_FROM_OUTSIDE) {
        owner = owner->parent;
        definition = sn_onnx_find(owner->body, name);
    }
    sn_value **slot = &owner->values[definition->slot];
    if (*slot == NULL && definition->origin == SN_ONNX_FROM_INITIALIZER) {
        SN_TRY(sn_scope_constant(owner, name, &owner->body->initializers[definition->index], slot));
    }
    return *slot != NULL ? bring_in(scope->importer, scope->open, *slot, value) : SNUG_OK;
}

static const sn_onnx_attribute *find_attribute(const sn_onnx_attributes *list, sn_bytes name) {
    for (size_t i = 0; i < list->count; i++) {
        if (sn_bytes_equal(list->items[i].name, name)) {
            return &list->items[i];
        }
    }
    return NULL;
}

sn_bound_attribute sn_scope_bind(const sn_scope *scope, const sn_onnx_attribute *attribute) {
    if (attribute == NULL || attribute->reference.size == 0) {
        return (sn_bound_attribute){attribute, scope};
    }
    while (scope->parent != NULL) {
        scope = scope->parent;
    }
    if (scope->call == NULL) {
        return (sn_bound_attribute){0};
    }
    sn_bound_attribute given = sn_scope_bind(
        scope->caller, find_attribute(&scope->call->attributes, attribute->reference));
    if (given.attribute != NULL) {
        return given;
    }
    return (sn_bound_attribute){
        find_attribute(&scope->call->function->defaults, attribute->reference), scope};
}
