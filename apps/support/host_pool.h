/* Host memory for bodies, tensors and replies. Large blocks count against one limit, and are
 * recycled, since fresh pages cost more to fault in than to fill. */
#pragma once

#include "support/problem.h"

#define POOL_ALIGNMENT 64

/* Call it before any block is taken. Without a limit, nothing is counted or recycled. */
void pool_set_limit(size_t bytes);

/* Rounds `capacity` up to what the block has. NULL, with a problem, beyond the limit. */
void *pool_take(size_t *capacity);
void pool_give(void *block, size_t capacity);

/* The pool counts what each thread has taken for the request that it works on. A request that would
 * pass the limit by itself is too large, whereas one that others crowd out may try again. This sets
 * the count, when a thread turns to another request, and returns what it was. */
size_t pool_swap_held(size_t bytes);

/* Frees the idle blocks of each size that nobody has taken since the last call, or all of them. */
void pool_trim(bool all);

size_t pool_bytes_in_use(void);
