/* A runtime's pinned host memory: slots that pageable data passes through, and fault words. */
#pragma once

#include <pthread.h>

#include "backend/backend.h"

/* Small enough that filling one overlaps the transfer of another within a single picture. */
#define SN_SLOT_SIZE ((size_t)256 << 10)

typedef struct sn_staging_slot {
    char *memory;
    sn_event *event; /* after the latest copy that used it */
    struct sn_staging_slot *next;
} sn_staging_slot;

typedef struct sn_pinned_pool {
    sn_device *device;
    pthread_mutex_t lock;    /* guards the rest */
    sn_staging_slot *oldest; /* of those that nobody holds */
    sn_staging_slot *newest;
    size_t slot_count;
    SN_VECTOR(void *) allocations;
    SN_VECTOR(int32_t *) free_words; /* has room for every word */
    size_t word_count;
} sn_pinned_pool;

/* A slot that no work uses. Waits for the device only when the pool has reached its bound. */
SNUG_MUST_CHECK snug_status sn_pinned_take_slot(sn_pinned_pool *pool, sn_staging_slot **slot);
void sn_pinned_return_slot(sn_pinned_pool *pool, sn_staging_slot *slot);

/* A zero word, followed by another that stays zero. No work may use a word that is returned. */
SNUG_MUST_CHECK snug_status sn_pinned_take_word(sn_pinned_pool *pool, int32_t **word);
void sn_pinned_return_word(sn_pinned_pool *pool, int32_t *word);

void sn_pinned_close(sn_pinned_pool *pool);
