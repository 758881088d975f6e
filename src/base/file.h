/* Whole-file reads and atomic writes. Messages name the path. */
#pragma once

#include "base/blob.h"

SNUG_MUST_CHECK snug_status sn_file_read(const char *path, sn_blob **content);

typedef struct sn_span {
    const void *data;
    size_t size;
} sn_span;

/* Writes the pieces in order. The file appears whole or not at all. */
SNUG_MUST_CHECK snug_status sn_file_write(const char *path, const sn_span *pieces, size_t count);

/* Creates a folder and its missing parents. */
SNUG_MUST_CHECK snug_status sn_make_folders(const char *path);
