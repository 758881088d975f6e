/* Where an engine came from: an ONNX file with its external data, or a .snug file. */
#pragma once

#include "base/file.h"
#include "base/map.h"
#include "onnx/inventory.h"
#include "passes/quantize/calibration.h"

typedef struct sn_source sn_source;

/* What a .snug file remembers of how it was built. */
typedef struct sn_settings {
    snug_precision precision;
    const snug_profile *profiles;
    size_t profile_count;
    const char *const *fp32_nodes;
    size_t fp32_node_count;
    uint64_t loop_limit;
    bool independent_rows;
    const sn_calibration *calibration; /* or NULL */
} sn_settings;

/* Both read the model's file. The source keeps what saving needs: a path and digests, or for memory
 * a copy. Messages name the file, and say what it is if it is some other known kind.
 * A file opened `lightly` is not copied, so it must stay as it is until the engine is built. */
SNUG_MUST_CHECK snug_status sn_source_open(const char *path, bool lightly, sn_source **source);
SNUG_MUST_CHECK snug_status sn_source_open_memory(const void *bytes, size_t size,
                                                  sn_source **source);
void sn_source_release(sn_source *source);

/* For the imports that follow. What `exposure` points to must last until then. */
void sn_source_expose(sn_source *source, const sn_extra_outputs *exposure);

/* May be called again, even after the content is dropped, but fails if the files have changed.
 * Only the first call changes what the functions below it see. */
SNUG_MUST_CHECK snug_status sn_source_import(sn_source *source, sn_model **model);
void sn_source_drop_content(sn_source *source);

/* Of the file, and once it has been imported, of the external data that it reads too. */
sn_digest sn_source_digest(const sn_source *source);

/* Absolute, or NULL for memory. */
const char *sn_source_path(const sn_source *source);

/* NULL unless the source is a .snug file. */
const sn_settings *sn_source_settings(const sn_source *source);

const snug_metadata *sn_source_metadata(const sn_source *source);

/* What a .snug file holds for back ends (base/extras.h). Empty once the content is dropped. */
sn_span sn_source_extras(const sn_source *source);

/* Writes a .snug file. Fails if the source's files have changed since they were read.
 * With no `extras` it keeps those of the source. */
SNUG_MUST_CHECK snug_status sn_source_save(const sn_source *source, const sn_settings *settings,
                                           sn_span extras, const char *path);
