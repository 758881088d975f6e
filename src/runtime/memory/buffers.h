/* The heap behind snug_runtime_allocate. */
#pragma once

#include "backend/backend.h"
#include "base/map.h"
#include "base/vector.h"

typedef struct sn_pool sn_pool;

/* Guarded by the pool's lock, except that the owner of a live block may use its event. */
typedef struct sn_heap_block {
    struct sn_heap_chunk *chunk;
    struct sn_heap_block *next; /* by address, within the chunk */
    char *address;
    size_t size;
    bool live;
    bool draining;
    snug_stream stream;
    sn_event *event;
    size_t free_index;
} sn_heap_block;

/* Guarded by the pool's lock. */
typedef struct sn_buffers {
    SN_VECTOR(struct sn_heap_chunk *) chunks;
    SN_VECTOR(struct sn_heap_block *) free_blocks; /* has room for every block */
    sn_map blocks;                                 /* by address */
    size_t in_use;                                 /* bytes of the chunks that hold a live block */
    uint64_t clock;                                /* counts allocations */
} sn_buffers;

/* The least that a chunk holds. Blocks smaller than this share one. */
size_t sn_buffers_shared_chunk_size(const sn_pool *pool);

/* Takes a free block of at least `size` bytes, or returns NULL. `draining` tells that earlier work
 * may still use it, until its event. */
sn_heap_block *sn_buffers_reuse_block(sn_pool *pool, size_t size, snug_stream stream,
                                      bool *draining);

/* Makes a chunk whose `chunk_size` bytes are already counted, and takes a block from it. On
 * failure the bytes leave the account. */
SNUG_MUST_CHECK snug_status sn_buffers_create_chunk(sn_pool *pool, size_t chunk_size, size_t size,
                                                    sn_heap_block **block);

/* Frees a block once the work that is now on `stream` is done. Ignores any other address. */
void sn_buffers_free(sn_pool *pool, void *memory, snug_stream stream);

/* Before a chunk of this size is made: releases the idle chunks that are a little smaller, whose
 * work it will take over, and those beyond the few that are kept for reuse. */
void sn_buffers_release_surplus(sn_pool *pool, size_t size);

/* Locked. The bytes that could be released now. */
size_t sn_buffers_idle_bytes(sn_pool *pool);

/* Locked. True if a freed block waits for the work on its stream. */
bool sn_buffers_draining(const sn_pool *pool);

/* Relocks if it returns true. Releases the least recently used idle chunk of at least this age. */
bool sn_buffers_release_one(sn_pool *pool, int age);

/* Relocks. One round of housekeeping. */
void sn_buffers_age(sn_pool *pool);

/* Relocks. Releases every chunk without a live block, once the work that uses it is done. */
void sn_buffers_trim(sn_pool *pool);

void sn_buffers_close(sn_pool *pool);
