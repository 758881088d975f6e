/* What a device has compiled and tuned, by content key, in the form that a .snug file carries.
 * It lives in memory alone, and any thread may use it. An entry is only a short cut, so one that
 * finds no room is left out. */
#pragma once

#include <pthread.h>

#include "base/file.h"

#define SN_MAX_EXTRAS_BYTES ((size_t)64 << 20)

typedef struct sn_extras {
    pthread_mutex_t lock;
    sn_map entries;
    size_t size; /* when packed */
} sn_extras;

void sn_extras_start(sn_extras *extras);
void sn_extras_release(sn_extras *extras);

/* Adds or replaces, with a copy. */
void sn_extras_put(sn_extras *extras, sn_digest key, sn_span content);

/* NULL if the key is absent. The caller releases it. */
sn_blob *sn_extras_get(sn_extras *extras, sn_digest key);

SNUG_MUST_CHECK snug_status sn_extras_pack(sn_extras *extras, sn_blob **packed);

/* Adds the entries whose keys are new, up to the first that is cut short. Takes any bytes. */
void sn_extras_unpack(sn_extras *extras, sn_span packed);
