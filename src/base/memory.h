/* Host allocation and checked sizes. */
#pragma once

#include "base/status.h"

#define SN_COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define SN_MIN(a, b) ((a) < (b) ? (a) : (b))
#define SN_MAX(a, b) ((a) > (b) ? (a) : (b))

/* Zeroed memory for `count` items, or NULL. A count of zero still gives a pointer. */
void *sn_alloc(size_t count, size_t item_size);

/* Uninitialised memory aligned to 64 bytes, or NULL. */
void *sn_alloc_bytes(size_t size);

/* Like realloc, with the product checked. */
void *sn_resize(void *memory, size_t count, size_t item_size);

char *sn_strdup(const char *text);

/* Frees what any of the above returned. */
void sn_free(void *memory);

/* Each returns false on overflow. */
static inline bool sn_add_size(size_t a, size_t b, size_t *sum) {
    return !__builtin_add_overflow(a, b, sum);
}

static inline bool sn_mul_size(size_t a, size_t b, size_t *product) {
    return !__builtin_mul_overflow(a, b, product);
}

/* For sizes already known to be at most SN_MAX_BYTES. */
static inline size_t sn_round_up(size_t size, size_t multiple) {
    return (size + multiple - 1) / multiple * multiple;
}

/* No tensor is larger, so sums of a few sizes cannot overflow. */
#define SN_MAX_BYTES ((size_t)1 << 46)
