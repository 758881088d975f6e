/* Machine code for CUDA source: from the cache folder, or else from NVRTC. */
#pragma once

#include "base/blob.h"
#include "base/map.h"

/* Covers all that shapes the cubin. SNUG_DEVICE_UNAVAILABLE means that NVRTC is missing. */
SNUG_MUST_CHECK snug_status sn_cubin_key(const char *source, int capability, sn_digest *key);

/* `capability` is 80, 90, ...; `cache_dir` may be NULL. SNUG_DEVICE_UNAVAILABLE means that NVRTC is
 * missing, incomplete, or too old for the device. A cache that cannot be used is passed over. */
SNUG_MUST_CHECK snug_status sn_cubin_obtain(const char *source, int capability,
                                            const char *cache_dir, sn_blob **cubin);
