/* A model's inputs and outputs as clients see them: the config, checked against the engine and
 * completed from it. */
#pragma once

#include "base/buffer.h"
#include "config/config.h"

typedef struct port {
    char *name;
    const char *engine_name;
    size_t index; /* among the engine's inputs or outputs */
    snug_dtype dtype;
    snug_shape shape;   /* with the batch axis; -1 for a size or a rank that varies */
    snug_shape reshape; /* what the engine has instead, or rank -1 */
    const char *format;
    const char *label_filename;
    char **labels;
    size_t label_count;
} port;

typedef struct ports {
    port *items;
    size_t count;
} ports;

typedef struct signature {
    ports inputs;
    ports outputs; /* those that the config lists, or else all */
    size_t engine_output_count;
    int64_t max_batch_size; /* above 0, the first axis of every port is the batch */
    bool limits_batch;      /* the config set that size, so larger requests are refused */
    int64_t merged_rows;    /* requests may share a run of up to so many rows; 0 if never */
} signature;

/* The result borrows from the engine and the config. Release it even after a failure. */
bool make_signature(const snug_engine *engine, const model_config *config, int64_t default_batch,
                    signature *made);
void release_signature(signature *made);

/* Reads the outputs' label files from the model's folder. */
bool load_labels(signature *made, const char *folder);

const port *port_named(const ports *list, const char *name);

/* Gives `shape`, which must fit `from`, the form of `to`. Sizes that vary keep their order. */
bool convert_shape(const snug_shape *from, const snug_shape *to, snug_shape *shape);
