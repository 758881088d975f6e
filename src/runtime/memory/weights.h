/* An engine's weights, as the engine sees them. The pool moves them (residency.h). */
#pragma once

#include "compile/image.h"
#include "runtime/memory/pool.h"

/* Copies the blocks of `image` that the pool has no equal of, and puts them on the device if that
 * takes nothing from anyone. Spoils the image, and sets each block's offset from the weights' base.
 */
SNUG_MUST_CHECK snug_status sn_weights_create(sn_pool *pool, char *image, sn_image_block *blocks,
                                              size_t count, sn_residency **weights);

/* Waits for the work that reads them. Accepts NULL. */
void sn_weights_release(sn_pool *pool, sn_residency *weights);

/* Holds new requests back, waits for those that use the weights, and takes them off the device, but
 * for those that a resident engine shares. */
SNUG_MUST_CHECK snug_status sn_weights_evict(sn_pool *pool, sn_residency *weights);

/* Brings the weights in, and keeps them on the device until as many calls of sn_weights_let_go. */
SNUG_MUST_CHECK snug_status sn_weights_hold(sn_pool *pool, sn_residency *weights,
                                            sn_ticket *ticket);
void sn_weights_let_go(sn_pool *pool, sn_residency *weights);

typedef struct sn_weights_state {
    bool is_resident;
    uint64_t evictions;
} sn_weights_state;

sn_weights_state sn_weights_inspect(sn_pool *pool, const sn_residency *weights);
