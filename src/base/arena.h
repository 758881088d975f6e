/* A region of small allocations that are freed together. */
#pragma once

#include "base/memory.h"

/* Zero is an empty arena. */
typedef struct sn_arena {
    struct sn_arena_block *block;
    size_t bytes; /* held from the system */
    size_t used;  /* of those, given out */
} sn_arena;

/* Makes room in one piece for allocations of `size` bytes in all, if there is memory for that. */
void sn_arena_expect(sn_arena *arena, size_t size);

/* Zeroed and aligned to 16 bytes, or NULL. */
void *sn_arena_alloc(sn_arena *arena, size_t count, size_t item_size);
void *sn_arena_copy(sn_arena *arena, const void *items, size_t count, size_t item_size);

/* The same for the items of an SN_VECTOR. */
#define sn_arena_copy_vector(arena, vector)                                                        \
    sn_arena_copy((arena), (vector)->items, (vector)->count, sizeof(*(vector)->items))

/* A terminated copy of `length` bytes, or NULL. */
char *sn_arena_string(sn_arena *arena, const char *text, size_t length);

/* Ends all allocations, but keeps memory for as many again. */
void sn_arena_reset(sn_arena *arena);

void sn_arena_release(sn_arena *arena);
