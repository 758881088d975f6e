/* Everything but inference that a client may ask for. Each operation takes and gives the JSON of
 * the HTTP protocol, whose members have the names of gRPC's fields too. */
#pragma once

#include <jansson.h>

#include "core/registry.h"

typedef struct operation_call {
    registry *models;
    const char *name;    /* of a model or a region, or NULL */
    const char *version; /* or NULL */
    const json_t *body;  /* an object, or NULL */
    bool is_from_page;   /* a browser sent it, and no token vouches for it */
} operation_call;

/* Sets `answer` unless there is nothing to say. The caller releases it. */
typedef bool operation(const operation_call *call, json_t **answer);

operation server_live, server_ready, server_metadata;
operation model_ready, model_metadata, model_configuration;
operation model_statistics; /* of all models, without a name */
operation repository_index, repository_load, repository_unload;

/* Without a name, status and unregistering cover all regions of their kind. */
operation system_region_status, register_system_region, unregister_system_region;
operation cuda_region_status, register_cuda_region, unregister_cuda_region;
