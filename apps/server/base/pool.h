/* Host memory for bodies, tensors and replies. Large blocks count against one limit, and are
 * recycled, since fresh pages cost more to fault in than to fill. */
#pragma once

#include "base/problem.h"

#define POOL_ALIGNMENT 64

void pool_set_limit(size_t bytes);

/* Rounds `capacity` up to what the block has. NULL, with a problem, beyond the limit. */
void *pool_take(size_t *capacity);
void pool_give(void *block, size_t capacity);

/* Frees the idle blocks of each size that nobody has taken since the last call, or all of them. */
void pool_trim(bool all);

size_t pool_bytes_in_use(void);
