/* A region of small allocations that are freed together. */
#include "base/arena.h"

#include <string.h>

/* Under ASan, a poisoned gap after each allocation makes an overrun as visible as on the heap. */
#if defined(__has_feature) && !defined(__SANITIZE_ADDRESS__)
#if __has_feature(address_sanitizer)
#define WITH_ASAN
#endif
#endif
#if defined(WITH_ASAN) || defined(__SANITIZE_ADDRESS__)
#include <sanitizer/asan_interface.h>
#define GAP 16
#else
#define ASAN_POISON_MEMORY_REGION(address, size) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(address, size) ((void)0)
#define GAP 0
#endif

#define SMALLEST_BLOCK ((size_t)2 << 10)
#define LARGEST_SHARED_BLOCK ((size_t)64 << 10)

typedef struct sn_arena_block {
    struct sn_arena_block *older;
    size_t used;
    size_t capacity;
    _Alignas(16) char bytes[];
} block;

static block *add_block(sn_arena *arena, size_t size) {
    size_t shared = SN_MIN(SN_MAX(arena->bytes, SMALLEST_BLOCK), LARGEST_SHARED_BLOCK);
    size_t capacity = SN_MAX(size, shared);
    block *added = sn_alloc(1, sizeof(block) + capacity);
    if (added == NULL) {
        return NULL;
    }
    added->capacity = capacity;
    /* A block for one large allocation goes behind the current one, which still has room. */
    block **link = size > shared && arena->block != NULL ? &arena->block->older : &arena->block;
    added->older = *link;
    *link = added;
    arena->bytes += capacity;
    return added;
}

void sn_arena_expect(sn_arena *arena, size_t size) {
    if (arena->block == NULL) {
        add_block(arena, size);
    }
}

void *sn_arena_alloc(sn_arena *arena, size_t count, size_t item_size) {
    size_t size = 0;
    if (!sn_mul_size(count, item_size, &size) || size > SN_MAX_BYTES) {
        return NULL;
    }
    size_t padded = sn_round_up(size + GAP, 16);
    block *current = arena->block;
    if (current == NULL || current->capacity - current->used < padded) {
        current = add_block(arena, padded);
        if (current == NULL) {
            return NULL;
        }
    }
    char *memory = current->bytes + current->used;
    current->used += padded;
    arena->used += padded;
    ASAN_POISON_MEMORY_REGION(memory + size, padded - size);
    return memory;
}

void *sn_arena_copy(sn_arena *arena, const void *items, size_t count, size_t item_size) {
    void *copy = sn_arena_alloc(arena, count, item_size);
    return copy != NULL && count > 0 ? memcpy(copy, items, count * item_size) : copy;
}

char *sn_arena_string(sn_arena *arena, const char *text, size_t length) {
    char *copy = length < SN_MAX_BYTES ? sn_arena_alloc(arena, length + 1, 1) : NULL;
    return copy != NULL && length > 0 ? memcpy(copy, text, length) : copy;
}

void sn_arena_reset(sn_arena *arena) {
    block *only = arena->block;
    size_t used = arena->used;
    if (only != NULL && only->older == NULL) {
        ASAN_UNPOISON_MEMORY_REGION(only->bytes, used);
        memset(only->bytes, 0, used);
        only->used = arena->used = 0;
    } else if (only != NULL) {
        sn_arena_release(arena);
        sn_arena_expect(arena, used + used / 4);
    }
}

void sn_arena_release(sn_arena *arena) {
    while (arena->block != NULL) {
        block *older = arena->block->older;
        sn_free(arena->block);
        arena->block = older;
    }
    *arena = (sn_arena){0};
}
