/* Serves one inference, from finding its model to counting it. */
#pragma once

#include "core/registry.h"
#include "core/request.h"

/* The two things that a transport does. `user` is its own. */
typedef struct transport {
    /* Fills in the request's inputs, and the outputs that it wants. */
    bool (*read)(void *user, infer_request *request);
    bool (*write)(void *user, const char *model, int64_t version, const infer_request *request);
} transport;

/* `version` is the client's text, or NULL for the latest. What was written may point into the
 * request, which is for the caller to release, after a failure too. */
bool serve_inference(registry *models, const char *name, const char *version,
                     const transport *carrier, void *user, infer_request **request);

/* Runs and counts a request that an ensemble has filled in. Its outputs stay where they are made.
 */
bool run_inner_request(registry *models, const served_model *served, model_version *version,
                       infer_request *request);
