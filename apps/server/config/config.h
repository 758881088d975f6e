/* What a config.pbtxt says. Its texts belong to its tree, and an absent one is NULL. */
#pragma once

#include "config/pbtxt.h"

#define MAX_CONFIG_BYTES ((size_t)1 << 20)

typedef struct port_config {
    const char *name;
    snug_dtype dtype;   /* SNUG_DTYPE_NONE if not given */
    snug_shape dims;    /* rank -1 if not given */
    snug_shape reshape; /* likewise */
    const char *format;
    const char *label_filename;
} port_config;

typedef struct port_configs {
    port_config *items;
    size_t count;
} port_configs;

typedef struct integers {
    int64_t *items;
    size_t count;
} integers;

typedef enum instance_kind {
    KIND_AUTO,
    KIND_GPU,
    KIND_CPU,
} instance_kind;

typedef struct instance_group {
    instance_kind kind;
    int64_t count;
    integers gpus;
} instance_group;

typedef enum version_policy {
    VERSIONS_LATEST,
    VERSIONS_ALL,
    VERSIONS_SPECIFIC,
} version_policy;

typedef struct batching_config {
    bool is_given;
    integers preferred_sizes;
    int64_t delay_us;
    int64_t max_queue_size;
    int64_t timeout_us;
} batching_config;

typedef struct model_config {
    field tree;
    const char *name;
    const char *model_filename;
    int64_t max_batch_size; /* -1 if not given */
    port_configs inputs;
    port_configs outputs;
    batching_config batching;
    instance_group *groups;
    size_t group_count;
    version_policy policy;
    int64_t latest_count;
    integers versions;
    snug_precision precision;
} model_config;

/* Empty text gives the defaults. Release the config even after a failure. */
bool read_config(const char *text, size_t size, model_config *config);
void release_config(model_config *config);

bool integers_include(const integers *list, int64_t value);
