/* A model's inputs and outputs, and their agreement with Triton's configuration. */
#ifndef SNUG_TRITON_SIGNATURE_H
#define SNUG_TRITON_SIGNATURE_H

#include "support/protocol.h"
#include "values.h"

typedef struct port {
    snug_port model;
    triton_dtype dtype;
    bool reshaped;       /* Triton reshapes it, and trusts that it has the configured shape */
    snug_shape declared; /* by the configuration: after any reshape, with the batch axis */
} port;

typedef struct port_list {
    const char *kind; /* "input" or "output" */
    port *ports;      /* in the engine's order */
    size_t count;
} port_list;

typedef struct signature {
    port_list inputs;
    port_list outputs;
    bool independent_rows;
    bool batched; /* Triton counts the first axis as a batch */
} signature;

/* The signature borrows names from the engine. Clear it even after a failure. */
triton_error *signature_read(signature *self, const snug_engine *engine);
void signature_clear(signature *self);

/* Adds to `config` what it leaves out. */
triton_error *signature_complete(const signature *self, json_t *config, int32_t max_batch_size);

/* Checks `config` against the model, and notes what it declares. */
triton_error *signature_match(signature *self, const json_t *config);

/* NULL if there is none of that name. */
port *find_port(const port_list *list, const char *name);

#endif
