/* A tiled plan has a few large bands alive at a time, among hundreds of small sets of kept rows
 * that last a whole turn. Mixed in one heap, those would pin down the gaps between the bands. So
 * the large blocks are placed by themselves, and the small ones above them. */
#include "plan/placement_in_tiers.h"

#include <string.h>

#include "base/memory.h"

/* A placement within this share of the live bytes is kept. */
#define TOLERATED_SHARE 8

/* The line between the tiers is tried at these shares of the live bytes. */
#define FIRST_SHARE 16
#define LAST_SHARE 256

/* Places the blocks of one tier from *floor up, and raises that. `tier` is room for them. */
static snug_status place_tier(sn_block *blocks, size_t count, size_t line, bool is_large,
                              sn_block *tier, size_t *floor) {
    size_t members = 0;
    for (size_t i = 0; i < count; i++) {
        if ((blocks[i].size > line) == is_large) {
            tier[members++] = blocks[i];
        }
    }
    SN_TRY(sn_place_quickly(tier, members));
    for (size_t i = 0, member = 0; i < count; i++) {
        if ((blocks[i].size > line) == is_large) {
            blocks[i].offset = *floor + tier[member++].offset;
        }
    }
    *floor += sn_blocks_extent(tier, members);
    return SNUG_OK;
}

/* `spare` has room for twice the blocks. */
static snug_status improve(sn_block *blocks, size_t count, size_t live, sn_block *spare) {
    size_t best = sn_blocks_extent(blocks, count);
    memcpy(spare, blocks, count * sizeof *blocks);
    for (size_t share = FIRST_SHARE; share <= LAST_SHARE && best > live + live / TOLERATED_SHARE;
         share *= 4) {
        size_t extent = 0;
        SN_TRY(place_tier(spare, count, live / share, true, spare + count, &extent));
        SN_TRY(place_tier(spare, count, live / share, false, spare + count, &extent));
        if (extent < best) {
            memcpy(blocks, spare, count * sizeof *blocks);
            best = extent;
        }
    }
    return SNUG_OK;
}

snug_status sn_place_in_tiers(sn_block *blocks, size_t count) {
    size_t live = 0;
    SN_TRY(sn_place_quickly(blocks, count));
    SN_TRY(sn_blocks_live(blocks, count, &live));
    sn_block *spare = sn_alloc(count, 2 * sizeof *spare);
    snug_status status =
        spare != NULL ? improve(blocks, count, live, spare) : sn_fail_host_memory();
    sn_free(spare);
    return status;
}
