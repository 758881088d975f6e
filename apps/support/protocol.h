/* Types and shapes as the Open Inference Protocol has them. The Triton backend uses this too. */
#ifndef SNUG_SUPPORT_PROTOCOL_H
#define SNUG_SUPPORT_PROTOCOL_H

#include "snug/snug.h"

/* The protocol's type for strings and files, by ONNX's number for it. No engine takes it. */
#define DTYPE_BYTES ((snug_dtype)8)

/* Such as "FP32", or "INVALID" for a type that the protocol lacks. */
const char *datatype_name(snug_dtype dtype);

/* SNUG_DTYPE_NONE for a name that the protocol lacks. */
snug_dtype datatype_named(const char *name);

/* Whether the ranks and sizes are equal, where -1 on either side stands for any. */
bool shapes_agree(const snug_shape *a, const snug_shape *b);

/* False, with a problem, if the bytes of so many elements of any type could overflow. */
bool count_elements(const snug_shape *shape, size_t *count);

/* For a shape whose elements are known to be countable. */
size_t bytes_of(const snug_tensor *tensor);

typedef struct shape_words {
    char text[SNUG_MAX_RANK * sizeof "-9223372036854775808," + sizeof "[]"];
} shape_words;

/* As a JSON list. An unknown rank is [-1]. */
shape_words spell_shape(const snug_shape *shape);

#endif
