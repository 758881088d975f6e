/* `snug serve`: a repository of models behind the Open Inference Protocol. */
#pragma once

#include "snug/snug.h"

/* Zero in a field asks for its default. */
typedef struct server_options {
    const char *repository;
    snug_runtime_options runtime; /* `device` may be a list with commas, or "all" */
    snug_engine_options engine;
    const char *host;
    const char *port; /* in decimal; "0" picks a free one */
    const char *grpc_host;
    const char *grpc_port; /* by default 8001 beside the default `port`, and otherwise none */
    bool refuses_grpc;
    const char *metrics_port;
    const char *token_file;
    bool allow_load;
    bool allows_shared_memory;
    bool loads_named_only;
    bool polls;               /* follows changes in the repository */
    const char *const *named; /* models to load at the start; "*" is all */
    size_t named_count;
    uint64_t max_body;
    uint64_t host_memory;
    int32_t max_connections;
    int32_t max_queue;
    int32_t max_batch;
    double queue_timeout; /* these four are seconds */
    double poll_interval;
    double client_timeout;
    double drain_timeout;
} server_options;

/* Serves until SIGTERM or SIGINT. A failure is recorded as the program's (support/failure.h). */
bool serve(const server_options *given);
