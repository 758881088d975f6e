/* The repository's models by name, and their loading and unloading. Safe from any thread. */
#pragma once

#include "core/model.h"

typedef struct registry {
    model_host host;
    atomic_bool started; /* the first loads have ended */
    pthread_mutex_t lock;
    struct entry *entries; /* in order of name; they last as long as the registry */
} registry;

/* Close the registry even after a failure. */
bool open_registry(registry *models, const server_options *options);
void close_registry(registry *models);

/* Loads the models that the options ask for, side by side. One that fails is logged. */
void load_at_start(registry *models, size_t *loaded, size_t *failed);

/* Loads or reloads. After a failure, whatever was being served still is. */
bool load_named(registry *models, const char *name, const char *config_text);

/* Loads the models whose files are new or have changed, and unloads those whose files are gone. */
void follow_repository(registry *models);

/* Requests that have begun still finish. As in Triton, an unknown name is no error. */
void unload_named(registry *models, const char *name);

/* Hands over a reference. `version` is the client's text, or NULL for the latest. */
bool acquire_model(registry *models, const char *name, const char *version, served_model **found,
                   model_version **chosen);

typedef struct model_status {
    const char *name;
    served_model *served; /* NULL unless it is ready */
    bool is_loading;
    char reason[sizeof(problem)];
} model_status;

typedef struct model_states {
    model_status *items;
    size_t count;
} model_states;

/* The state of every model now. `rescans` looks for models that were added or removed on disk. */
bool read_states(registry *models, bool rescans, model_states *taken);
void release_states(model_states *taken);
