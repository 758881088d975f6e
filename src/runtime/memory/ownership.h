/* Who owns which pieces of weights. The caller holds the pool's `sharing` lock, and not its main
 * lock. Only these functions change the lists of pieces and owners, so it may read those lists. */
#pragma once

#include "runtime/memory/pool.h"

/* The piece in which this address lies, or NULL. */
sn_piece *sn_find_piece(const sn_pool *pool, const char *address);

/* Makes new pieces for `size` bytes at `address`, and gives them to `weights`. */
SNUG_MUST_CHECK snug_status sn_own_new_pieces(sn_pool *pool, sn_residency *weights, char *address,
                                              const char *bytes, size_t size);

/* Makes `weights` one more owner of these whole pages. A piece that reaches beyond them is divided,
 * or taken whole if a captured graph or a long request is using it. */
SNUG_MUST_CHECK snug_status sn_own_shared_pieces(sn_pool *pool, sn_residency *weights,
                                                 const char *address, size_t size);

/* For weights with no user left. Destroys the pieces that have no other owner. */
void sn_disown_pieces(sn_pool *pool, sn_residency *weights);
