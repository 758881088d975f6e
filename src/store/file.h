/* The .snug file, as docs/engine-files.md describes it. */
#pragma once

#include "base/file.h"
#include "base/map.h"
#include "store/source.h"

/* A piece of external data, under the name by which the model asks for it. */
typedef struct sn_external_piece {
    const char *location;
    size_t offset;
    sn_span content;
} sn_external_piece;

typedef struct sn_engine_file {
    sn_settings settings;
    sn_span model;
    const sn_external_piece *pieces;
    size_t piece_count;
    sn_span extras; /* may be empty */
} sn_engine_file;

/* Goes by the magic alone, so it is true of a damaged file too. */
bool sn_is_engine_file(const sn_blob *content);

/* Stands for a file's content, provided that sn_engine_file_parse accepts it. */
sn_digest sn_engine_file_digest(const sn_blob *content);

/* The spans borrow `content`; settings and names are allocated from `arena`. */
SNUG_MUST_CHECK snug_status sn_engine_file_parse(const sn_blob *content, sn_arena *arena,
                                                 sn_engine_file *file);

SNUG_MUST_CHECK snug_status sn_engine_file_write(const sn_engine_file *file, const char *path);
