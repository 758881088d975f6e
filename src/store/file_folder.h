/* The folder of an ONNX file, to which its external data is confined. */
#pragma once

#include "base/blob.h"
#include "base/map.h"

typedef struct sn_folder {
    char *path;  /* absolute, with no links */
    char *blobs; /* for a Hugging Face snapshot, the folder that its links lead to; else NULL */
} sn_folder;

/* `folder` starts zeroed, and must be released whatever the result. */
SNUG_MUST_CHECK snug_status sn_folder_of(const char *model_path, sn_folder *folder);
void sn_folder_release(sn_folder *folder);

/* Reads part of a file within the folder. `length` is SIZE_MAX for "to the end".
 * `identity` is the same for all links to one file. */
SNUG_MUST_CHECK snug_status sn_folder_read(const sn_folder *folder, const char *location,
                                           size_t offset, size_t length, sn_blob **data,
                                           sn_digest *identity);

/* The absolute path with its links followed. Free it with sn_free. */
SNUG_MUST_CHECK snug_status sn_real_path(const char *path, char **real);
