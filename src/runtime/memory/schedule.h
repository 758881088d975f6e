/* Scheduling by rank (base/ticket.h): who goes first in the pool's queue, and on the device.
 *
 * Stream priority alone does not free a small request from a large one, whose blocks hold every
 * multiprocessor until they end. So while small requests are about, a large one runs on a stream
 * that is confined to part of the device. A request that arrives beside one that it outranks runs
 * on an urgent stream. A request that is alone gets a plain stream and the whole device. */
#pragma once

#include "runtime/memory/lane.h"

struct sn_claim;

/* Guarded by the pool's lock. */
typedef struct sn_recent_ranks {
    sn_rank leader; /* about the highest rank among the recent requests */
    int64_t leader_seen_at;
} sn_recent_ranks;

/* True if several requests are on the device now. */
bool sn_schedule_is_crowded(sn_pool *pool);

/* Locked. Call once for each request that arrives. */
void sn_schedule_note(sn_pool *pool, sn_rank rank);

/* Locked. True if a request of this rank is large, and should leave room for those outranking it.
 */
bool sn_schedule_must_leave_room(const sn_pool *pool, sn_rank rank);

/* Locked. The stream for a request that has just been given `lane`. */
sn_stream_kind sn_schedule_start(sn_pool *pool, sn_lane *lane, sn_rank rank);

/* Locked. Puts a claim that is not a holder's into the queue. */
void sn_schedule_enqueue(sn_pool *pool, struct sn_claim *claim);
