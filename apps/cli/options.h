/* The command line. Zero in a field means that its flag was not given. */
#ifndef SNUG_CLI_OPTIONS_H
#define SNUG_CLI_OPTIONS_H

#include "../server/server.h"
#include "support/picture/preprocess.h"

typedef enum command_bit {
    FOR_RUN = 1,
    FOR_BUILD = 2,
    FOR_INSPECT = 4,
    FOR_BENCH = 8,
    FOR_CACHE = 16,
    FOR_SERVE = 32,
    FOR_CHECK = 64,
    FOR_EXEC = 128,
} command_bit;

typedef enum control_mode {
    CONTROL_NONE = 1,
    CONTROL_EXPLICIT,
    CONTROL_POLL,
} control_mode;

/* The values of a flag that may be repeated. */
typedef struct text_list {
    const char **items;
    size_t count;
} text_list;

typedef struct options {
    const char *operand; /* the model, or what to do with the cache */
    snug_runtime_options runtime;
    snug_engine_options engine;
    picture_options picture;
    server_options server;
    control_mode control_mode;
    text_list first_models;
    text_list inputs;
    text_list shapes;
    text_list profiles;
    text_list fp32_nodes;
    text_list operator_libraries;
    const char *output;
    const char *output_dir;
    const char *labels;
    const char *svg;
    const char *calibrate;
    int32_t top;
    int32_t runs;
    int32_t warmup;
    int32_t loop_limit;
    double seconds;
    double tolerance;
    double calibration_tolerance;
    uint64_t window;
    bool host_tensors;
    bool kernels;
    bool graph;
    bool json;
    bool help;
} options;

/* The first argument is the command's name. What the result points to is kept memory. */
bool parse_options(command_bit command, int count, char **arguments, options *given);

/* Whether the command has the flag, whose name lacks its dashes, and whether that takes a value. */
bool has_flag(command_bit command, const char *name, bool *takes_value);

void print_flags(command_bit command);

#endif
