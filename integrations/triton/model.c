/* Loads and unloads models and their instances. Triton creates a model's instances one after
 * another, so a model needs no lock. */
#include "model.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "backend.h"
#include "devices.h"
#include "parameters.h"

typedef struct placed_engine {
    struct placed_engine *next;
    int device;
    snug_engine *engine;
} placed_engine;

typedef struct model {
    json_t *config;
    char *path;
    parameters parameters;
    placed_engine *engines;
    signature signature;
} model;

static triton_error *engine_on(model *self, int device, snug_engine **engine) {
    for (const placed_engine *entry = self->engines; entry != NULL; entry = entry->next) {
        if (entry->device == device) {
            *engine = entry->engine;
            return NULL;
        }
    }
    snug_runtime *runtime = NULL;
    TRY(devices_runtime(device, &runtime));
    TRY(from_snug(snug_engine_load(runtime, self->path, &self->parameters.options, engine)));
    placed_engine *entry = malloc(sizeof *entry);
    if (entry == NULL) {
        snug_engine_release(*engine);
        return fail_host_memory();
    }
    *entry = (placed_engine){.next = self->engines, .device = device, .engine = *engine};
    self->engines = entry;
    snug_engine_info info = SNUG_INIT(snug_engine_info);
    TRY(from_snug(snug_engine_describe(*engine, &info)));
    log_line(TRITON_INFO, "%s: loaded %s in %s; requests %s", text_of(self->config, "name"),
             self->path, snug_precision_name(info.precision),
             info.splits_batches ? "can be joined" : "run one by one");
    return NULL;
}

/* ---- Models ---- */

static triton_error *read_config(model *self, triton_model *handle) {
    triton_message *message = NULL;
    TRY(TRITONBACKEND_ModelConfig(handle, TRITON_CONFIG_VERSION, &message));
    triton_error *error = read_message(message, &self->config);
    log_error(TRITONSERVER_MessageDelete(message));
    return error;
}

static triton_error *write_config(const model *self, triton_model *handle) {
    char *text = json_dumps(self->config, JSON_COMPACT);
    if (text == NULL) {
        return fail_host_memory();
    }
    triton_message *message = NULL;
    triton_error *error = TRITONSERVER_MessageNewFromSerializedJson(&message, text, strlen(text));
    free(text);
    TRY(error);
    error = TRITONBACKEND_ModelSetConfig(handle, TRITON_CONFIG_VERSION, message);
    log_error(TRITONSERVER_MessageDelete(message));
    return error;
}

/* To ignore any of these would give wrong answers. */
static triton_error *refuse_unsupported(const json_t *config) {
    static const char *const fields[] = {"sequence_batching", "batch_input", "batch_output"};
    for (size_t i = 0; i < sizeof fields / sizeof *fields; i++) {
        const json_t *field = json_object_get(config, fields[i]);
        if (json_is_object(field) || json_array_size(field) > 0) {
            return fail(TRITON_UNSUPPORTED, "Snug does not support %s", fields[i]);
        }
    }
    return NULL;
}

/* NULL if there is no memory. */
static char *path_of(const char *folder, uint64_t version, const char *file, const char *suffix) {
    char *path = NULL;
    return asprintf(&path, "%s/%" PRIu64 "/%s%s", folder, version, file, suffix) < 0 ? NULL : path;
}

static bool is_of_type(const char *path, mode_t type) {
    struct stat status;
    return path != NULL && stat(path, &status) == 0 && (status.st_mode & S_IFMT) == type;
}

/* A configuration may come from a client's load request. */
static bool climbs_out(const char *file) {
    for (const char *dots = file; (dots = strstr(dots, "..")) != NULL; dots++) {
        if ((dots == file || dots[-1] == '/') && (dots[2] == '\0' || dots[2] == '/')) {
            return true;
        }
    }
    return false;
}

static triton_error *find_file(model *self, triton_model *handle) {
    unsigned storage = 0;
    const char *folder = NULL;
    uint64_t version = 0;
    TRY(TRITONBACKEND_ModelRepository(handle, &storage, &folder));
    TRY(TRITONBACKEND_ModelVersion(handle, &version));
    const char *file = text_of(self->config, "default_model_filename");
    if (climbs_out(file)) {
        return fail(TRITON_INVALID, "default_model_filename '%s' leaves the version's folder",
                    file);
    }
    bool named = *file != '\0';
    self->path = path_of(folder, version, named ? file : "model.snug", "");
    if (!named && self->path != NULL && !is_of_type(self->path, S_IFREG)) {
        file = "model.onnx";
        free(self->path);
        self->path = path_of(folder, version, file, "");
    }
    /* Triton's layout for a model with external data. */
    if (is_of_type(self->path, S_IFDIR)) {
        free(self->path);
        self->path = path_of(folder, version, file, "/model.onnx");
    }
    return self->path != NULL ? NULL : fail_host_memory();
}

static bool is_engine_file(const char *path) {
    const char *suffix = path != NULL ? strrchr(path, '.') : NULL;
    return suffix != NULL && strcmp(suffix, ".snug") == 0;
}

static triton_error *fail_kind(void) {
    return fail(TRITON_UNSUPPORTED, "an instance_group's kind must be KIND_CPU or KIND_GPU");
}

static triton_error *load_group(model *self, const json_t *group, snug_engine **engine) {
    if (strcmp(text_of(group, "kind"), "KIND_CPU") == 0) {
        return engine_on(self, HOST, engine);
    }
    if (strcmp(text_of(group, "kind"), "KIND_GPU") != 0) {
        return fail_kind();
    }
    const json_t *gpus = json_object_get(group, "gpus");
    for (size_t i = 0; i < json_array_size(gpus); i++) {
        TRY(engine_on(self, (int)json_integer_value(json_array_get(gpus, i)), engine));
    }
    return NULL;
}

/* Triton 2.51 can crash when an instance fails to start, so what can fail is done before any
 * starts. Gives one of the engines. */
static triton_error *load_engines(model *self, snug_engine **engine) {
    const json_t *groups = json_object_get(self->config, "instance_group");
    for (size_t i = 0; i < json_array_size(groups); i++) {
        TRY(load_group(self, json_array_get(groups, i), engine));
    }
    return NULL;
}

static triton_error *load(model *self, triton_model *handle, const defaults *given) {
    TRY(read_config(self, handle));
    TRY(refuse_unsupported(self->config));
    TRY(find_file(self, handle));
    self->parameters.options = (snug_engine_options){
        .size = sizeof(snug_engine_options),
        .precision = is_engine_file(self->path) ? SNUG_PRECISION_DEFAULT : given->precision,
    };
    TRY(parameters_read(&self->parameters, self->config));

    snug_engine *engine = NULL;
    TRY(load_engines(self, &engine));
    TRY(signature_read(&self->signature, engine));

    bool may_complete = false;
    TRY(TRITONBACKEND_ModelAutoCompleteConfig(handle, &may_complete));
    if (may_complete) {
        TRY(signature_complete(&self->signature, self->config, given->max_batch_size));
    }
    TRY(signature_match(&self->signature, self->config));
    return may_complete ? write_config(self, handle) : NULL;
}

triton_error *TRITONBACKEND_ModelInitialize(triton_model *handle) {
    triton_backend *backend = NULL;
    void *given = NULL;
    TRY(TRITONBACKEND_ModelBackend(handle, &backend));
    TRY(TRITONBACKEND_BackendState(backend, &given));
    model *self = calloc(1, sizeof *self);
    if (self == NULL) {
        return fail_host_memory();
    }
    log_error(TRITONBACKEND_ModelSetState(handle, self));
    return load(self, handle, given);
}

static void unload_engine(const model *self, snug_engine *engine) {
    snug_engine_stats stats = SNUG_INIT(snug_engine_stats);
    if (snug_engine_statistics(engine, &stats) == SNUG_OK) {
        log_line(TRITON_INFO, "%s: unloading after %" PRIu64 " runs and %" PRIu64 " evictions",
                 text_of(self->config, "name"), stats.runs, stats.evictions);
    }
    snug_engine_release(engine);
}

triton_error *TRITONBACKEND_ModelFinalize(triton_model *handle) {
    void *state = NULL;
    TRY(TRITONBACKEND_ModelState(handle, &state));
    model *self = state;
    if (self == NULL) {
        return NULL;
    }
    while (self->engines != NULL) {
        placed_engine *entry = self->engines;
        self->engines = entry->next;
        unload_engine(self, entry->engine);
        free(entry);
    }
    signature_clear(&self->signature);
    parameters_clear(&self->parameters);
    json_decref(self->config);
    free(self->path);
    free(self);
    return NULL;
}

/* ---- Instances ---- */

static triton_error *device_of(triton_instance *handle, int *device) {
    triton_kind kind = TRITON_KIND_CPU;
    int32_t gpu = 0;
    TRY(TRITONBACKEND_ModelInstanceKind(handle, &kind));
    TRY(TRITONBACKEND_ModelInstanceDeviceId(handle, &gpu));
    *device = kind == TRITON_KIND_GPU ? gpu : HOST;
    return kind == TRITON_KIND_GPU || kind == TRITON_KIND_CPU ? NULL : fail_kind();
}

triton_error *TRITONBACKEND_ModelInstanceInitialize(triton_instance *handle) {
    triton_model *owner = NULL;
    void *state = NULL;
    TRY(TRITONBACKEND_ModelInstanceModel(handle, &owner));
    TRY(TRITONBACKEND_ModelState(owner, &state));
    model *loaded = state;
    instance *self = malloc(sizeof *self);
    if (self == NULL) {
        return fail_host_memory();
    }
    *self = (instance){.handle = handle, .signature = &loaded->signature};
    log_error(TRITONBACKEND_ModelInstanceSetState(handle, self));
    snug_engine *engine = NULL;
    TRY(device_of(handle, &self->device));
    TRY(devices_runtime(self->device, &self->runtime));
    TRY(engine_on(loaded, self->device, &engine));
    return from_snug(snug_context_create(engine, &self->context));
}

triton_error *TRITONBACKEND_ModelInstanceFinalize(triton_instance *handle) {
    void *state = NULL;
    TRY(TRITONBACKEND_ModelInstanceState(handle, &state));
    instance *self = state;
    if (self != NULL) {
        snug_context_release(self->context);
        free(self);
    }
    return NULL;
}
