/* A hash table from integers to pointers, which allocates nothing per entry and never removes one.
 * Zero is an empty table. */
#pragma once

#include "base/memory.h"

typedef struct sn_table_entry {
    uint64_t key;
    void *value; /* NULL in a vacant entry */
} sn_table_entry;

typedef struct sn_table {
    sn_table_entry *entries;
    size_t capacity; /* a power of two, at least twice the count */
    size_t count;
} sn_table;

/* NULL if the key is absent. */
void *sn_table_get(const sn_table *table, uint64_t key);

/* Adds or replaces. The value is not NULL. */
SNUG_MUST_CHECK snug_status sn_table_put(sn_table *table, uint64_t key, void *value);

void sn_table_release(sn_table *table);

/* Folds a number into a running hash. */
static inline uint64_t sn_hash_step(uint64_t hash, uint64_t number) {
    hash = (hash ^ number) * 0x9e3779b97f4a7c15u;
    return hash ^ (hash >> 32);
}
