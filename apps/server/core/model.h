/* One load of a model: its config and versions. Requests hold a reference while they use it, so a
 * reload replaces it without dropping any. */
#pragma once

#include "core/layout.h"
#include "core/scheduler.h"

typedef struct model_version {
    int64_t number;
    signature form;
    scheduler queue;
} model_version;

typedef struct served_model {
    atomic_int references;
    char *name;
    serving_config config;
    snug_engine_options options; /* the server's, overridden by the config's */
    model_version *versions;     /* in rising order */
    size_t version_count;
} served_model;

static inline bool is_ensemble(const served_model *served) {
    return served->config.steps.step_count > 0;
}

/* `given` replaces config.pbtxt unless it is NULL. Release the config even after a failure. */
bool load_config(const listed_model *source, const char *given, serving_config *config);

/* `config_text` replaces config.pbtxt unless it is NULL. `counters` must outlast the model. */
bool load_model(model_host *host, const listed_model *source, const char *config_text,
                statistics **counters, served_model **loaded);
void release_model(served_model *target);
