/* Places blocks as a heap allocator would: each takes a free chunk when its life begins, and gives
 * it back, merged with free neighbours, when that ends. Free chunks are listed by size class. */
#include <sys/queue.h>

#include "base/arena.h"
#include "base/sort.h"
#include "plan/placement.h"

#define CLASS_COUNT 64

/* Chunks of a block's own class may be too small for it, so only this many are tried. */
#define MOST_TRIES 8

typedef struct heap_chunk {
    size_t offset;
    size_t size;
    bool is_free;
    TAILQ_ENTRY(heap_chunk) by_address;
    LIST_ENTRY(heap_chunk) in_class;
} heap_chunk;

typedef struct block_heap {
    TAILQ_HEAD(chunk_queue, heap_chunk) chunks; /* they cover all from 0 to `end` */
    LIST_HEAD(, heap_chunk) classes[CLASS_COUNT];
    size_t end;
    heap_chunk *unused; /* an array with room for all that will be made */
} block_heap;

static int class_of(size_t size) {
    return CLASS_COUNT - 1 - __builtin_clzll(size);
}

static heap_chunk *extend(block_heap *heap, size_t size) {
    heap_chunk *chunk = heap->unused++;
    *chunk = (heap_chunk){.offset = heap->end, .size = size};
    TAILQ_INSERT_TAIL(&heap->chunks, chunk, by_address);
    heap->end += size;
    return chunk;
}

static void absorb(block_heap *heap, heap_chunk *chunk, heap_chunk *neighbour) {
    if (neighbour != NULL && neighbour->is_free) {
        chunk->offset = SN_MIN(chunk->offset, neighbour->offset);
        chunk->size += neighbour->size;
        LIST_REMOVE(neighbour, in_class);
        TAILQ_REMOVE(&heap->chunks, neighbour, by_address);
    }
}

static void give_back(block_heap *heap, heap_chunk *chunk) {
    absorb(heap, chunk, TAILQ_PREV(chunk, chunk_queue, by_address));
    absorb(heap, chunk, TAILQ_NEXT(chunk, by_address));
    chunk->is_free = true;
    LIST_INSERT_HEAD(&heap->classes[class_of(chunk->size)], chunk, in_class);
}

static heap_chunk *find_free(const block_heap *heap, size_t size) {
    for (int size_class = class_of(size); size_class < CLASS_COUNT; size_class++) {
        heap_chunk *chunk = LIST_FIRST(&heap->classes[size_class]);
        for (int tries = 0; chunk != NULL && tries < MOST_TRIES; tries++) {
            if (chunk->size >= size) {
                return chunk;
            }
            chunk = LIST_NEXT(chunk, in_class);
        }
    }
    heap_chunk *last = TAILQ_LAST(&heap->chunks, chunk_queue);
    return last != NULL && last->is_free ? last : NULL;
}

static heap_chunk *take(block_heap *heap, size_t size) {
    heap_chunk *chunk = find_free(heap, size);
    if (chunk == NULL) {
        return extend(heap, size);
    }
    LIST_REMOVE(chunk, in_class);
    chunk->is_free = false;
    if (chunk->size > size) {
        heap_chunk *rest = heap->unused++;
        *rest = (heap_chunk){.offset = chunk->offset + size, .size = chunk->size - size};
        TAILQ_INSERT_AFTER(&heap->chunks, chunk, rest, by_address);
        give_back(heap, rest);
    }
    chunk->size = size;
    heap->end = SN_MAX(heap->end, chunk->offset + size);
    return chunk;
}

/* Fixed blocks keep their addresses throughout, and the gaps between them are free. */
static void reserve_fixed(block_heap *heap, const sn_block *blocks, size_t count,
                          sn_keyed *ranges) {
    size_t fixed = 0;
    for (size_t i = 0; i < count; i++) {
        if (blocks[i].fixed) {
            ranges[fixed++] = (sn_keyed){blocks[i].offset, blocks[i].offset + blocks[i].size};
        }
    }
    sn_sort_keyed(ranges, fixed, ranges + count);
    for (size_t i = 0; i < fixed; i++) {
        if (ranges[i].key > heap->end) {
            give_back(heap, extend(heap, ranges[i].key - heap->end));
        }
        if (ranges[i].value > heap->end) {
            extend(heap, ranges[i].value - heap->end);
        }
    }
}

static snug_status place(sn_block *blocks, size_t count, sn_arena *arena) {
    block_heap heap = {.unused = sn_arena_alloc(arena, count, 2 * sizeof(heap_chunk))};
    heap_chunk **held = sn_arena_alloc(arena, count, sizeof(heap_chunk *));
    sn_keyed *events = sn_arena_alloc(arena, count, 4 * sizeof *events);
    if (heap.unused == NULL || held == NULL || events == NULL) {
        return sn_fail_host_memory();
    }
    TAILQ_INIT(&heap.chunks);
    reserve_fixed(&heap, blocks, count, events);
    size_t event_count = 0;
    for (size_t i = 0; i < count; i++) {
        if (!blocks[i].fixed) {
            events[event_count++] = (sn_keyed){2 * (size_t)blocks[i].first, i};
            events[event_count++] = (sn_keyed){2 * (size_t)blocks[i].last + 1, i};
        }
    }
    sn_sort_keyed(events, event_count, events + event_count);
    for (size_t i = 0; i < event_count; i++) {
        size_t block = events[i].value;
        if (held[block] == NULL) {
            held[block] = take(&heap, blocks[block].size);
            blocks[block].offset = held[block]->offset;
        } else {
            give_back(&heap, held[block]);
        }
    }
    return SNUG_OK;
}

snug_status sn_place_in_time(sn_block *blocks, size_t count) {
    sn_arena arena = {0};
    snug_status status = place(blocks, count, &arena);
    sn_arena_release(&arena);
    return status;
}
