/* A hash map from byte strings to pointers. Zero is an empty map. Keys are copied. */
#pragma once

#include "base/memory.h"

typedef struct sn_map {
    struct sn_map_entry **buckets;
    size_t bucket_count;
    size_t count;
} sn_map;

/* NULL if the key is absent. */
void *sn_map_get(const sn_map *map, const void *key, size_t key_size);

/* Adds or replaces. */
SNUG_MUST_CHECK snug_status sn_map_put(sn_map *map, const void *key, size_t key_size, void *value);

/* Returns the value that was removed, or NULL. */
void *sn_map_remove(sn_map *map, const void *key, size_t key_size);

typedef void (*sn_map_visitor)(void *user, const void *key, size_t key_size, void *value);
void sn_map_visit(const sn_map *map, sn_map_visitor visitor, void *user);

/* Calls `release_value`, unless it is NULL, on each value. */
void sn_map_release(sn_map *map, void (*release_value)(void *));

uint64_t sn_hash(const void *bytes, size_t size);

/* A content hash wide enough to stand for the content. */
typedef struct sn_digest {
    uint64_t low;
    uint64_t high;
} sn_digest;

sn_digest sn_digest_of(const void *bytes, size_t size);

static inline bool sn_digests_equal(sn_digest a, sn_digest b) {
    return a.low == b.low && a.high == b.high;
}
