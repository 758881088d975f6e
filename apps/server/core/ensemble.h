/* An ensemble's `ensemble_scheduling`: steps that each run a model of the repository, joined by
 * named tensors. This is the description alone; inference.h runs it. */
#pragma once

#include "support/signature.h"

/* Ensembles may hold ensembles, to this depth. */
#define MAX_ENSEMBLE_DEPTH 16

/* A port of the step's model, and the ensemble's tensor that goes in or comes out there. */
typedef struct step_link {
    const char *port;
    size_t tensor;
} step_link;

typedef struct step_links {
    step_link *items;
    size_t count;
} step_links;

typedef struct ensemble_step {
    const char *model;
    char version[sizeof "-9223372036854775808"]; /* empty for the latest */
    step_links inputs;
    step_links outputs;
} ensemble_step;

/* Its texts belong to the config's tree. Without steps, the model is no ensemble. */
typedef struct ensemble {
    ensemble_step *steps; /* each after those whose tensors it reads */
    size_t step_count;
    const char **tensors; /* first the ensemble's inputs, in the config's order */
    size_t tensor_count;
} ensemble;

/* Release the ensemble even after a failure. */
bool read_ensemble(const model_config *config, ensemble *result);
void release_ensemble(ensemble *target);

/* The config's ports. The `index` of each is its tensor. Release it even after a failure. */
bool make_ensemble_signature(const model_config *config, const ensemble *steps, signature *made);

/* For `acquire_model`. */
static inline const char *version_of_step(const ensemble_step *step) {
    return step->version[0] != '\0' ? step->version : NULL;
}
