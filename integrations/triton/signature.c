/* Completes a model's configuration from its engine, and checks one against the other.
 *
 * Triton has no tensors without axes. A scalar goes by the shape [1], and a batch of scalars by
 * dims [1] with an empty reshape. */
#include "signature.h"

#include <stdlib.h>
#include <string.h>

#define TYPE_PREFIX "TYPE_"

port *find_port(const port_list *list, const char *name) {
    for (size_t i = 0; i < list->count; i++) {
        if (strcmp(list->ports[i].model.name, name) == 0) {
            return &list->ports[i];
        }
    }
    return NULL;
}

/* ---- Reading the engine ---- */

typedef snug_status (*port_reader)(const snug_engine *engine, size_t index, snug_port *port);

static triton_error *read_ports(port_list *list, const snug_engine *engine, port_reader read) {
    list->ports = calloc(list->count + 1, sizeof *list->ports);
    if (list->ports == NULL) {
        return fail_host_memory();
    }
    for (size_t i = 0; i < list->count; i++) {
        port *entry = &list->ports[i];
        entry->model.size = sizeof entry->model;
        TRY(from_snug(read(engine, i, &entry->model)));
        const char *type = datatype_name(entry->model.dtype);
        if (datatype_named(type) == SNUG_DTYPE_NONE) {
            return fail(TRITON_UNSUPPORTED, "%s '%s' is %s, which Triton cannot carry", list->kind,
                        entry->model.name, snug_dtype_name(entry->model.dtype));
        }
        entry->dtype = TRITONSERVER_StringToDataType(type);
    }
    return NULL;
}

triton_error *signature_read(signature *self, const snug_engine *engine) {
    snug_engine_info info = SNUG_INIT(snug_engine_info);
    TRY(from_snug(snug_engine_describe(engine, &info)));
    *self = (signature){
        .inputs = {.kind = "input", .count = info.input_count},
        .outputs = {.kind = "output", .count = info.output_count},
        .independent_rows = info.splits_batches,
    };
    TRY(read_ports(&self->inputs, engine, snug_engine_input));
    return read_ports(&self->outputs, engine, snug_engine_output);
}

void signature_clear(signature *self) {
    free(self->inputs.ports);
    free(self->outputs.ports);
}

/* ---- Completing the configuration ---- */

static json_int_t max_batch_size_of(const json_t *config) {
    return json_integer_value(json_object_get(config, "max_batch_size"));
}

static bool lists(const json_t *config, const port_list *list) {
    return json_array_size(json_object_get(config, list->kind)) > 0;
}

/* NULL if there is no memory, or if the name is not UTF-8. */
static json_t *declare(const port *entry, bool batched) {
    const snug_shape *shape = &entry->model.shape;
    json_t *dims = json_array();
    int failed = 0;
    for (int axis = batched; axis < shape->rank; axis++) {
        failed |= json_array_append_new(dims, json_integer(shape->dims[axis]));
    }
    if (shape->rank <= batched) {
        failed |= json_array_append_new(dims, json_integer(1));
    }
    json_t *declaration = json_pack("{s:s, s:s+, s:o}", "name", entry->model.name, "data_type",
                                    TYPE_PREFIX, datatype_name(entry->model.dtype), "dims", dims);
    if (batched && shape->rank == 1) {
        failed |= json_object_set_new(declaration, "reshape", json_pack("{s:[]}", "shape"));
    }
    if (failed) {
        json_decref(declaration);
        return NULL;
    }
    return declaration;
}

static triton_error *complete_list(const port_list *list, json_t *config) {
    if (lists(config, list)) {
        return NULL;
    }
    json_t *declarations = json_array();
    if (json_object_set_new(config, list->kind, declarations) != 0) {
        return fail_host_memory();
    }
    for (size_t i = 0; i < list->count; i++) {
        const port *entry = &list->ports[i];
        if (find_port(list, entry->model.name) != entry) {
            continue; /* a graph may list one value twice */
        }
        if (entry->model.shape.rank < 0) {
            return fail(TRITON_INVALID, "the rank of %s '%s' varies: list the %ss in config.pbtxt",
                        list->kind, entry->model.name, list->kind);
        }
        if (json_array_append_new(declarations, declare(entry, max_batch_size_of(config) > 0))) {
            return fail(TRITON_INVALID, "cannot declare %s %zu: is its name UTF-8?", list->kind, i);
        }
    }
    return NULL;
}

triton_error *signature_complete(const signature *self, json_t *config, int32_t max_batch_size) {
    /* Listed dims already say whether there is a batch axis. */
    if (self->independent_rows && !lists(config, &self->inputs) && !lists(config, &self->outputs)) {
        int failed = 0;
        if (max_batch_size_of(config) == 0) {
            failed |= json_object_set_new(config, "max_batch_size", json_integer(max_batch_size));
        }
        if (max_batch_size_of(config) > 1 && json_object_get(config, "dynamic_batching") == NULL) {
            failed |= json_object_set_new(config, "dynamic_batching", json_object());
        }
        if (failed) {
            return fail_host_memory();
        }
    }
    TRY(complete_list(&self->inputs, config));
    return complete_list(&self->outputs, config);
}

/* ---- Checking the configuration ---- */

static triton_error *read_declared(port *entry, const json_t *declaration, bool batched) {
    const json_t *reshape = json_object_get(declaration, "reshape");
    entry->reshaped = reshape != NULL;
    const json_t *dims =
        entry->reshaped ? json_object_get(reshape, "shape") : json_object_get(declaration, "dims");
    if (json_array_size(dims) + batched > SNUG_MAX_RANK) {
        return fail(TRITON_INVALID, "'%s' is configured with more than %d axes", entry->model.name,
                    SNUG_MAX_RANK);
    }
    snug_shape *shape = &entry->declared;
    *shape = (snug_shape){.rank = batched, .dims = {-1}};
    for (size_t i = 0; i < json_array_size(dims); i++) {
        shape->dims[shape->rank++] = json_integer_value(json_array_get(dims, i));
    }
    return NULL;
}

static triton_error *match_shape(const port *entry, const char *kind, json_int_t max_batch_size) {
    snug_shape actual = entry->model.shape;
    if (actual.rank < 0) {
        return NULL;
    }
    bool has_batch =
        actual.rank > 0 && (actual.dims[0] == -1 || (actual.dims[0] == 1 && max_batch_size == 1));
    if (max_batch_size > 0 && !has_batch) {
        return fail(TRITON_INVALID, "%s '%s' is %s, with no batch axis: set max_batch_size to 0",
                    kind, entry->model.name, spell_shape(&actual).text);
    }
    if (actual.rank == 0) {
        actual = (snug_shape){.rank = 1, .dims = {1}};
    }
    if (!shapes_agree(&actual, &entry->declared)) {
        return fail(TRITON_INVALID, "%s '%s' is %s in the model but %s in the configuration%s",
                    kind, entry->model.name, spell_shape(&actual).text,
                    spell_shape(&entry->declared).text,
                    max_batch_size > 0 ? ", counting the axis that max_batch_size adds" : "");
    }
    return NULL;
}

static triton_error *match_list(const port_list *list, const json_t *config) {
    const json_t *declarations = json_object_get(config, list->kind);
    for (size_t i = 0; i < json_array_size(declarations); i++) {
        const json_t *declaration = json_array_get(declarations, i);
        const char *name = text_of(declaration, "name");
        port *entry = find_port(list, name);
        if (entry == NULL) {
            return fail(TRITON_INVALID, "the model has no %s '%s'", list->kind, name);
        }
        const char *type = text_of(declaration, "data_type");
        if (strncmp(type, TYPE_PREFIX, strlen(TYPE_PREFIX)) != 0 ||
            datatype_named(type + strlen(TYPE_PREFIX)) != entry->model.dtype) {
            return fail(TRITON_INVALID,
                        "%s '%s' is " TYPE_PREFIX "%s in the model but %s in the configuration",
                        list->kind, name, datatype_name(entry->model.dtype), type);
        }
        TRY(read_declared(entry, declaration, max_batch_size_of(config) > 0));
        TRY(match_shape(entry, list->kind, max_batch_size_of(config)));
    }
    return NULL;
}

triton_error *signature_match(signature *self, const json_t *config) {
    self->batched = max_batch_size_of(config) > 0;
    TRY(match_list(&self->inputs, config));
    for (size_t i = 0; i < self->inputs.count; i++) {
        const port *input = &self->inputs.ports[i];
        if (input->declared.rank == 0) {
            return fail(TRITON_INVALID, "the configuration lacks input '%s'", input->model.name);
        }
    }
    return match_list(&self->outputs, config);
}
