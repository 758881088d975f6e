/* Reference-counted, immutable bytes: a file's content or a constant's data. */
#pragma once

#include <stdatomic.h>

#include "base/memory.h"

typedef struct sn_blob {
    void *data; /* written only by its creator, before it is shared */
    size_t size;
    atomic_int references;
    struct sn_blob *parent; /* owns the data of a slice */
} sn_blob;

/* Uninitialised bytes aligned to 64. */
SNUG_MUST_CHECK snug_status sn_blob_create(size_t size, sn_blob **blob);

/* A private mapping of an open file's first `size` bytes. NULL if it is small or cannot be mapped.
 */
sn_blob *sn_blob_map(int file, size_t size);

/* A part of `parent`, which it keeps alive. The caller has checked the range. */
SNUG_MUST_CHECK snug_status sn_blob_slice(sn_blob *parent, size_t offset, size_t size,
                                          sn_blob **blob);

sn_blob *sn_blob_retain(sn_blob *blob);
void sn_blob_release(sn_blob *blob);
