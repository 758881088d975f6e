/* What a config says about serving a model: its versions, instances and queue. */
#pragma once

#include "core/ensemble.h"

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

/* Zero leaves a size or a timeout to the server's options. */
typedef struct queue_policy {
    int64_t level;
    int64_t max_size;
    int64_t timeout_us;
    bool delays;          /* a request that times out goes to the back, and is not refused */
    bool allows_override; /* a request's own timeout counts */
} queue_policy;

/* Levels count from 1, the most urgent. Without any, every request is at level 0. */
typedef struct batching_config {
    integers preferred_sizes;
    int64_t delay_us;
    int64_t priority_levels;
    int64_t default_level;
    queue_policy default_policy;
    queue_policy *policies; /* of the levels that have their own */
    size_t policy_count;
} batching_config;

const queue_policy *policy_for_level(const batching_config *batching, int64_t level);

typedef struct serving_config {
    model_config model;
    bool is_for_tensorrt; /* its file is a plan, and the ONNX file lies beside that */
    ensemble steps;
    batching_config batching;
    instance_group *groups;
    size_t group_count;
    version_policy policy;
    int64_t latest_count;
    integers versions;
} serving_config;

/* Empty text gives the defaults. Release the config even after a failure. */
bool read_config(const char *text, size_t size, serving_config *config);
void release_config(serving_config *config);
