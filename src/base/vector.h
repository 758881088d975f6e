/* A growable array of any type. Zero is an empty vector. */
#pragma once

#include "base/memory.h"

#define SN_VECTOR(type)                                                                            \
    struct {                                                                                       \
        type *items;                                                                               \
        size_t count;                                                                              \
        size_t capacity;                                                                           \
    }

/* `items` is the address of the vector's pointer. */
SNUG_MUST_CHECK snug_status sn_vector_grow(void *items, size_t *capacity, size_t needed,
                                           size_t item_size);

#define sn_vector_reserve(vector, needed)                                                          \
    ((size_t)(needed) <= (vector)->capacity                                                        \
         ? SNUG_OK                                                                                 \
         : sn_vector_grow(&(vector)->items, &(vector)->capacity, (needed),                         \
                          sizeof(*(vector)->items)))

/* Evaluates to a status. The item must not point into the vector. */
#define sn_vector_push(vector, ...)                                                                \
    (sn_vector_reserve((vector), (vector)->count + 1) != SNUG_OK                                   \
         ? SNUG_OUT_OF_MEMORY                                                                      \
         : ((vector)->items[(vector)->count++] = (__VA_ARGS__), SNUG_OK))

#define sn_vector_release(vector)                                                                  \
    (sn_free((vector)->items), (vector)->items = NULL, (vector)->count = (vector)->capacity = 0)
