/* Pinning is slow and unpinning waits for the device, so pinned memory is taken in batches and
 * kept. */
#include "runtime/memory/pinned.h"

#define SLOTS_PER_BATCH 16
#define MAX_SLOTS 256
#define WORDS_PER_BATCH 64
#define WORD_SPACING 64

static snug_status allocate(sn_pinned_pool *pool, size_t size, char **result) {
    sn_device *device = pool->device;
    void *memory = NULL;
    SN_TRY(device->backend->allocate_pinned(device, size, &memory));
    pthread_mutex_lock(&pool->lock);
    snug_status status = sn_vector_push(&pool->allocations, memory);
    pthread_mutex_unlock(&pool->lock);
    if (status != SNUG_OK) {
        device->backend->free_pinned(device, memory);
        return status;
    }
    *result = memory;
    return SNUG_OK;
}

static snug_status create_slot(sn_pinned_pool *pool, char *memory, sn_staging_slot **result) {
    sn_staging_slot *slot = sn_alloc(1, sizeof *slot);
    if (slot == NULL) {
        return sn_fail_host_memory();
    }
    snug_status status = pool->device->backend->create_event(pool->device, false, &slot->event);
    if (status != SNUG_OK) {
        sn_free(slot);
        return status;
    }
    slot->memory = memory;
    *result = slot;
    return SNUG_OK;
}

static snug_status add_slots(sn_pinned_pool *pool, sn_staging_slot **taken) {
    char *memory = NULL;
    SN_TRY(allocate(pool, SLOTS_PER_BATCH * SN_SLOT_SIZE, &memory));
    for (size_t i = 1; i < SLOTS_PER_BATCH; i++) {
        sn_staging_slot *slot = NULL;
        SN_TRY(create_slot(pool, memory + i * SN_SLOT_SIZE, &slot));
        sn_pinned_return_slot(pool, slot);
    }
    return create_slot(pool, memory, taken);
}

/* The oldest slot that is done; at the bound, the oldest; else NULL. Needs the lock. */
static sn_staging_slot *unlink_slot(sn_pinned_pool *pool, bool *done) {
    sn_device *device = pool->device;
    sn_staging_slot *previous = NULL;
    sn_staging_slot *slot = pool->oldest;
    while (slot != NULL && !device->backend->event_done(device, slot->event)) {
        previous = slot;
        slot = slot->next;
    }
    *done = slot != NULL;
    if (slot == NULL && pool->slot_count >= MAX_SLOTS) {
        previous = NULL;
        slot = pool->oldest;
    }
    if (slot != NULL) {
        *(previous != NULL ? &previous->next : &pool->oldest) = slot->next;
        pool->newest = slot == pool->newest ? previous : pool->newest;
    }
    return slot;
}

snug_status sn_pinned_take_slot(sn_pinned_pool *pool, sn_staging_slot **result) {
    bool done = false;
    pthread_mutex_lock(&pool->lock);
    sn_staging_slot *slot = unlink_slot(pool, &done);
    pool->slot_count += slot == NULL ? SLOTS_PER_BATCH : 0;
    pthread_mutex_unlock(&pool->lock);
    if (slot == NULL) {
        return add_slots(pool, result);
    }
    snug_status status =
        done ? SNUG_OK : pool->device->backend->wait_event(pool->device, slot->event);
    if (status != SNUG_OK) {
        sn_pinned_return_slot(pool, slot);
        return status;
    }
    *result = slot;
    return SNUG_OK;
}

void sn_pinned_return_slot(sn_pinned_pool *pool, sn_staging_slot *slot) {
    slot->next = NULL;
    pthread_mutex_lock(&pool->lock);
    *(pool->newest != NULL ? &pool->newest->next : &pool->oldest) = slot;
    pool->newest = slot;
    pthread_mutex_unlock(&pool->lock);
}

static snug_status add_words(sn_pinned_pool *pool, int32_t **taken) {
    char *memory = NULL;
    SN_TRY(allocate(pool, WORDS_PER_BATCH * WORD_SPACING, &memory));
    pthread_mutex_lock(&pool->lock);
    pool->word_count += WORDS_PER_BATCH;
    snug_status status = sn_vector_reserve(&pool->free_words, pool->word_count);
    for (size_t i = 1; i < WORDS_PER_BATCH && status == SNUG_OK; i++) {
        pool->free_words.items[pool->free_words.count++] = (int32_t *)(memory + i * WORD_SPACING);
    }
    pthread_mutex_unlock(&pool->lock);
    *taken = (int32_t *)memory;
    return status;
}

snug_status sn_pinned_take_word(sn_pinned_pool *pool, int32_t **result) {
    pthread_mutex_lock(&pool->lock);
    int32_t *word =
        pool->free_words.count > 0 ? pool->free_words.items[--pool->free_words.count] : NULL;
    pthread_mutex_unlock(&pool->lock);
    if (word == NULL) {
        SN_TRY(add_words(pool, &word));
    }
    word[0] = 0;
    word[1] = 0;
    *result = word;
    return SNUG_OK;
}

void sn_pinned_return_word(sn_pinned_pool *pool, int32_t *word) {
    pthread_mutex_lock(&pool->lock);
    pool->free_words.items[pool->free_words.count++] = word;
    pthread_mutex_unlock(&pool->lock);
}

void sn_pinned_close(sn_pinned_pool *pool) {
    sn_device *device = pool->device;
    while (pool->oldest != NULL) {
        sn_staging_slot *slot = pool->oldest;
        pool->oldest = slot->next;
        (void)device->backend->wait_event(device, slot->event);
        device->backend->destroy_event(device, slot->event);
        sn_free(slot);
    }
    for (size_t i = 0; i < pool->allocations.count; i++) {
        device->backend->free_pinned(device, pool->allocations.items[i]);
    }
    sn_vector_release(&pool->allocations);
    sn_vector_release(&pool->free_words);
}
