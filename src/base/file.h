/* Whole-file reads and atomic writes. Messages name the path. */
#pragma once

#include "base/blob.h"
#include "base/map.h"

SNUG_MUST_CHECK snug_status sn_file_read(const char *path, sn_blob **content);

/* The same without a copy. Touching the content faults if somebody has truncated the file. */
SNUG_MUST_CHECK snug_status sn_file_map(const char *path, sn_blob **content);

typedef struct sn_span {
    const void *data;
    size_t size;
} sn_span;

/* The digest of the spans' bytes, end to end. */
sn_digest sn_digest_of_spans(const sn_span *spans, size_t count);

/* The digest of a file's content, which never lies in memory whole. */
SNUG_MUST_CHECK snug_status sn_digest_of_file(const char *path, sn_digest *digest);

/* Writes the pieces in order. The file appears whole or not at all, and survives a power cut. */
SNUG_MUST_CHECK snug_status sn_file_write(const char *path, const sn_span *pieces, size_t count);

/* True if this is the temporary file of an sn_file_write whose process has died. */
bool sn_file_is_abandoned(const char *path);

/* Creates a folder and its missing parents. */
SNUG_MUST_CHECK snug_status sn_make_folders(const char *path);

/* Creates the folder in which `path`, which has a slash, would lie. */
SNUG_MUST_CHECK snug_status sn_make_folders_for(char *path);
