/* Device memory for callers' tensors.
 *
 * Small blocks share chunks, and a large one has a chunk to itself. A freed block carries an event
 * of the stream that freed it: that stream may have it again at once, others when it is done. */
#include "runtime/memory/accounts.h"

#define SHARED_CHUNK_SIZE ((size_t)256 << 10)

/* When no free block suits, idle chunks beyond a limit go back. Outputs of varying size need a
 * chunk for every doubling, so the limit follows the largest, between these numbers of shared
 * chunks. */
#define KEPT_PER_LARGEST 3
#define LEAST_KEPT_CHUNKS 32
#define MOST_KEPT_CHUNKS 128

typedef struct sn_heap_chunk {
    sn_range range;
    sn_heap_block *first;
    size_t live_count;
    int age;
    uint64_t last_use;
} sn_heap_chunk;

static void list_as_free(sn_buffers *heap, sn_heap_block *block) {
    block->free_index = heap->free_blocks.count;
    heap->free_blocks.items[heap->free_blocks.count++] = block;
}

static void unlist(sn_buffers *heap, sn_heap_block *block) {
    sn_heap_block *last = heap->free_blocks.items[--heap->free_blocks.count];
    heap->free_blocks.items[block->free_index] = last;
    last->free_index = block->free_index;
}

/* A free block, or NULL. */
static sn_heap_block *add_block(sn_buffers *heap, sn_heap_chunk *chunk, char *address,
                                size_t size) {
    sn_heap_block *block = sn_alloc(1, sizeof *block);
    if (block == NULL || sn_vector_reserve(&heap->free_blocks, heap->blocks.count + 1) != SNUG_OK ||
        sn_map_put(&heap->blocks, &address, sizeof address, block) != SNUG_OK) {
        sn_free(block);
        return NULL;
    }
    *block = (sn_heap_block){.chunk = chunk, .address = address, .size = size};
    list_as_free(heap, block);
    return block;
}

static void forget_block(sn_buffers *heap, sn_heap_block *block) {
    if (!block->live) {
        unlist(heap, block);
    }
    sn_map_remove(&heap->blocks, &block->address, sizeof block->address);
}

static void destroy_block(sn_device *device, sn_heap_block *block) {
    if (block->event != NULL) {
        device->backend->destroy_event(device, block->event);
    }
    sn_free(block);
}

static bool is_unused(sn_device *device, sn_heap_block *block) {
    if (block->draining && device->backend->event_done(device, block->event)) {
        block->draining = false;
    }
    return !block->live && !block->draining;
}

static void merge_unused(sn_pool *pool, sn_heap_chunk *chunk) {
    for (sn_heap_block *block = chunk->first; block != NULL; block = block->next) {
        while (is_unused(pool->device, block) && block->next != NULL &&
               is_unused(pool->device, block->next)) {
            sn_heap_block *next = block->next;
            block->size += next->size;
            block->next = next->next;
            forget_block(&pool->buffers, next);
            destroy_block(pool->device, next);
        }
    }
}

static bool is_idle(sn_pool *pool, sn_heap_chunk *chunk) {
    if (chunk->live_count > 0) {
        return false;
    }
    merge_unused(pool, chunk);
    return chunk->first->next == NULL && !chunk->first->draining;
}

size_t sn_buffers_shared_chunk_size(const sn_pool *pool) {
    return sn_whole_pages(pool, SHARED_CHUNK_SIZE);
}

static bool is_shared(const sn_pool *pool, const sn_heap_chunk *chunk) {
    return chunk->range.mapped == sn_buffers_shared_chunk_size(pool);
}

static sn_heap_block *best_fit(sn_pool *pool, size_t size, snug_stream stream) {
    sn_heap_block *best = NULL;
    for (size_t i = 0; i < pool->buffers.free_blocks.count; i++) {
        sn_heap_block *block = pool->buffers.free_blocks.items[i];
        bool suits = block->size >= size && (best == NULL || block->size < best->size) &&
                     (is_shared(pool, block->chunk) || block->size / 2 < size);
        if (suits && (block->stream == stream || is_unused(pool->device, block))) {
            best = block;
        }
    }
    return best;
}

static void take_block(sn_pool *pool, sn_heap_block *block, size_t size) {
    sn_buffers *heap = &pool->buffers;
    sn_heap_chunk *chunk = block->chunk;
    if (block->size > size && is_shared(pool, chunk) && is_unused(pool->device, block)) {
        sn_heap_block *rest = add_block(heap, chunk, block->address + size, block->size - size);
        if (rest != NULL) {
            rest->next = block->next;
            block->next = rest;
            block->size = size;
        }
    }
    unlist(heap, block);
    block->live = true;
    chunk->age = 0;
    chunk->last_use = ++heap->clock;
    if (chunk->live_count++ == 0) {
        heap->in_use += chunk->range.mapped;
        sn_announce(pool);
    }
}

sn_heap_block *sn_buffers_reuse_block(sn_pool *pool, size_t size, snug_stream stream,
                                      bool *draining) {
    sn_lock(pool);
    sn_heap_block *block = best_fit(pool, size, stream);
    if (block == NULL) {
        for (size_t i = 0; i < pool->buffers.chunks.count; i++) {
            merge_unused(pool, pool->buffers.chunks.items[i]);
        }
        block = best_fit(pool, size, stream);
    }
    if (block != NULL) {
        take_block(pool, block, size);
        *draining = block->draining;
        block->draining = false;
    }
    sn_unlock(pool);
    return block;
}

/* Frees a chunk that nothing refers to any more, of which `counted` bytes are in the account. */
static void destroy_chunk(sn_pool *pool, sn_heap_chunk *chunk, size_t counted) {
    sn_device *device = pool->device;
    while (chunk != NULL && chunk->first != NULL) {
        sn_heap_block *block = chunk->first;
        chunk->first = block->next;
        if (block->draining) {
            (void)device->backend->wait_event(device, block->event);
        }
        destroy_block(device, block);
    }
    if (chunk != NULL) {
        sn_range_close(&pool->mapper, &chunk->range);
        sn_free(chunk);
    }
    sn_lock(pool);
    sn_refund(pool, SN_ACCOUNT_BUFFERS, counted);
    sn_announce(pool);
    sn_unlock(pool);
}

/* Locked. */
static snug_status adopt_chunk(sn_pool *pool, sn_heap_chunk *chunk, size_t size,
                               sn_heap_block **block) {
    sn_buffers *heap = &pool->buffers;
    SN_TRY(sn_vector_reserve(&heap->chunks, heap->chunks.count + 1));
    chunk->first = add_block(heap, chunk, chunk->range.base, chunk->range.mapped);
    if (chunk->first == NULL) {
        return sn_fail_host_memory();
    }
    heap->chunks.items[heap->chunks.count++] = chunk;
    take_block(pool, chunk->first, size);
    sn_note_peak(pool);
    *block = chunk->first;
    return SNUG_OK;
}

snug_status sn_buffers_create_chunk(sn_pool *pool, size_t chunk_size, size_t size,
                                    sn_heap_block **block) {
    sn_heap_chunk *chunk = sn_alloc(1, sizeof *chunk);
    snug_status status = chunk != NULL ? sn_range_open(&pool->mapper, &chunk->range, chunk_size)
                                       : sn_fail_host_memory();
    if (status == SNUG_OK) {
        status = sn_range_grow(&pool->mapper, &chunk->range, chunk_size);
    }
    if (status == SNUG_OK) {
        sn_lock(pool);
        status = adopt_chunk(pool, chunk, size, block);
        sn_unlock(pool);
    }
    if (status != SNUG_OK) {
        destroy_chunk(pool, chunk, chunk_size);
    }
    return status;
}

/* True if the block's event now marks the end of the stream's work; else that work is done. */
static bool mark_end_of_use(sn_device *device, sn_heap_block *block, snug_stream stream) {
    const sn_backend *backend = device->backend;
    /* An event would cost the block's next user a round trip to the device. */
    if (device->is_host || (backend->stream_done != NULL && backend->stream_done(device, stream))) {
        return false;
    }
    if ((block->event != NULL || backend->create_event(device, false, &block->event) == SNUG_OK) &&
        backend->record_event(device, block->event, stream) == SNUG_OK) {
        return true;
    }
    (void)backend->wait_stream(device, stream);
    return false;
}

void sn_buffers_free(sn_pool *pool, void *memory, snug_stream stream) {
    sn_buffers *heap = &pool->buffers;
    sn_lock(pool);
    sn_heap_block *block = sn_map_get(&heap->blocks, &memory, sizeof memory);
    bool live = block != NULL && block->live;
    sn_unlock(pool);
    /* The caller's graph may use the block at any later time. */
    if (!live || sn_is_captured(pool->device, stream)) {
        return;
    }
    bool draining = mark_end_of_use(pool->device, block, stream);
    sn_lock(pool);
    block->live = false;
    block->draining = draining;
    block->stream = stream;
    list_as_free(heap, block);
    if (--block->chunk->live_count == 0) {
        heap->in_use -= block->chunk->range.mapped;
        sn_announce(pool);
    }
    sn_unlock(pool);
}

size_t sn_buffers_idle_bytes(sn_pool *pool) {
    size_t bytes = 0;
    for (size_t i = 0; i < pool->buffers.chunks.count; i++) {
        sn_heap_chunk *chunk = pool->buffers.chunks.items[i];
        bytes += is_idle(pool, chunk) ? chunk->range.mapped : 0;
    }
    return bytes;
}

bool sn_buffers_draining(const sn_pool *pool) {
    for (size_t i = 0; i < pool->buffers.free_blocks.count; i++) {
        const sn_heap_block *block = pool->buffers.free_blocks.items[i];
        if (block->draining && block->chunk->live_count == 0) {
            return true;
        }
    }
    return false;
}

/* Relocks. The last chunk takes its place. */
static void release_chunk(sn_pool *pool, size_t index) {
    sn_buffers *heap = &pool->buffers;
    sn_heap_chunk *chunk = heap->chunks.items[index];
    heap->chunks.items[index] = heap->chunks.items[--heap->chunks.count];
    for (sn_heap_block *block = chunk->first; block != NULL; block = block->next) {
        forget_block(heap, block);
    }
    sn_unlock(pool);
    destroy_chunk(pool, chunk, chunk->range.mapped);
    sn_lock(pool);
}

bool sn_buffers_release_one(sn_pool *pool, int age) {
    const sn_buffers *heap = &pool->buffers;
    size_t oldest = SIZE_MAX;
    for (size_t i = 0; i < heap->chunks.count; i++) {
        sn_heap_chunk *chunk = heap->chunks.items[i];
        if (chunk->age >= age && is_idle(pool, chunk) &&
            (oldest == SIZE_MAX || chunk->last_use < heap->chunks.items[oldest]->last_use)) {
            oldest = i;
        }
    }
    if (oldest != SIZE_MAX) {
        release_chunk(pool, oldest);
    }
    return oldest != SIZE_MAX;
}

/* Locked. */
static size_t idle_limit(sn_pool *pool) {
    size_t largest = 0;
    for (size_t i = 0; i < pool->buffers.chunks.count; i++) {
        sn_heap_chunk *chunk = pool->buffers.chunks.items[i];
        largest = SN_MAX(largest, chunk->live_count == 0 ? chunk->range.mapped : 0);
    }
    size_t unit = sn_buffers_shared_chunk_size(pool);
    return SN_MIN(SN_MAX(KEPT_PER_LARGEST * largest, LEAST_KEPT_CHUNKS * unit),
                  MOST_KEPT_CHUNKS * unit);
}

void sn_buffers_release_surplus(sn_pool *pool, size_t size) {
    sn_buffers *heap = &pool->buffers;
    sn_lock(pool);
    for (size_t i = heap->chunks.count; i-- > 0;) {
        sn_heap_chunk *chunk = i < heap->chunks.count ? heap->chunks.items[i] : NULL;
        if (chunk != NULL && !is_shared(pool, chunk) && chunk->range.mapped < size &&
            chunk->range.mapped > size - size / 4 && is_idle(pool, chunk)) {
            release_chunk(pool, i);
        }
    }
    while (sn_buffers_idle_bytes(pool) > idle_limit(pool) && sn_buffers_release_one(pool, 0)) {
    }
    sn_unlock(pool);
}

void sn_buffers_age(sn_pool *pool) {
    for (size_t i = 0; i < pool->buffers.chunks.count; i++) {
        sn_heap_chunk *chunk = pool->buffers.chunks.items[i];
        chunk->age += chunk->live_count == 0 && chunk->age <= SN_ROUNDS_PER_TIMEOUT;
    }
    while (sn_buffers_release_one(pool, SN_ROUNDS_PER_TIMEOUT + 1)) {
    }
}

void sn_buffers_trim(sn_pool *pool) {
    sn_buffers *heap = &pool->buffers;
    for (size_t i = heap->chunks.count; i-- > 0;) {
        if (i < heap->chunks.count && heap->chunks.items[i]->live_count == 0) {
            release_chunk(pool, i);
        }
    }
}

void sn_buffers_close(sn_pool *pool) {
    sn_buffers *heap = &pool->buffers;
    sn_lock(pool);
    while (heap->chunks.count > 0) {
        release_chunk(pool, 0);
    }
    sn_unlock(pool);
    sn_vector_release(&heap->chunks);
    sn_vector_release(&heap->free_blocks);
    sn_map_release(&heap->blocks, NULL);
}
