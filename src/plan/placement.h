/* Placement: gives each buffer an offset, so that two that are alive together never overlap. */
#pragma once

#include "base/memory.h"

/* Offsets are sums of sizes and fixed offsets, so they keep whatever alignment those share. */
typedef struct sn_block {
    size_t size; /* above zero, and at most SN_MAX_BYTES */
    size_t offset;
    int32_t first; /* alive from first to last, both included; not negative */
    int32_t last;
    bool fixed; /* the offset is given */
} sn_block;

/* The most bytes alive at one time: no placement can use less. */
SNUG_MUST_CHECK snug_status sn_blocks_live(const sn_block *blocks, size_t count, size_t *live);

/* The end of the highest block. */
size_t sn_blocks_extent(const sn_block *blocks, size_t count);

/* Greedy: largest first, each into the tightest gap. Takes microseconds. */
SNUG_MUST_CHECK snug_status sn_place_quickly(sn_block *blocks, size_t count);

/* As an allocator would, in the order of time. This is looser, and is what sn_place_quickly does
 * where so many blocks are alive together that the greedy placement would take quadratic time. */
SNUG_MUST_CHECK snug_status sn_place_in_time(sn_block *blocks, size_t count);

/* Work for sn_place_tightly, which does this much within about a second. */
#define SN_WORK_PER_SECOND ((uint64_t)500000000)

/* Improves a sound placement by search, until it reaches the lower bound or has done `work`.
 * The result depends on the arguments alone. */
SNUG_MUST_CHECK snug_status sn_place_tightly(sn_block *blocks, size_t count, uint64_t work);

/* Checks a placement with none of the code that made it. An overlap is SNUG_INTERNAL_ERROR. */
SNUG_MUST_CHECK snug_status sn_blocks_check(const sn_block *blocks, size_t count);
