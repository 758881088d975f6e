/* Holds equal weights once.
 *
 * The tensors that an engine is the first to bring lie end to end in a new range of addresses, a
 * slab. A later engine looks its tensors up in the slabs by digest, compares the bytes, and becomes
 * one more owner of the pages where it finds them. Its program is then relocated, so its kernels
 * read the very same addresses, and no page is ever mapped twice.
 *
 * The caller holds the pool's `sharing` lock. */
#pragma once

#include "compile/image.h"
#include "runtime/memory/pool.h"

/* Gives `weights` its pieces, and sets each block's offset to where it lies from their base. The
 * blocks that are not shared move to the front of `image`, which new pieces on the host keep as
 * their source. */
SNUG_MUST_CHECK snug_status sn_share_weights(sn_pool *pool, sn_residency *weights, char *image,
                                             sn_image_block *blocks, size_t count);

/* Gives back the addresses of the slabs that have no piece left. */
void sn_close_empty_slabs(sn_pool *pool);
