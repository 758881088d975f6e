/* Device memory for callers' tensors.
 *
 * Small blocks share chunks, and a large one has a chunk to itself. A freed block carries an event
 * of the stream that freed it: that stream may have it again at once, others when it is done. */
#include "runtime/lease.h"

#define SHARED_CHUNK_SIZE ((size_t)256 << 10)

/* When no free block suits, idle chunks beyond the size of this many shared ones go back. */
#define KEPT_CHUNKS 32

typedef struct sn_block {
    struct sn_chunk *chunk;
    struct sn_block *next; /* by address, within the chunk */
    char *address;
    size_t size;
    bool live;
    bool draining;
    snug_stream stream;
    sn_event *event;
    size_t free_index;
} sn_block;

typedef struct sn_chunk {
    sn_range range;
    sn_block *first;
    size_t live_count;
    int age;
} sn_chunk;

static void list_as_free(sn_buffers *heap, sn_block *block) {
    block->free_index = heap->free_blocks.count;
    heap->free_blocks.items[heap->free_blocks.count++] = block;
}

static void unlist(sn_buffers *heap, sn_block *block) {
    sn_block *last = heap->free_blocks.items[--heap->free_blocks.count];
    heap->free_blocks.items[block->free_index] = last;
    last->free_index = block->free_index;
}

/* A free block, or NULL. */
static sn_block *add_block(sn_buffers *heap, sn_chunk *chunk, char *address, size_t size) {
    sn_block *block = sn_alloc(1, sizeof *block);
    if (block == NULL || sn_vector_reserve(&heap->free_blocks, heap->blocks.count + 1) != SNUG_OK ||
        sn_map_put(&heap->blocks, &address, sizeof address, block) != SNUG_OK) {
        sn_free(block);
        return NULL;
    }
    *block = (sn_block){.chunk = chunk, .address = address, .size = size};
    list_as_free(heap, block);
    return block;
}

static void forget_block(sn_buffers *heap, sn_block *block) {
    if (!block->live) {
        unlist(heap, block);
    }
    sn_map_remove(&heap->blocks, &block->address, sizeof block->address);
}

static void destroy_block(sn_device *device, sn_block *block) {
    if (block->event != NULL) {
        device->backend->destroy_event(device, block->event);
    }
    sn_free(block);
}

static bool is_unused(sn_device *device, sn_block *block) {
    if (block->draining && device->backend->event_done(device, block->event)) {
        block->draining = false;
    }
    return !block->live && !block->draining;
}

static void merge_unused(snug_runtime *runtime, sn_chunk *chunk) {
    for (sn_block *block = chunk->first; block != NULL; block = block->next) {
        while (is_unused(runtime->device, block) && block->next != NULL &&
               is_unused(runtime->device, block->next)) {
            sn_block *next = block->next;
            block->size += next->size;
            block->next = next->next;
            forget_block(&runtime->buffers, next);
            destroy_block(runtime->device, next);
        }
    }
}

static bool is_idle(snug_runtime *runtime, sn_chunk *chunk) {
    if (chunk->live_count > 0) {
        return false;
    }
    merge_unused(runtime, chunk);
    return chunk->first->next == NULL && !chunk->first->draining;
}

static size_t shared_chunk_size(const snug_runtime *runtime) {
    return sn_whole_pages(runtime, SHARED_CHUNK_SIZE);
}

static bool is_shared(const snug_runtime *runtime, const sn_chunk *chunk) {
    return chunk->range.mapped == shared_chunk_size(runtime);
}

static sn_block *best_fit(snug_runtime *runtime, size_t size, snug_stream stream) {
    sn_block *best = NULL;
    for (size_t i = 0; i < runtime->buffers.free_blocks.count; i++) {
        sn_block *block = runtime->buffers.free_blocks.items[i];
        bool suits = block->size >= size && (best == NULL || block->size < best->size) &&
                     (is_shared(runtime, block->chunk) || block->size / 2 < size);
        if (suits && (block->stream == stream || is_unused(runtime->device, block))) {
            best = block;
        }
    }
    return best;
}

static void take_block(snug_runtime *runtime, sn_block *block, size_t size) {
    sn_buffers *heap = &runtime->buffers;
    sn_chunk *chunk = block->chunk;
    if (block->size > size && is_shared(runtime, chunk) && is_unused(runtime->device, block)) {
        sn_block *rest = add_block(heap, chunk, block->address + size, block->size - size);
        if (rest != NULL) {
            rest->next = block->next;
            block->next = rest;
            block->size = size;
        }
    }
    unlist(heap, block);
    block->live = true;
    chunk->age = 0;
    if (chunk->live_count++ == 0) {
        heap->in_use += chunk->range.mapped;
        sn_announce(runtime);
    }
}

static sn_block *reuse_block(snug_runtime *runtime, size_t size, snug_stream stream,
                             bool *draining) {
    sn_lock(runtime);
    sn_block *block = best_fit(runtime, size, stream);
    if (block == NULL) {
        for (size_t i = 0; i < runtime->buffers.chunks.count; i++) {
            merge_unused(runtime, runtime->buffers.chunks.items[i]);
        }
        block = best_fit(runtime, size, stream);
    }
    if (block != NULL) {
        take_block(runtime, block, size);
        *draining = block->draining;
        block->draining = false;
    }
    sn_unlock(runtime);
    return block;
}

/* Frees a chunk that nothing refers to any more, of which `counted` bytes are in the account. */
static void destroy_chunk(snug_runtime *runtime, sn_chunk *chunk, size_t counted) {
    sn_device *device = runtime->device;
    while (chunk != NULL && chunk->first != NULL) {
        sn_block *block = chunk->first;
        chunk->first = block->next;
        if (block->draining) {
            (void)device->backend->wait_event(device, block->event);
        }
        destroy_block(device, block);
    }
    if (chunk != NULL) {
        sn_range_close(device, &chunk->range);
        sn_free(chunk);
    }
    sn_lock(runtime);
    runtime->held[SN_ACCOUNT_BUFFERS] -= counted;
    sn_announce(runtime);
    sn_unlock(runtime);
}

/* Locked. */
static snug_status adopt_chunk(snug_runtime *runtime, sn_chunk *chunk, size_t size,
                               sn_block **block) {
    sn_buffers *heap = &runtime->buffers;
    SN_TRY(sn_vector_reserve(&heap->chunks, heap->chunks.count + 1));
    chunk->first = add_block(heap, chunk, chunk->range.base, chunk->range.mapped);
    if (chunk->first == NULL) {
        return sn_fail_host_memory();
    }
    heap->chunks.items[heap->chunks.count++] = chunk;
    take_block(runtime, chunk->first, size);
    sn_note_peak(runtime);
    *block = chunk->first;
    return SNUG_OK;
}

static snug_status create_chunk(snug_runtime *runtime, size_t chunk_size, size_t size,
                                sn_block **block) {
    sn_chunk *chunk = sn_alloc(1, sizeof *chunk);
    snug_status status = chunk != NULL ? sn_range_open(runtime->device, &chunk->range, chunk_size)
                                       : sn_fail_host_memory();
    if (status == SNUG_OK) {
        status = sn_range_grow(runtime->device, &chunk->range, chunk_size);
    }
    if (status == SNUG_OK) {
        sn_lock(runtime);
        status = adopt_chunk(runtime, chunk, size, block);
        sn_unlock(runtime);
    }
    if (status != SNUG_OK) {
        destroy_chunk(runtime, chunk, chunk_size);
    }
    return status;
}

/* With a `holder`, it may succeed without a block. */
static snug_status claim_block(snug_runtime *runtime, const sn_lease *holder, size_t size,
                               sn_block **block) {
    sn_claim claim = {.loose = SN_MAX(sn_whole_pages(runtime, size), shared_chunk_size(runtime)),
                      .loose_account = SN_ACCOUNT_BUFFERS,
                      .ceiling = runtime->limit};
    if (holder != NULL) {
        sn_lease_describe(holder, &claim);
    }
    snug_status status;
    do {
        status = sn_budget_claim(runtime, &claim);
        if (!claim.granted) {
            return status;
        }
        status = create_chunk(runtime, claim.loose, size, block);
    } while (sn_budget_retry(&claim, status));
    return status;
}

static void release_surplus(snug_runtime *runtime) {
    sn_lock(runtime);
    while (sn_buffers_idle_bytes(runtime) > KEPT_CHUNKS * shared_chunk_size(runtime) &&
           sn_buffers_release_one(runtime, 0)) {
    }
    sn_unlock(runtime);
}

/* An output allocator runs inside a request, which must not wait behind those that wait for it. */
static snug_status new_block(snug_runtime *runtime, size_t size, sn_block **block) {
    sn_lease *holder = sn_lease_in_callback;
    if (holder != NULL && holder->runtime == runtime && holder->lane != NULL) {
        SN_TRY(claim_block(runtime, holder, size, block));
        if (*block != NULL) {
            return SNUG_OK;
        }
        SN_TRY(sn_lease_park(holder));
    }
    return claim_block(runtime, NULL, size, block);
}

/* An output of snug_context_run is written on a lane's stream, which the caller cannot name. */
static snug_status follow_last_use(sn_device *device, const sn_block *block, snug_stream stream) {
    bool for_a_lane = sn_lease_in_callback != NULL && !sn_lease_in_callback->enqueued;
    return for_a_lane ? device->backend->wait_event(device, block->event)
                      : device->backend->order_after(device, stream, block->event);
}

snug_status snug_runtime_allocate(snug_runtime *runtime, size_t bytes, snug_stream stream,
                                  void **memory) {
    SN_REQUIRE(runtime);
    SN_REQUIRE(memory);
    *memory = NULL;
    if (bytes > SN_MAX_BYTES) {
        return sn_fail(SNUG_OUT_OF_MEMORY, "out of memory: no device has %zu bytes", bytes);
    }
    sn_device *device = runtime->device;
    size_t size = sn_round_up(SN_MAX(bytes, 1), SNUG_SCRATCH_ALIGNMENT);
    bool draining = false;
    sn_block *block = reuse_block(runtime, size, stream, &draining);
    if (block == NULL) {
        release_surplus(runtime);
        SN_TRY(new_block(runtime, size, &block));
    }
    snug_status status = draining ? follow_last_use(device, block, stream) : SNUG_OK;
    if (status != SNUG_OK) {
        snug_runtime_free(runtime, block->address, stream);
        return status;
    }
    *memory = block->address;
    return SNUG_OK;
}

/* True if the block's event now marks the end of the stream's work; else that work is done. */
static bool mark_end_of_use(sn_device *device, sn_block *block, snug_stream stream) {
    const sn_backend *backend = device->backend;
    if (device->is_host) {
        return false;
    }
    if ((block->event != NULL || backend->create_event(device, false, &block->event) == SNUG_OK) &&
        backend->record_event(device, block->event, stream) == SNUG_OK) {
        return true;
    }
    (void)backend->wait_stream(device, stream);
    return false;
}

void snug_runtime_free(snug_runtime *runtime, void *memory, snug_stream stream) {
    if (runtime == NULL || memory == NULL) {
        return;
    }
    sn_buffers *heap = &runtime->buffers;
    sn_lock(runtime);
    sn_block *block = sn_map_get(&heap->blocks, &memory, sizeof memory);
    bool live = block != NULL && block->live;
    sn_unlock(runtime);
    if (!live) {
        return;
    }
    bool draining = mark_end_of_use(runtime->device, block, stream);
    sn_lock(runtime);
    block->live = false;
    block->draining = draining;
    block->stream = stream;
    list_as_free(heap, block);
    if (--block->chunk->live_count == 0) {
        heap->in_use -= block->chunk->range.mapped;
        sn_announce(runtime);
    }
    sn_unlock(runtime);
}

size_t sn_buffers_idle_bytes(snug_runtime *runtime) {
    size_t bytes = 0;
    for (size_t i = 0; i < runtime->buffers.chunks.count; i++) {
        sn_chunk *chunk = runtime->buffers.chunks.items[i];
        bytes += is_idle(runtime, chunk) ? chunk->range.mapped : 0;
    }
    return bytes;
}

bool sn_buffers_draining(const snug_runtime *runtime) {
    for (size_t i = 0; i < runtime->buffers.free_blocks.count; i++) {
        const sn_block *block = runtime->buffers.free_blocks.items[i];
        if (block->draining && block->chunk->live_count == 0) {
            return true;
        }
    }
    return false;
}

/* Relocks. The last chunk takes its place. */
static void release_chunk(snug_runtime *runtime, size_t index) {
    sn_buffers *heap = &runtime->buffers;
    sn_chunk *chunk = heap->chunks.items[index];
    heap->chunks.items[index] = heap->chunks.items[--heap->chunks.count];
    for (sn_block *block = chunk->first; block != NULL; block = block->next) {
        forget_block(heap, block);
    }
    sn_unlock(runtime);
    destroy_chunk(runtime, chunk, chunk->range.mapped);
    sn_lock(runtime);
}

bool sn_buffers_release_one(snug_runtime *runtime, int age) {
    for (size_t i = 0; i < runtime->buffers.chunks.count; i++) {
        sn_chunk *chunk = runtime->buffers.chunks.items[i];
        if (chunk->age >= age && is_idle(runtime, chunk)) {
            release_chunk(runtime, i);
            return true;
        }
    }
    return false;
}

void sn_buffers_age(snug_runtime *runtime) {
    for (size_t i = 0; i < runtime->buffers.chunks.count; i++) {
        sn_chunk *chunk = runtime->buffers.chunks.items[i];
        chunk->age += chunk->live_count == 0 && chunk->age <= SN_ROUNDS_PER_TIMEOUT;
    }
    while (sn_buffers_release_one(runtime, SN_ROUNDS_PER_TIMEOUT + 1)) {
    }
}

void sn_buffers_trim(snug_runtime *runtime) {
    sn_buffers *heap = &runtime->buffers;
    for (size_t i = heap->chunks.count; i-- > 0;) {
        if (i < heap->chunks.count && heap->chunks.items[i]->live_count == 0) {
            release_chunk(runtime, i);
        }
    }
}

void sn_buffers_close(snug_runtime *runtime) {
    sn_buffers *heap = &runtime->buffers;
    sn_lock(runtime);
    while (heap->chunks.count > 0) {
        release_chunk(runtime, 0);
    }
    sn_unlock(runtime);
    sn_vector_release(&heap->chunks);
    sn_vector_release(&heap->free_blocks);
    sn_map_release(&heap->blocks, NULL);
}
