/* The engine options that a model's `parameters` ask for. */
#ifndef SNUG_TRITON_PARAMETERS_H
#define SNUG_TRITON_PARAMETERS_H

#include "values.h"

typedef struct parameters {
    snug_engine_options options;
    char *node_text; /* holds the strings of `nodes` */
    const char **nodes;
} parameters;

/* Overrides what `self->options` holds. Clear the result even after a failure. */
triton_error *parameters_read(parameters *self, const json_t *config);
void parameters_clear(parameters *self);

#endif
