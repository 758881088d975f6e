/* What a Triton config says of the model itself, as `snug serve` and the Triton backend both
 * read it. Its texts belong to its tree, and an absent one is NULL. */
#pragma once

#include "support/config/fields.h"

#define MAX_CONFIG_BYTES ((size_t)1 << 20)

typedef struct port_config {
    const char *name;
    snug_dtype dtype;   /* SNUG_DTYPE_NONE if not given */
    snug_shape dims;    /* rank -1 if not given */
    snug_shape reshape; /* likewise */
    bool is_optional;
    const char *format;
    const char *label_filename;
} port_config;

typedef struct port_configs {
    port_config *items;
    size_t count;
} port_configs;

typedef struct config_parameter {
    const char *key;
    const char *text;
    field *source;
} config_parameter;

typedef struct model_config {
    field tree;
    const char *name;
    const char *model_filename;
    int64_t max_batch_size; /* -1 if not given */
    bool has_dynamic_batching;
    port_configs inputs;
    port_configs outputs;
    config_parameter *parameters;
    size_t parameter_count;
    snug_precision precision; /* as it asks of ONNX Runtime's TensorRT accelerator */
} model_config;

/* Takes protobuf's text format or JSON; empty text gives the defaults. Release the config even
 * after a failure. */
bool read_model_config(const char *text, size_t size, model_config *config);
void release_model_config(model_config *config);

/* Overrides the options with those that the config sets. Release the options even
 * after a failure. */
bool apply_parameters(const model_config *config, snug_engine_options *options);

/* Leaves `dtype` alone if the message has no data_type. */
bool read_data_type(const field *message, snug_dtype *dtype);

/* A path within the folder of `owner`, such as "model". A config may come from a client, so one
 * that leads out of it is refused. */
bool get_path(const field *message, const char *name, const char *owner, const char **result);
