/* Loads and unloads models and their instances. Triton creates a model's instances one after
 * another, so a model needs no lock. */
#include "model.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "backend.h"
#include "config.h"
#include "support/options.h"

typedef struct placed_engine {
    struct placed_engine *next;
    int ordinal;
    snug_engine *engine;
} placed_engine;

typedef struct backend_model {
    triton_config config;
    char *path;
    snug_engine_options options;
    placed_engine *engines;
    signature form;
} backend_model;

static triton_error *engine_on(backend_model *self, int ordinal, snug_engine **engine) {
    for (const placed_engine *entry = self->engines; entry != NULL; entry = entry->next) {
        if (entry->ordinal == ordinal) {
            *engine = entry->engine;
            return NULL;
        }
    }
    device *place = NULL;
    RETURN_IF_ERROR(device_numbered(ordinal, &place));
    RETURN_IF_ERROR(error_unless(
        load_for_config(place->runtime, self->path, &self->config.model, &self->options, engine)));
    placed_engine *entry = malloc(sizeof *entry);
    if (entry == NULL) {
        snug_engine_release(*engine);
        return fail_host_memory();
    }
    *entry = (placed_engine){.next = self->engines, .ordinal = ordinal, .engine = *engine};
    self->engines = entry;
    snug_engine_info info = SNUG_INIT(snug_engine_info);
    RETURN_IF_ERROR(error_unless(accepted(snug_engine_describe(*engine, &info))));
    log_line(TRITON_INFO, "%s: loaded %s in %s; requests %s", self->config.model.name, self->path,
             snug_precision_name(info.precision),
             info.splits_batches ? "can be joined" : "run one by one");
    return NULL;
}

/* ---- Models ---- */

/* NULL if there is no memory. */
static char *path_of(const char *folder, uint64_t version, const char *file, const char *suffix) {
    char *path = NULL;
    return asprintf(&path, "%s/%" PRIu64 "/%s%s", folder, version, file, suffix) < 0 ? NULL : path;
}

static bool is_of_type(const char *path, mode_t type) {
    struct stat status;
    return path != NULL && stat(path, &status) == 0 && (status.st_mode & S_IFMT) == type;
}

static triton_error *find_file(backend_model *self, triton_model *handle) {
    unsigned storage = 0;
    const char *folder = NULL;
    uint64_t version = 0;
    RETURN_IF_ERROR(TRITONBACKEND_ModelRepository(handle, &storage, &folder));
    RETURN_IF_ERROR(TRITONBACKEND_ModelVersion(handle, &version));
    const char *file = self->config.model.model_filename;
    bool named = file != NULL;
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

static triton_error *load_group(backend_model *self, const json_t *group, snug_engine **engine) {
    if (strcmp(text_of(group, "kind"), "KIND_CPU") == 0) {
        return engine_on(self, HOST, engine);
    }
    if (strcmp(text_of(group, "kind"), "KIND_GPU") != 0) {
        return fail_kind();
    }
    const json_t *gpus = json_object_get(group, "gpus");
    for (size_t i = 0; i < json_array_size(gpus); i++) {
        RETURN_IF_ERROR(engine_on(self, (int)json_integer_value(json_array_get(gpus, i)), engine));
    }
    return NULL;
}

/* Triton 2.51 can crash when an instance fails to start, so what can fail is done before any
 * starts. Gives one of the engines. */
static triton_error *load_engines(backend_model *self, snug_engine **engine) {
    const json_t *groups = json_object_get(self->config.json, "instance_group");
    for (size_t i = 0; i < json_array_size(groups); i++) {
        RETURN_IF_ERROR(load_group(self, json_array_get(groups, i), engine));
    }
    return NULL;
}

static triton_error *load(backend_model *self, triton_model *handle, const defaults *given) {
    RETURN_IF_ERROR(config_read(&self->config, handle));
    RETURN_IF_ERROR(find_file(self, handle));
    self->options = (snug_engine_options){
        .size = sizeof(snug_engine_options),
        .precision = is_engine_file(self->path) ? SNUG_PRECISION_DEFAULT : given->precision,
    };
    RETURN_IF_ERROR(error_unless(apply_parameters(&self->config.model, &self->options)));
    snug_engine *engine = NULL;
    RETURN_IF_ERROR(load_engines(self, &engine));
    return config_match(&self->config, handle, engine, given->max_batch_size, &self->form);
}

triton_error *TRITONBACKEND_ModelInitialize(triton_model *handle) {
    triton_backend *backend = NULL;
    void *given = NULL;
    RETURN_IF_ERROR(TRITONBACKEND_ModelBackend(handle, &backend));
    RETURN_IF_ERROR(TRITONBACKEND_BackendState(backend, &given));
    backend_model *self = calloc(1, sizeof *self);
    if (self == NULL) {
        return fail_host_memory();
    }
    log_error(TRITONBACKEND_ModelSetState(handle, self));
    return load(self, handle, given);
}

static void unload_engine(const backend_model *self, snug_engine *engine) {
    snug_engine_stats stats = SNUG_INIT(snug_engine_stats);
    if (snug_engine_statistics(engine, &stats) == SNUG_OK) {
        log_line(TRITON_INFO, "%s: unloading after %" PRIu64 " runs and %" PRIu64 " evictions",
                 self->config.model.name, stats.runs, stats.evictions);
    }
    snug_engine_release(engine);
}

triton_error *TRITONBACKEND_ModelFinalize(triton_model *handle) {
    void *state = NULL;
    RETURN_IF_ERROR(TRITONBACKEND_ModelState(handle, &state));
    backend_model *self = state;
    if (self == NULL) {
        return NULL;
    }
    while (self->engines != NULL) {
        placed_engine *entry = self->engines;
        self->engines = entry->next;
        unload_engine(self, entry->engine);
        free(entry);
    }
    release_signature(&self->form);
    release_engine_options(&self->options);
    config_clear(&self->config);
    free(self->path);
    free(self);
    return NULL;
}

/* ---- Instances ---- */

static triton_error *device_of(triton_instance *handle, int *ordinal) {
    triton_kind kind = TRITON_KIND_CPU;
    int32_t gpu = 0;
    RETURN_IF_ERROR(TRITONBACKEND_ModelInstanceKind(handle, &kind));
    RETURN_IF_ERROR(TRITONBACKEND_ModelInstanceDeviceId(handle, &gpu));
    *ordinal = kind == TRITON_KIND_GPU ? gpu : HOST;
    return kind == TRITON_KIND_GPU || kind == TRITON_KIND_CPU ? NULL : fail_kind();
}

triton_error *TRITONBACKEND_ModelInstanceInitialize(triton_instance *handle) {
    triton_model *owner = NULL;
    void *state = NULL;
    RETURN_IF_ERROR(TRITONBACKEND_ModelInstanceModel(handle, &owner));
    RETURN_IF_ERROR(TRITONBACKEND_ModelState(owner, &state));
    backend_model *loaded = state;
    backend_instance *self = malloc(sizeof *self);
    if (self == NULL) {
        return fail_host_memory();
    }
    *self = (backend_instance){.handle = handle, .form = &loaded->form};
    log_error(TRITONBACKEND_ModelInstanceSetState(handle, self));
    snug_engine *engine = NULL;
    int ordinal = HOST;
    RETURN_IF_ERROR(device_of(handle, &ordinal));
    RETURN_IF_ERROR(device_numbered(ordinal, &self->place));
    RETURN_IF_ERROR(engine_on(loaded, ordinal, &engine));
    const char *priority =
        text_of(json_object_get(loaded->config.json, "optimization"), "priority");
    int32_t rank =
        (strcmp(priority, "PRIORITY_MAX") == 0) - (strcmp(priority, "PRIORITY_MIN") == 0);
    return error_unless(accepted(snug_context_create(engine, &self->context)) &&
                        accepted(snug_context_set_priority(self->context, rank)));
}

triton_error *TRITONBACKEND_ModelInstanceFinalize(triton_instance *handle) {
    void *state = NULL;
    RETURN_IF_ERROR(TRITONBACKEND_ModelInstanceState(handle, &state));
    backend_instance *self = state;
    if (self != NULL) {
        snug_context_release(self->context);
        free(self);
    }
    return NULL;
}
