/* A model's inputs and outputs as clients see them: the config, checked against the engine and
 * completed from it. */
#pragma once

#include "support/buffer.h"
#include "support/config/config.h"

/* The server's. */
typedef struct picture_input picture_input;

typedef struct port {
    char *name;
    const char *engine_name;
    size_t index; /* among the engine's inputs or outputs */
    snug_dtype dtype;
    snug_shape shape;   /* with the batch axis; -1 for a size or a rank that varies */
    snug_shape reshape; /* what the engine has instead, or rank -1 */
    bool has_default;   /* an initializer, which a request may leave out */
    bool is_listed;     /* in the config */
    bool has_reshape;   /* the config wrote it, and not just [1] for a scalar */
    const char *format;
    const char *label_filename;
    char **labels;
    size_t label_count;
    picture_input *picture; /* of an input that also takes picture files, or NULL */
    bool is_derived;        /* an output that the server makes, from the input `index` */
} port;

typedef struct ports {
    port *items;
    size_t count;
} ports;

typedef struct signature {
    ports inputs;
    ports outputs; /* those that the config lists, or else all */
    ports derived; /* further outputs, for requests that name them */
    size_t engine_output_count;
    int64_t max_batch_size; /* above 0, the first axis of every port is the batch */
    bool limits_batch;      /* the config set that size, so larger requests are refused */
    bool has_independent_rows;
} signature;

/* How a host words a config that contradicts its model. People and scripts search logs for these,
 * so each host keeps its own. Each is a pattern for printf with two strings. */
typedef struct mismatch_wording {
    const char *no_port; /* "input" or "output", and the name */
    const char *type;    /* the config's and the model's */
    const char *shape;   /* likewise */
} mismatch_wording;

/* Loads a model's file, making an input of each initializer that the config lists as optional. */
bool load_for_config(snug_runtime *runtime, const char *path, const model_config *config,
                     const snug_engine_options *options, snug_engine **engine);

/* Completes the batching of a config that lists no inputs or no outputs, as Triton does: dims that
 * leave out a varying first axis mean a max_batch_size of `default_batch`, and a model that takes
 * batches gets dynamic batching. */
bool complete_batching(const snug_engine *engine, int64_t default_batch, model_config *config);

/* The result borrows from the engine and the config. Release it even after a failure. */
bool make_signature(const snug_engine *engine, const model_config *config,
                    const mismatch_wording *wording, signature *made);
void release_signature(signature *made);

/* Reads the outputs' label files from the model's folder. */
bool load_labels(signature *made, const char *folder);

const port *port_named(const ports *list, const char *name);

/* Among the derived ones too. */
const port *output_named(const signature *form, const char *name);

/* Whether a tensor of the one shape can take the other. */
bool check_reshape(const snug_shape *dims, const snug_shape *reshape);

/* Gives `shape`, which must fit `from`, the form of `to`. Sizes that vary keep their order. */
bool convert_shape(const snug_shape *from, const snug_shape *to, snug_shape *shape);

/* Puts a size of -1 before the others, unless the rank varies. */
bool add_batch_axis(snug_shape *shape);
