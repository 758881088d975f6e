/* Where an engine came from: an ONNX file with its external data, or a .snug file. */
#pragma once

#include "ir/graph.h"

typedef struct sn_source sn_source;

/* What a .snug file remembers of how it was built. */
typedef struct sn_settings {
    snug_precision precision;
    const snug_profile *profiles;
    size_t profile_count;
} sn_settings;

/* Both import the model. The source keeps what saving needs: a path and a digest, or for memory
 * a copy. Messages name the file, and say what it is if it is some other known kind. */
SNUG_MUST_CHECK snug_status sn_source_open(const char *path, sn_source **source, sn_model **model);
SNUG_MUST_CHECK snug_status sn_source_open_memory(const void *bytes, size_t size,
                                                  sn_source **source, sn_model **model);
void sn_source_release(sn_source *source);

/* NULL unless the source is a .snug file. */
const sn_settings *sn_source_settings(const sn_source *source);

/* Writes a .snug file. Fails if the source's files have changed since they were read. */
SNUG_MUST_CHECK snug_status sn_source_save(const sn_source *source, const sn_settings *settings,
                                           const char *path);
