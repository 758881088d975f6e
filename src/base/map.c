/* A chained hash map, and hashing. */
#include "base/map.h"

#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

typedef struct sn_map_entry {
    struct sn_map_entry *next;
    uint64_t hash;
    void *value;
    size_t key_size;
    _Alignas(8) char key[];
} entry;

uint64_t sn_hash(const void *bytes, size_t size) {
    return XXH3_64bits(bytes, size);
}

sn_digest sn_digest_of(const void *bytes, size_t size) {
    XXH128_hash_t hash = XXH3_128bits(bytes, size);
    return (sn_digest){.low = hash.low64, .high = hash.high64};
}

static bool matches(const entry *candidate, uint64_t hash, const void *key, size_t key_size) {
    return candidate->hash == hash && candidate->key_size == key_size &&
           (key_size == 0 || memcmp(candidate->key, key, key_size) == 0);
}

/* The link that leads to the key's entry, or the NULL link at the end of its chain. */
static entry **find_link(const sn_map *map, uint64_t hash, const void *key, size_t key_size) {
    entry **link = &map->buckets[hash & (map->bucket_count - 1)];
    while (*link != NULL && !matches(*link, hash, key, key_size)) {
        link = &(*link)->next;
    }
    return link;
}

static snug_status grow(sn_map *map) {
    size_t count = SN_MAX(map->bucket_count * 2, 16);
    entry **buckets = sn_alloc(count, sizeof(entry *));
    if (buckets == NULL) {
        return sn_fail_host_memory();
    }
    for (size_t i = 0; i < map->bucket_count; i++) {
        while (map->buckets[i] != NULL) {
            entry *moved = map->buckets[i];
            map->buckets[i] = moved->next;
            moved->next = buckets[moved->hash & (count - 1)];
            buckets[moved->hash & (count - 1)] = moved;
        }
    }
    sn_free(map->buckets);
    map->buckets = buckets;
    map->bucket_count = count;
    return SNUG_OK;
}

void *sn_map_get(const sn_map *map, const void *key, size_t key_size) {
    if (map->count == 0) {
        return NULL;
    }
    const entry *found = *find_link(map, sn_hash(key, key_size), key, key_size);
    return found != NULL ? found->value : NULL;
}

snug_status sn_map_put(sn_map *map, const void *key, size_t key_size, void *value) {
    if (map->count == map->bucket_count) {
        SN_TRY(grow(map));
    }
    uint64_t hash = sn_hash(key, key_size);
    entry **link = find_link(map, hash, key, key_size);
    if (*link == NULL) {
        *link = sn_alloc(1, sizeof(entry) + key_size);
        if (*link == NULL) {
            return sn_fail_host_memory();
        }
        (*link)->hash = hash;
        (*link)->key_size = key_size;
        if (key_size > 0) {
            memcpy((*link)->key, key, key_size);
        }
        map->count++;
    }
    (*link)->value = value;
    return SNUG_OK;
}

void *sn_map_remove(sn_map *map, const void *key, size_t key_size) {
    if (map->count == 0) {
        return NULL;
    }
    entry **link = find_link(map, sn_hash(key, key_size), key, key_size);
    entry *removed = *link;
    if (removed == NULL) {
        return NULL;
    }
    void *value = removed->value;
    *link = removed->next;
    sn_free(removed);
    map->count--;
    return value;
}

void sn_map_visit(const sn_map *map, sn_map_visitor visitor, void *user) {
    for (size_t i = 0; i < map->bucket_count; i++) {
        for (const entry *at = map->buckets[i]; at != NULL; at = at->next) {
            visitor(user, at->key, at->key_size, at->value);
        }
    }
}

void sn_map_release(sn_map *map, void (*release_value)(void *)) {
    for (size_t i = 0; i < map->bucket_count; i++) {
        while (map->buckets[i] != NULL) {
            entry *removed = map->buckets[i];
            map->buckets[i] = removed->next;
            if (release_value != NULL) {
                release_value(removed->value);
            }
            sn_free(removed);
        }
    }
    sn_free(map->buckets);
    *map = (sn_map){0};
}
