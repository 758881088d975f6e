/* Types and shapes as the Open Inference Protocol has them. The Triton backend uses this too. */
#ifndef SNUG_SUPPORT_PROTOCOL_H
#define SNUG_SUPPORT_PROTOCOL_H

#include "snug/snug.h"

/* Such as "FP32", or "INVALID" for a type that the protocol lacks. */
const char *datatype_name(snug_dtype dtype);

/* SNUG_DTYPE_NONE for a name that is not one of Snug's types. */
snug_dtype datatype_named(const char *name);

/* Whether the ranks and sizes are equal, where -1 on either side stands for any. */
bool shapes_agree(const snug_shape *a, const snug_shape *b);

typedef struct shape_words {
    char text[SNUG_MAX_RANK * sizeof "-9223372036854775808," + sizeof "[]"];
} shape_words;

/* As a JSON list. An unknown rank is [-1]. */
shape_words spell_shape(const snug_shape *shape);

#endif
