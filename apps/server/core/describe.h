/* The JSON documents that describe the server and its models. Each is NULL if memory ran out. */
#pragma once

#include <jansson.h>

#include "core/registry.h"

/* A string of text that may not be UTF-8. */
json_t *any_text(const char *text);
json_t *version_text(const model_version *version);

json_t *describe_server(bool shares_memory);
json_t *describe_model(const served_model *served, const model_version *version);

/* The config as it is in effect, completed from the model. */
json_t *describe_config(const served_model *served, const model_version *version);

/* The index's row for a model that is not being served. */
json_t *describe_unready(const model_status *item);
json_t *describe_index(const model_states *models, bool ready_only);

/* Appends to `list` the statistics of one version, or of all if that is NULL. */
void add_statistics(json_t *list, const served_model *served, const model_version *only);
