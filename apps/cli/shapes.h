/* Shapes and profiles as the command line writes them. Every result is kept memory. */
#ifndef SNUG_CLI_SHAPES_H
#define SNUG_CLI_SHAPES_H

#include "snug/snug.h"

/* Reads "1x3x224x224" or "scalar" off the front of the text. Records no failure. */
bool take_shape(const char **text, snug_shape *shape);

/* Reads NAME=SHAPE[,NAME=SHAPE]..., or SHAPE alone, whose name is then NULL. */
bool parse_shapes(const char *text, snug_named_shape **shapes, size_t *count);

/* Reads NAME=MIN:OPT:MAX[,NAME=MIN:OPT:MAX]... */
bool parse_profile(const char *text, snug_profile *profile);

bool same_shape(const snug_shape *first, const snug_shape *second);

const char *shape_text(const snug_shape *shape);

/* "[batch, 3, height, width]" */
const char *port_shape_text(const snug_port *port);

#endif
