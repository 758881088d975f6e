/* Orders the queue, and chooses each request's kind of stream. */
#include "runtime/memory/accounts.h"
#include "runtime/memory/claim.h"

/* Large requests leave room for this many microseconds after a request that outranks them. */
#define RECENT 100000

/* Urgent streams could keep the device from a large request for ever. So once it has taken this
 * many times its cost, plus RECENT, it is overtaken no more. */
#define LONGEST_SLOWDOWN 16

/* With this many requests running, the next does not have the device to itself. */
#define CROWD 3

bool sn_schedule_is_crowded(sn_pool *pool) {
    size_t busy = 0;
    sn_lock(pool);
    for (size_t i = 0; i < pool->lane_count && busy < CROWD; i++) {
        busy += !sn_lane_idle(pool, &pool->lanes[i]);
    }
    sn_unlock(pool);
    return busy == CROWD;
}

void sn_schedule_note(sn_pool *pool, sn_rank rank) {
    sn_recent_ranks *schedule = &pool->schedule;
    sn_rank leader = schedule->leader;
    int64_t now = sn_now_microseconds();
    bool is_as_high = rank.priority != leader.priority ? rank.priority > leader.priority
                                                       : rank.cost <= 2 * leader.cost;
    if (is_as_high || now - schedule->leader_seen_at > RECENT) {
        *schedule = (sn_recent_ranks){rank, now};
    }
}

bool sn_schedule_must_leave_room(const sn_pool *pool, sn_rank rank) {
    const sn_recent_ranks *schedule = &pool->schedule;
    return rank.cost >= SN_LARGE_COST && sn_outranks(schedule->leader, rank) &&
           sn_now_microseconds() - schedule->leader_seen_at <= RECENT;
}

static bool overtakes(sn_pool *pool, sn_rank rank, sn_lane *other, int64_t now) {
    double seconds_allowed = LONGEST_SLOWDOWN * other->rank.cost;
    bool is_overdue = rank.priority == other->rank.priority &&
                      (double)(now - other->started_at - RECENT) > 1e6 * seconds_allowed;
    return sn_outranks(rank, other->rank) && !is_overdue && !sn_lane_idle(pool, other);
}

sn_stream_kind sn_schedule_start(sn_pool *pool, sn_lane *lane, sn_rank rank) {
    int64_t now = sn_now_microseconds();
    lane->rank = rank;
    lane->started_at = now;
    if (sn_schedule_must_leave_room(pool, rank)) {
        return SN_STREAM_CONFINED;
    }
    for (size_t i = 0; i < pool->lane_count; i++) {
        if (overtakes(pool, rank, &pool->lanes[i], now)) {
            return SN_STREAM_URGENT;
        }
    }
    return SN_STREAM_PLAIN;
}

/* The claim goes before the first one that it outranks. If that is by cost, the other lets by no
 * more work than its own before it keeps its place. So large and small requests share the time
 * about equally, and none starves. */
void sn_schedule_enqueue(sn_pool *pool, sn_claim *claim) {
    sn_claim **link = &pool->queue;
    for (; *link != NULL; link = &(*link)->next) {
        sn_claim *other = *link;
        if (other->is_holder || !sn_outranks(claim->rank, other->rank)) {
            continue;
        }
        if (claim->rank.priority > other->rank.priority) {
            break;
        }
        if (other->overtaken_by < other->rank.cost) {
            other->overtaken_by += SN_MAX(claim->rank.cost, SN_LARGE_COST / 100);
            break;
        }
    }
    claim->next = *link;
    *link = claim;
}
