/* Reads a model's configuration, checks it against the engine and completes it.
 *
 * Triton has no tensors without axes. A scalar goes by the shape [1], and a batch of scalars by
 * dims [1] with an empty reshape. */
#include "config.h"

#include <stdlib.h>
#include <string.h>

#include "support/options.h"
#include "support/protocol.h"

static const mismatch_wording wording = {
    .no_port = "the model has no %s '%s'",
    .type = "it is TYPE_%2$s in the model but TYPE_%1$s in the configuration",
    .shape = "it is %2$s in the model but %1$s in the configuration",
};

triton_error *read_message(triton_message *message, json_t **json) {
    const char *text = NULL;
    size_t length = 0;
    RETURN_IF_ERROR(TRITONSERVER_MessageSerializeToJson(message, &text, &length));
    json_error_t fault;
    *json = json_loadb(text, length, 0, &fault);
    return *json ? NULL : fail(TRITON_INVALID, "cannot read the configuration: %s", fault.text);
}

const char *text_of(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text != NULL ? text : "";
}

/* To ignore any of these would give wrong answers. */
static triton_error *refuse_unsupported(const json_t *config) {
    static const char *const fields[] = {"sequence_batching", "batch_input", "batch_output"};
    for (size_t i = 0; i < sizeof fields / sizeof *fields; i++) {
        const json_t *given = json_object_get(config, fields[i]);
        if (json_is_object(given) || json_array_size(given) > 0) {
            return fail(TRITON_UNSUPPORTED, "Snug does not support %s", fields[i]);
        }
    }
    return NULL;
}

static triton_error *read_both(triton_config *self, triton_message *message) {
    const char *text = NULL;
    size_t length = 0;
    RETURN_IF_ERROR(read_message(message, &self->json));
    RETURN_IF_ERROR(refuse_unsupported(self->json));
    RETURN_IF_ERROR(TRITONSERVER_MessageSerializeToJson(message, &text, &length));
    return error_unless(read_model_config(text, length, &self->model));
}

triton_error *config_read(triton_config *self, triton_model *handle) {
    triton_message *message = NULL;
    RETURN_IF_ERROR(TRITONBACKEND_ModelConfig(handle, TRITON_CONFIG_VERSION, &message));
    triton_error *error = read_both(self, message);
    log_error(TRITONSERVER_MessageDelete(message));
    RETURN_IF_ERROR(error);
    for (size_t i = 0; i < self->model.parameter_count; i++) {
        const char *key = self->model.parameters[i].key;
        if (!is_engine_option(key) && strcmp(key, "metadata") != 0) {
            log_line(TRITON_WARNING, "%s: ignoring the parameter '%s'", self->model.name, key);
        }
    }
    if (json_object_get(json_object_get(self->json, "optimization"), "execution_accelerators") &&
        self->model.precision == SNUG_PRECISION_DEFAULT) {
        log_line(TRITON_WARNING, "%s: ignoring execution_accelerators", self->model.name);
    }
    return NULL;
}

void config_clear(triton_config *self) {
    release_model_config(&self->model);
    json_decref(self->json);
}

static triton_error *write_config(const triton_config *self, triton_model *handle) {
    char *text = json_dumps(self->json, JSON_COMPACT);
    if (text == NULL) {
        return fail_host_memory();
    }
    triton_message *message = NULL;
    triton_error *error = TRITONSERVER_MessageNewFromSerializedJson(&message, text, strlen(text));
    free(text);
    RETURN_IF_ERROR(error);
    error = TRITONBACKEND_ModelSetConfig(handle, TRITON_CONFIG_VERSION, message);
    log_error(TRITONSERVER_MessageDelete(message));
    return error;
}

/* NULL if there is no memory, or if the name is not UTF-8. */
static json_t *declare(const port *entry, bool batched) {
    const snug_shape *shape = &entry->shape;
    json_t *dims = json_array();
    int failed = 0;
    for (int axis = batched; axis < shape->rank; axis++) {
        failed |= json_array_append_new(dims, json_integer(shape->dims[axis]));
    }
    if (shape->rank <= batched) {
        failed |= json_array_append_new(dims, json_integer(1));
    }
    json_t *declaration = json_pack("{s:s, s:s+, s:o}", "name", entry->engine_name, "data_type",
                                    "TYPE_", datatype_name(entry->dtype), "dims", dims);
    if (batched && shape->rank == 1) {
        failed |= json_object_set_new(declaration, "reshape", json_pack("{s:[]}", "shape"));
    }
    if (failed) {
        json_decref(declaration);
        return NULL;
    }
    return declaration;
}

static triton_error *declare_ports(json_t *config, const char *kind, const ports *list,
                                   bool batched) {
    json_t *declarations = json_array();
    if (json_object_set_new(config, kind, declarations) != 0) {
        return fail_host_memory();
    }
    for (const port *entry = list->items; entry < list->items + list->count; entry++) {
        if (port_named(list, entry->name) != entry) {
            continue; /* a graph may list one value twice */
        }
        if (entry->shape.rank < 0) {
            return fail(TRITON_INVALID, "the rank of %s '%s' varies: list the %ss in config.pbtxt",
                        kind, entry->name, kind);
        }
        if (json_array_append_new(declarations, declare(entry, batched)) != 0) {
            return fail(TRITON_INVALID, "cannot declare %s '%s': is its name UTF-8?", kind,
                        entry->name);
        }
    }
    return NULL;
}

static triton_error *hand_back(triton_config *self, triton_model *handle, const signature *form) {
    const model_config *model = &self->model;
    bool batched = form->max_batch_size > 0;
    int failed =
        json_object_set_new(self->json, "max_batch_size", json_integer(form->max_batch_size));
    if (model->has_dynamic_batching && json_object_get(self->json, "dynamic_batching") == NULL) {
        failed |= json_object_set_new(self->json, "dynamic_batching", json_object());
    }
    if (failed) {
        return fail_host_memory();
    }
    if (model->inputs.count == 0) {
        RETURN_IF_ERROR(declare_ports(self->json, "input", &form->inputs, batched));
    }
    if (model->outputs.count == 0) {
        RETURN_IF_ERROR(declare_ports(self->json, "output", &form->outputs, batched));
    }
    return write_config(self, handle);
}

triton_error *config_match(triton_config *self, triton_model *handle, const snug_engine *engine,
                           int32_t default_batch, signature *form) {
    model_config *model = &self->model;
    bool may_complete = false;
    snug_engine_info info = SNUG_INIT(snug_engine_info);
    RETURN_IF_ERROR(TRITONBACKEND_ModelAutoCompleteConfig(handle, &may_complete));
    RETURN_IF_ERROR(error_unless(accepted(snug_engine_describe(engine, &info))));
    bool lists_nothing = model->inputs.count == 0 && model->outputs.count == 0;
    if (may_complete && lists_nothing && info.splits_batches && model->max_batch_size <= 0) {
        model->max_batch_size = default_batch;
    }
    RETURN_IF_ERROR(
        error_unless((!may_complete || complete_batching(engine, default_batch, model)) &&
                     make_signature(engine, model, &wording, form)));
    for (size_t i = 0; i < form->inputs.count && (model->inputs.count > 0 || !may_complete); i++) {
        if (!form->inputs.items[i].is_listed) {
            return fail(TRITON_INVALID, "the configuration lacks input '%s'",
                        form->inputs.items[i].name);
        }
    }
    return may_complete ? hand_back(self, handle, form) : NULL;
}
