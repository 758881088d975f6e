/* Grants claims in their order, and has room made for them (reclaim.h) or lets them wait. */
#include "runtime/memory/budget.h"

#include "runtime/memory/accounts.h"

/* Enqueued work finishes unannounced, so the first in the queue looks again this often. */
#define POLL_MICROSECONDS 100

/* A lane with this many handles grows by an eighth at least, where there is room. */
#define MANY_HANDLES 16

/* How much to free for a driver that does not say how much it lacked. */
#define PAGES_OF_RELIEF 32

static bool fits_better(const sn_lane *lane, const sn_lane *best, size_t size) {
    if (best == NULL) {
        return true;
    }
    if (best->counted < size) {
        return lane->counted > best->counted;
    }
    return lane->counted >= size && lane->counted < best->counted;
}

static bool has_two_idle_lanes(sn_pool *pool) {
    size_t count = 0;
    for (size_t i = 0; i < pool->lane_count && count < 2; i++) {
        count += sn_lane_idle(pool, &pool->lanes[i]);
    }
    return count == 2;
}

/* An enqueued claim may queue its work behind a lane's, unless it outranks that work. Any other
 * waits here instead, where it can be overtaken or stopped. */
static bool may_follow(const sn_pool *pool, const sn_claim *claim, const sn_lane *lane) {
    return claim->enqueued && claim->patience == SN_WAITS &&
           (pool->lane_count == 1 || !sn_outranks(claim->rank, lane->rank));
}

/* The best fit among the lanes on which the claim starts at once, else among the others. A large
 * request leaves the last idle lane to the small ones. */
static sn_lane *choose_lane(sn_pool *pool, const sn_claim *claim) {
    bool takes_idle = pool->lane_count == 1 || !sn_schedule_must_leave_room(pool, claim->rank) ||
                      has_two_idle_lanes(pool);
    sn_lane *ready = NULL;
    sn_lane *busy = NULL;
    for (size_t i = 0; i < pool->lane_count; i++) {
        sn_lane *lane = &pool->lanes[i];
        if (lane->owned || !fits_better(lane, ready, claim->scratch)) {
            continue;
        }
        if (claim->enqueued && lane->last_stream == claim->stream) {
            ready = lane;
        } else if (sn_lane_idle(pool, lane)) {
            ready = takes_idle ? lane : ready;
        } else if (may_follow(pool, claim, lane) && fits_better(lane, busy, claim->scratch)) {
            busy = lane;
        }
    }
    return ready != NULL ? ready : busy;
}

static size_t growth(const sn_claim *claim, const sn_lane *lane) {
    return lane != NULL && claim->scratch > lane->counted ? claim->scratch - lane->counted : 0;
}

static size_t bytes_to_add(const sn_claim *claim, const sn_lane *lane) {
    size_t absent = claim->weights != NULL ? sn_residency_bytes(claim->weights, SN_ABSENT) : 0;
    return growth(claim, lane) + claim->loose + absent;
}

static void grant_lane(sn_pool *pool, sn_claim *claim, sn_lane *lane) {
    size_t more = growth(claim, lane);
    if (more > 0 && lane->range.extents.count >= MANY_HANDLES && !pool->conserves_addresses) {
        size_t generous = SN_MAX(more, sn_whole_pages(pool, lane->counted / 8));
        more = sn_committed(pool) + generous <= claim->ceiling ? generous : more;
    }
    if (more > 0) {
        sn_reclaim_note_growth(pool, lane);
    }
    claim->lane = lane;
    claim->lane_busy =
        more > 0 ? !sn_lane_reached(pool, lane, lane->submitted) : lane->finished < lane->submitted;
    lane->owned = true;
    if (claim->needs_lane) {
        claim->stream_kind = sn_schedule_start(pool, lane, claim->rank);
    }
    lane->counted += more;
    lane->age = claim->scratch > lane->counted / 2 ? 0 : lane->age;
    sn_charge(pool, SN_ACCOUNT_SCRATCH, more);
}

static void grant(sn_pool *pool, sn_claim *claim, sn_lane *lane) {
    size_t before = sn_committed(pool);
    sn_charge(pool, claim->loose_account, claim->loose);
    claim->restores = claim->weights != NULL && sn_residency_use(pool, claim->weights);
    if (lane != NULL) {
        grant_lane(pool, claim, lane);
    }
    claim->total = sn_committed(pool);
    claim->added = claim->total - before;
    claim->granted = true;
}

/* False if the claim must wait for a lane, or for its weights to finish moving. */
static bool find_place(sn_pool *pool, const sn_claim *claim, sn_lane **lane) {
    *lane = claim->needs_lane ? choose_lane(pool, claim) : claim->lane;
    return (*lane != NULL || !claim->needs_lane) &&
           (claim->weights == NULL || !sn_residency_moving(claim->weights));
}

static bool has_room(const sn_pool *pool, const sn_claim *claim, const sn_lane *lane) {
    size_t more = bytes_to_add(claim, lane);
    return more == 0 || sn_committed(pool) + more <= claim->ceiling;
}

static bool is_held_up_by_weights(const sn_claim *claim) {
    return claim->weights != NULL && sn_residency_moving(claim->weights);
}

/* The first claim in the queue that is not held up by its own weights' coming or going. */
static const sn_claim *first_in_line(const sn_pool *pool) {
    const sn_claim *claim = pool->queue;
    while (claim != NULL && is_held_up_by_weights(claim)) {
        claim = claim->next;
    }
    return claim;
}

/* Grants a claim that has no need of the front of the queue. One that adds nothing may pass those
 * that are only busy making room, so lanes do not stand idle while the driver unmaps. */
static bool grant_at_once(sn_pool *pool, sn_claim *claim) {
    const sn_claim *first = first_in_line(pool);
    bool passes = first != NULL && !claim->is_holder;
    if (passes && first->waited && !first->is_making_room) {
        return false;
    }
    sn_lane *lane;
    if (!find_place(pool, claim, &lane) || !has_room(pool, claim, lane) ||
        (passes && bytes_to_add(claim, lane) > 0)) {
        return false;
    }
    grant(pool, claim, lane);
    return true;
}

/* The least that the pool could hold with the claim granted. */
static size_t bare_need(const sn_pool *pool, const sn_claim *claim) {
    size_t scratch = SN_MAX(claim->scratch, claim->lane != NULL ? claim->lane->counted : 0);
    const sn_residency *weights = claim->is_holder ? claim->using : claim->weights;
    return pool->buffers.in_use + pool->held_weights + scratch + claim->loose + claim->holding +
           (weights != NULL ? sn_residency_unheld_bytes(weights) : 0);
}

static snug_status refuse(const sn_pool *pool, const sn_claim *claim) {
    bool for_buffer = claim->loose_account == SN_ACCOUNT_BUFFERS;
    sn_size_string limit = sn_size_text(pool->limit);
    if (claim->ceiling < pool->limit) {
        sn_set_message("the device has less than that free");
    } else if (pool->limit == pool->budget) {
        sn_set_message("the budget is %s", limit.chars);
    } else {
        sn_set_message("the device has %s", limit.chars);
    }
    if (pool->held_weights > 0) {
        sn_set_message(
            "%s, of which contexts that were captured into CUDA graphs hold %zu in weights",
            snug_last_error(), pool->held_weights);
    }
    return sn_fail(SNUG_OUT_OF_MEMORY,
                   "out of memory: %s are needed (weights %zu, scratch %zu, buffers %zu), but %s",
                   sn_size_text(bare_need(pool, claim)).chars,
                   claim->weights != NULL ? claim->weights->size : 0,
                   claim->scratch + (for_buffer ? 0 : claim->loose),
                   pool->buffers.in_use + (for_buffer ? claim->loose : 0), snug_last_error());
}

/* Relocks if it frees something. Frees nothing if the claim would have to wait all the same. */
static snug_status make_room(sn_pool *pool, sn_claim *claim, const sn_lane *chosen, bool *freed) {
    *freed = sn_return_loans(pool);
    if (*freed) {
        return SNUG_OK;
    }
    size_t lacking = sn_committed(pool) + bytes_to_add(claim, chosen) - claim->ceiling;
    claim->is_making_room = true;
    snug_status status = sn_reclaim(pool, claim, chosen, lacking, freed);
    claim->is_making_room = false;
    return status;
}

bool sn_budget_relieve(sn_pool *pool, snug_status status) {
    if (status != SNUG_OUT_OF_MEMORY || pool->device->is_host) {
        return false;
    }
    sn_lock(pool);
    size_t before = sn_committed(pool);
    size_t wanted = PAGES_OF_RELIEF * pool->device->granularity;
    bool relieved = false;
    for (bool freed = true; freed && sn_committed(pool) + wanted > before;) {
        freed = sn_reclaim(pool, &(sn_claim){0}, NULL, 0, &freed) == SNUG_OK && freed;
        relieved |= freed;
    }
    sn_unlock(pool);
    return relieved;
}

/* One turn at the front of the queue. `stuck` tells that only others can help. */
static snug_status advance(sn_pool *pool, sn_claim *claim, bool *stuck) {
    sn_lane *lane;
    *stuck = !find_place(pool, claim, &lane);
    claim->lacks_room = !*stuck && !has_room(pool, claim, lane);
    if (*stuck) {
        return SNUG_OK;
    }
    if (!claim->lacks_room) {
        grant(pool, claim, lane);
        return SNUG_OK;
    }
    bool freed = false;
    SN_TRY(make_room(pool, claim, lane, &freed));
    *stuck = !freed;
    return SNUG_OK;
}

static bool device_has_work(const sn_pool *pool) {
    for (size_t i = 0; i < pool->lane_count; i++) {
        if (pool->lanes[i].finished < pool->lanes[i].submitted) {
            return true;
        }
    }
    return sn_buffers_draining(pool);
}

/* Relocks. Sleeps until the pool changes, or for `longest` microseconds, or until the ticket needs
 * attention. Fails if the request is to stop. */
static snug_status wait_once(sn_pool *pool, sn_ticket *ticket, int64_t longest, const char *when) {
    if (ticket != NULL) {
        SN_TRY(sn_ticket_check(ticket, when));
        int64_t limit = sn_ticket_sleep_limit(ticket);
        longest = SN_MIN(longest, limit);
    }
    int64_t start = sn_now_microseconds();
    if (longest == INT64_MAX) {
        sn_await_change(pool);
    } else {
        sn_condition_wait_for(&pool->changed, &pool->lock, longest);
    }
    if (ticket == NULL) {
        return SNUG_OK;
    }
    if (sn_ticket_sleep_limit(ticket) == 0) {
        sn_unlock(pool);
        sn_ticket_poll(ticket);
        sn_lock(pool);
    }
    ticket->waited += sn_now_microseconds() - start;
    return sn_ticket_check(ticket, when);
}

static snug_status take_turns(sn_pool *pool, sn_claim *claim) {
    while (!claim->granted) {
        if (bare_need(pool, claim) > claim->ceiling) {
            return claim->is_holder ? SNUG_OK : refuse(pool, claim);
        }
        const sn_claim *first = first_in_line(pool);
        bool is_first = first == claim;
        if (first != NULL && first->is_making_room && grant_at_once(pool, claim)) {
            return SNUG_OK;
        }
        /* Read first: work that is seen to end during the turn must not be slept through. */
        bool polls = is_first && device_has_work(pool);
        bool stuck = true;
        if (is_first) {
            SN_TRY(advance(pool, claim, &stuck));
        }
        if (!stuck) {
            continue;
        }
        if (claim->patience != SN_WAITS) {
            return SNUG_OK;
        }
        claim->waited = true;
        claim->waited_for_memory |=
            first == NULL || first->lacks_room || is_held_up_by_weights(claim);
        SN_TRY(wait_once(pool, claim->ticket, polls ? POLL_MICROSECONDS : INT64_MAX,
                         "while it waited for a lane or for memory"));
    }
    return SNUG_OK;
}

static snug_status queue_up(sn_pool *pool, sn_claim *claim) {
    if (!claim->is_holder) {
        sn_schedule_enqueue(pool, claim);
    } else if (pool->queue != NULL && pool->queue->is_holder) {
        return SNUG_OK;
    } else {
        claim->next = pool->queue;
        pool->queue = claim;
    }
    if (claim->weights != NULL) {
        claim->weights->last_use = pool->clock; /* so that they are not evicted while it waits */
    }
    snug_status status = take_turns(pool, claim);
    sn_claim **link = &pool->queue;
    while (*link != claim) {
        link = &(*link)->next;
    }
    *link = claim->next;
    sn_announce(pool);
    return status;
}

snug_status sn_budget_claim(sn_pool *pool, sn_claim *claim) {
    snug_status status = SNUG_OK;
    sn_lock(pool);
    if (claim->needs_lane && claim->ticket != NULL) {
        sn_schedule_note(pool, claim->rank);
    }
    while (claim->weights != NULL && sn_residency_bytes(claim->weights, SN_COMING) > 0 &&
           status == SNUG_OK) {
        status = wait_once(pool, claim->ticket, INT64_MAX, "while it waited for its weights");
    }
    if (status == SNUG_OK && !grant_at_once(pool, claim) && claim->patience != SN_TAKES_FREE) {
        status = queue_up(pool, claim);
    }
    sn_unlock(pool);
    return status;
}

bool sn_budget_retry(sn_claim *claim, snug_status status) {
    if (status != SNUG_OUT_OF_MEMORY || claim->added == 0) {
        return false;
    }
    claim->ceiling = claim->total - 1;
    claim->granted = false;
    claim->lane = claim->needs_lane ? NULL : claim->lane;
    return true;
}
