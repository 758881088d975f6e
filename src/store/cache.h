/* The cache folder, as docs/engine-files.md describes it: engines by key, and a lock for each.
 *
 * Readers take no lock. A file is only ever replaced or unlinked, never changed, so a reader has a
 * whole entry or none, and pruning cannot hurt it. Nothing that goes wrong here fails a build. */
#pragma once

#include "base/file.h"
#include "base/map.h"
#include "compile/progress.h"

#define SN_ENGINES_FOLDER "engines"
#define SN_ENTRY_SUFFIX ".engine"
#define SN_LOCK_SUFFIX ".lock"

typedef struct sn_cache {
    char *folder; /* absolute; NULL if nothing is to be kept */
    uint64_t limit;
    void (*warn)(void *user, const char *message);
    void *warn_user;
    atomic_uint_fast64_t stores;
    atomic_uint_fast64_t bytes; /* when last pruned, plus what has been stored since */
} sn_cache;

/* An entry begins with this. */
typedef struct sn_entry_header {
    char magic[8];
    sn_digest checksum; /* of all that follows it */
    sn_digest key;
    char label[216];
} sn_entry_header;

/* ---- cache.c ---- */

/* The folder that `given` stands for, to be freed with sn_free; NULL if the user has none. */
SNUG_MUST_CHECK snug_status sn_cache_folder(const char *given, char **folder);

/* Touches no file. Free cache->folder with sn_free. */
SNUG_MUST_CHECK snug_status sn_cache_open(sn_cache *cache, const snug_runtime_options *options);

/* The whole entry, verified, or NULL. */
sn_blob *sn_cache_read(const sn_cache *cache, sn_digest key);

/* Publishes an entry whose body is `pieces`, and keeps the folder within its limit. */
void sn_cache_store(sn_cache *cache, sn_digest key, const char *label, const sn_span *pieces,
                    size_t count);

/* Passes this thread's message to the caller as a warning. */
void sn_cache_warn(const sn_cache *cache);

/* The path of a key's file, to be freed with sn_free. */
SNUG_MUST_CHECK snug_status sn_cache_path(const sn_cache *cache, sn_digest key, const char *suffix,
                                          char **path);

/* ---- cache_lock.c ---- */

typedef struct sn_cache_lock sn_cache_lock;

/* Waits until no other thread or process builds this key. */
SNUG_MUST_CHECK snug_status sn_cache_lock_take(const sn_cache *cache, sn_digest key,
                                               sn_progress *progress, sn_cache_lock **lock);
void sn_cache_lock_release(sn_cache_lock *lock);

/* Removes the lock file at `path` if nobody holds it. */
void sn_cache_lock_sweep(const char *path);

/* ---- cache_prune.c ---- */

SNUG_MUST_CHECK snug_status sn_cache_prune(const char *folder, uint64_t limit, uint64_t *freed,
                                           uint64_t *kept);
