/* Chooses what gives way when a claim needs room: idle scratch and buffers, then pieces of weights,
 * then scratch that is in steady use, then graphs.
 *
 * When the weights alone nearly fill the budget, the scratch that one request releases is mapped
 * again by the next, and the driver's time for that would bound the throughput. So while that keeps
 * happening, and weights are being evicted all the same, the lanes keep a share of the budget. */
#pragma once

#include "runtime/memory/lane.h"

struct sn_claim;

/* Scratch in steady use keeps up to this fraction of the limit, among all lanes. */
#define SN_STEADY_SHARE 8

/* Guarded by the pool's lock. Times are readings of the pool's clock. */
typedef struct sn_pressure {
    uint64_t regrowths; /* of lanes that had been shrunk for room, each soon after the last */
    uint64_t regrown_at;
    uint64_t evicted_at; /* 0 for never */
} sn_pressure;

/* Locked. Call when a claim makes a lane grow. */
void sn_reclaim_note_growth(sn_pool *pool, sn_lane *lane);

/* Relocks if it frees something, which `freed` tells. Frees one thing for a claim that would run on
 * `chosen`, but nothing unless `lacking` bytes can be had without waiting. */
SNUG_MUST_CHECK snug_status sn_reclaim(sn_pool *pool, const struct sn_claim *claim,
                                       const sn_lane *chosen, size_t lacking, bool *freed);
