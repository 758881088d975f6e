/* From a source to a program: out of the cache, or compiled and then put there. */
#pragma once

#include "compile/program.h"
#include "store/cache.h"
#include "store/source.h"

typedef struct sn_build {
    sn_device *device;
    const char *device_name;
    sn_cache *cache;
    sn_source *source;
    const snug_engine_options *options;   /* with a .snug file's settings filled in */
    const sn_calibration *calibration;    /* or NULL */
    sn_calibration_mode calibration_mode; /* any but APPLY needs a cache without a folder */
    sn_progress *progress;

    /* Results. */
    sn_program *program;
    bool was_cached;
} sn_build;

SNUG_MUST_CHECK snug_status sn_build_program(sn_build *build);
