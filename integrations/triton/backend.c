/* Starts and ends the backend, and reads its --backend-config settings. */
#include "backend.h"

#include <stdlib.h>
#include <string.h>

#include "config.h"
#include "devices.h"
#include "support/options.h"

/* Triton passes these to every backend. */
static bool is_tritons_own(const char *key) {
    return strcmp(key, "backend-directory") == 0 || strcmp(key, "auto-complete-config") == 0 ||
           strcmp(key, "min-compute-capability") == 0;
}

static bool read_setting(const char *key, const char *text, defaults *models,
                         snug_runtime_options *options) {
    if (is_runtime_option(key) && strcmp(key, "device") != 0) {
        return set_runtime_option(options, key, text);
    }
    if (strcmp(key, "precision") == 0) {
        return accepted(snug_parse_precision(text, &models->precision));
    }
    if (strcmp(key, "default-max-batch-size") == 0) {
        return parse_count(text, 0, &models->max_batch_size);
    }
    if (!is_tritons_own(key)) {
        log_line(TRITON_WARNING, "ignoring the backend setting '%s'", key);
    }
    return true;
}

static triton_error *apply_settings(json_t *settings, defaults *models) {
    snug_runtime_options options = SNUG_INIT(snug_runtime_options);
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(settings, key, value) {
        if (!read_setting(key, text_of(settings, key), models, &options)) {
            return fail(TRITON_INVALID, "%s: %s", key, latest_problem()->cause);
        }
    }
    return devices_join(&options);
}

triton_error *TRITONBACKEND_Initialize(triton_backend *backend) {
    uint32_t major = 0;
    uint32_t minor = 0;
    RETURN_IF_ERROR(TRITONBACKEND_ApiVersion(&major, &minor));
    if (major != TRITON_API_MAJOR) {
        return fail(TRITON_UNSUPPORTED, "Snug needs Triton's backend interface %d, not %u.%u",
                    TRITON_API_MAJOR, major, minor);
    }
    triton_message *message = NULL;
    json_t *config = NULL;
    RETURN_IF_ERROR(TRITONBACKEND_BackendConfig(backend, &message));
    RETURN_IF_ERROR(read_message(message, &config));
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
    RETURN_IF_ERROR(TRITONBACKEND_BackendState(backend, &models));
    if (models != NULL) {
        devices_leave();
        free(models);
    }
    return NULL;
}
