/* The protocol's names for types, and arithmetic on shapes. */
#pragma once

#include "base/problem.h"

/* Such as "FP32". */
const char *datatype_name(snug_dtype dtype);

/* SNUG_DTYPE_NONE for a name that is not one of Snug's types. */
snug_dtype datatype_named(const char *name);

/* False if the bytes of so many elements, of any type, could overflow. */
bool count_elements(const snug_shape *shape, size_t *count);

/* For a tensor whose elements are known to be countable. */
size_t bytes_of(const snug_tensor *tensor);

/* Whether the ranks and sizes are equal, where -1 on either side stands for any. */
bool shapes_agree(const snug_shape *a, const snug_shape *b);

typedef struct shape_words {
    char text[SNUG_MAX_RANK * sizeof "-9223372036854775808," + sizeof "[]"];
} shape_words;

/* As a JSON list. An unknown rank is [-1]. */
shape_words spell_shape(const snug_shape *shape);
