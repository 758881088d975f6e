/* A lane: a stream and a reserved range of scratch, owned by one request at a time.
 *
 * An enqueued request gives its lane up while its work is still queued, and the lane's event then
 * marks the end of that work. The next owner orders itself after the event, so the uses of a lane
 * form one chain, numbered by serials. */
#pragma once

#include "base/ticket.h"
#include "runtime/memory/range.h"

typedef struct sn_pool sn_pool;

typedef struct sn_lane {
    /* Guarded by the pool's lock. */
    bool owned;
    size_t counted; /* its part of the scratch account */
    uint64_t submitted;
    uint64_t finished; /* as far as is known */
    snug_stream last_stream;
    sn_rank rank; /* of its latest request */
    int64_t started_at;
    bool gave_way; /* it was shrunk to make room, and has not grown since */
    int age;       /* since a request needed more than half of it */

    /* Only the owner touches these. All are made on first use and then keep their addresses. */
    sn_range range;
    snug_stream streams[SN_STREAM_KIND_COUNT];
    sn_event *event;
    sn_event *handover; /* between a caller's stream and one of those */
    int32_t *fault;     /* pinned; the lane's and not a context's, since graphs hold its address */
} sn_lane;

/* For the owner, who has nothing in its scratch yet. Makes what the lane lacks: addresses for its
 * counted bytes, its event, its plain stream and a stream of this kind. */
SNUG_MUST_CHECK snug_status sn_lane_open(sn_pool *pool, sn_lane *lane, sn_stream_kind kind);
void sn_lane_close(sn_pool *pool, sn_lane *lane);

/* Locked. True if the work with this serial is known to be done; asks without waiting. */
bool sn_lane_reached(sn_pool *pool, sn_lane *lane, uint64_t serial);

/* Locked. Nobody owns it and no work uses it. */
bool sn_lane_idle(sn_pool *pool, sn_lane *lane);

/* Relocks. Waits for the work with this serial. */
void sn_lane_await(sn_pool *pool, sn_lane *lane, uint64_t serial);

/* Locked, for the owner. Brings the account into line with what the lane has mapped. */
void sn_lane_recount(sn_pool *pool, sn_lane *lane);

/* Relocks. Leaves an idle lane with at most `size` bytes. */
void sn_lane_shrink(sn_pool *pool, sn_lane *lane, size_t size);
