/* A hash table with linear probing. */
#include "base/table.h"

#define SMALLEST_CAPACITY 128

/* The key's entry, or the vacant one that it would take. */
static sn_table_entry *probe(const sn_table *table, uint64_t key) {
    for (uint64_t at = sn_hash_step(0, key);; at++) {
        sn_table_entry *entry = &table->entries[at & (table->capacity - 1)];
        if (entry->value == NULL || entry->key == key) {
            return entry;
        }
    }
}

void *sn_table_get(const sn_table *table, uint64_t key) {
    return table->count > 0 ? probe(table, key)->value : NULL;
}

static snug_status grow(sn_table *table) {
    sn_table larger = {.capacity = SN_MAX(4 * table->capacity, SMALLEST_CAPACITY),
                       .count = table->count};
    larger.entries = sn_alloc(larger.capacity, sizeof *larger.entries);
    if (larger.entries == NULL) {
        return sn_fail_host_memory();
    }
    for (size_t i = 0; i < table->capacity; i++) {
        if (table->entries[i].value != NULL) {
            *probe(&larger, table->entries[i].key) = table->entries[i];
        }
    }
    sn_free(table->entries);
    *table = larger;
    return SNUG_OK;
}

snug_status sn_table_put(sn_table *table, uint64_t key, void *value) {
    SN_TRY(2 * table->count >= table->capacity ? grow(table) : SNUG_OK);
    sn_table_entry *entry = probe(table, key);
    table->count += entry->value == NULL;
    *entry = (sn_table_entry){key, value};
    return SNUG_OK;
}

void sn_table_release(sn_table *table) {
    sn_free(table->entries);
    *table = (sn_table){0};
}
