/* Starts and ends the backend, and reads its --backend-config settings. */
#include "backend.h"

#include <stdlib.h>
#include <string.h>

#include "devices.h"
#include "values.h"

/* Triton passes these to every backend. */
static bool is_tritons_own(const char *key) {
    return strcmp(key, "backend-directory") == 0 || strcmp(key, "auto-complete-config") == 0 ||
           strcmp(key, "min-compute-capability") == 0;
}

static triton_error *read_setting(const char *key, const char *text, defaults *models,
                                  snug_runtime_options *options) {
    if (strcmp(key, "budget") == 0) {
        return read_size(key, text, &options->budget);
    }
    if (strcmp(key, "threads") == 0) {
        return read_count(key, text, &options->threads);
    }
    if (strcmp(key, "lanes") == 0) {
        return read_count(key, text, &options->lanes);
    }
    if (strcmp(key, "no-cache") == 0) {
        return read_flag(key, text, &options->no_cache);
    }
    if (strcmp(key, "precision") == 0) {
        return read_precision(key, text, &models->precision);
    }
    if (strcmp(key, "default-max-batch-size") == 0) {
        return read_count(key, text, &models->max_batch_size);
    }
    if (strcmp(key, "cache-dir") == 0) {
        options->cache_dir = text;
    } else if (!is_tritons_own(key)) {
        log_line(TRITON_WARNING, "ignoring the backend setting '%s'", key);
    }
    return NULL;
}

static triton_error *apply_settings(json_t *settings, defaults *models) {
    snug_runtime_options options = SNUG_INIT(snug_runtime_options);
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(settings, key, value) {
        TRY(read_setting(key, text_of(settings, key), models, &options));
    }
    return devices_join(&options);
}

triton_error *TRITONBACKEND_Initialize(triton_backend *backend) {
    uint32_t major = 0;
    uint32_t minor = 0;
    TRY(TRITONBACKEND_ApiVersion(&major, &minor));
    if (major != TRITON_API_MAJOR) {
        return fail(TRITON_UNSUPPORTED, "Snug needs Triton's backend interface %d, not %u.%u",
                    TRITON_API_MAJOR, major, minor);
    }
    triton_message *message = NULL;
    json_t *config = NULL;
    TRY(TRITONBACKEND_BackendConfig(backend, &message));
    TRY(read_message(message, &config));
    defaults *models = calloc(1, sizeof *models);
    triton_error *error = models != NULL
                              ? apply_settings(json_object_get(config, "cmdline"), models)
                              : fail_host_memory();
    json_decref(config);
    if (error != NULL) {
        free(models);
        return error;
    }
    return TRITONBACKEND_BackendSetState(backend, models);
}

triton_error *TRITONBACKEND_Finalize(triton_backend *backend) {
    void *models = NULL;
    TRY(TRITONBACKEND_BackendState(backend, &models));
    if (models != NULL) {
        devices_leave();
        free(models);
    }
    return NULL;
}
