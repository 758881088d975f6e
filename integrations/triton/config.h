/* A model's configuration as Triton hands it over, and its completion from the engine. */
#ifndef SNUG_TRITON_CONFIG_H
#define SNUG_TRITON_CONFIG_H

#include <jansson.h>

#include "report.h"
#include "support/signature.h"

/* Release the result with json_decref. */
triton_error *read_message(triton_message *message, json_t **json);

/* A string member, or "" if there is none. */
const char *text_of(const json_t *object, const char *key);

/* The same configuration twice: to interpret, and to complete and hand back. */
typedef struct triton_config {
    model_config model;
    json_t *json;
} triton_config;

/* Clear the config even after a failure. */
triton_error *config_read(triton_config *self, triton_model *handle);
void config_clear(triton_config *self);

/* Checks the config against the engine. Where Triton allows it, this also adds what the config
 * leaves out, and hands it back. Release the signature even after a failure. */
triton_error *config_match(triton_config *self, triton_model *handle, const snug_engine *engine,
                           int32_t default_batch, signature *form);

#endif
