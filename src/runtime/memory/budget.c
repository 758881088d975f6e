/* Grants claims, and makes room for them: idle scratch, then weights, then graphs, or waiting. */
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

static bool must_restore(const sn_claim *claim) {
    return claim->weights != NULL && claim->weights->state == SN_ABSENT;
}

static size_t bytes_to_add(const sn_claim *claim, const sn_lane *lane) {
    return growth(claim, lane) + claim->loose + (must_restore(claim) ? claim->weights->size : 0);
}

static void grant_lane(sn_pool *pool, sn_claim *claim, sn_lane *lane) {
    size_t more = growth(claim, lane);
    if (more > 0 && lane->range.extents.count >= MANY_HANDLES && !pool->conserves_addresses) {
        size_t generous = SN_MAX(more, sn_whole_pages(pool, lane->counted / 8));
        more = sn_committed(pool) + generous <= claim->ceiling ? generous : more;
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
    claim->restores = must_restore(claim);
    if (claim->restores) {
        claim->weights->state = SN_COMING;
        sn_charge(pool, SN_ACCOUNT_WEIGHTS, claim->weights->size);
    }
    if (claim->weights != NULL) {
        claim->weights->users++;
        claim->weights->last_use = ++pool->clock;
    }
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

/* The first claim in the queue that is not held up by its own weights' coming or going. */
static const sn_claim *first_in_line(const sn_pool *pool) {
    const sn_claim *claim = pool->queue;
    while (claim != NULL && claim->weights != NULL && sn_residency_moving(claim->weights)) {
        claim = claim->next;
    }
    return claim;
}

/* A claim that adds nothing may pass those that are only busy making room. */
static bool grant_at_once(sn_pool *pool, sn_claim *claim) {
    sn_lane *lane;
    if (!find_place(pool, claim, &lane) || !has_room(pool, claim, lane)) {
        return false;
    }
    const sn_claim *first = first_in_line(pool);
    if (first != NULL && !claim->is_holder && (first->waited || bytes_to_add(claim, lane) > 0)) {
        return false;
    }
    grant(pool, claim, lane);
    return true;
}

/* The least that the pool could hold with the claim granted. */
static size_t bare_need(const sn_pool *pool, const sn_claim *claim) {
    size_t scratch = SN_MAX(claim->scratch, claim->lane != NULL ? claim->lane->counted : 0);
    bool adds_weights = claim->weights != NULL && claim->weights->holds == 0;
    return pool->buffers.in_use + pool->held_weights + scratch + claim->loose + claim->holding +
           (adds_weights ? claim->weights->size : 0);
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

/* The bytes of a lane that the claim, which would run on `chosen`, has no use for. */
static size_t spare_bytes(sn_pool *pool, const sn_claim *claim, const sn_lane *chosen,
                          sn_lane *lane) {
    size_t kept = chosen != NULL && lane == chosen ? claim->scratch : 0;
    return lane->counted > kept && sn_lane_idle(pool, lane) ? lane->counted - kept : 0;
}

/* What could be freed without waiting. */
typedef struct slack {
    size_t bytes;
    sn_lane *lane;         /* with the most to spare */
    sn_residency *weights; /* the least recently used */
} slack;

static slack find_slack(sn_pool *pool, const sn_claim *claim, const sn_lane *chosen) {
    slack found = {.bytes = sn_buffers_idle_bytes(pool) + sn_graphs_idle_bytes(pool)};
    size_t most = 0;
    for (size_t i = 0; i < pool->lane_count; i++) {
        size_t spare = spare_bytes(pool, claim, chosen, &pool->lanes[i]);
        found.bytes += spare;
        if (spare > most) {
            most = spare;
            found.lane = &pool->lanes[i];
        }
    }
    for (size_t i = 0; i < pool->residencies.count && claim->patience == SN_WAITS; i++) {
        sn_residency *weights = pool->residencies.items[i];
        if (weights != claim->weights && sn_residency_idle(pool, weights)) {
            found.bytes += weights->size;
            if (found.weights == NULL || weights->last_use < found.weights->last_use) {
                found.weights = weights;
            }
        }
    }
    return found;
}

/* Relocks if it frees something: the cheapest to do without. A lane keeps `kept` bytes. */
static snug_status free_slack(sn_pool *pool, const slack *found, size_t kept, bool *freed) {
    *freed = true;
    if (found->lane != NULL) {
        sn_lane_shrink(pool, found->lane, kept);
        return SNUG_OK;
    }
    if (sn_buffers_release_one(pool, 0)) {
        return SNUG_OK;
    }
    if (found->weights != NULL) {
        return sn_residency_evict(pool, found->weights);
    }
    *freed = sn_graphs_release_one(pool);
    return SNUG_OK;
}

/* Relocks if it frees something. Frees nothing if the claim would have to wait all the same. */
static snug_status reclaim(sn_pool *pool, const sn_claim *claim, const sn_lane *chosen,
                           bool *freed) {
    *freed = sn_return_loans(pool);
    if (*freed) {
        return SNUG_OK;
    }
    slack found = find_slack(pool, claim, chosen);
    if (sn_committed(pool) + bytes_to_add(claim, chosen) > claim->ceiling + found.bytes) {
        return SNUG_OK;
    }
    return free_slack(pool, &found, found.lane == chosen ? claim->scratch : 0, freed);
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
        slack found = find_slack(pool, &(sn_claim){0}, NULL);
        freed = free_slack(pool, &found, 0, &freed) == SNUG_OK && freed;
        relieved |= freed;
    }
    sn_unlock(pool);
    return relieved;
}

/* One turn at the front of the queue. `stuck` tells that only others can help. */
static snug_status advance(sn_pool *pool, sn_claim *claim, bool *stuck) {
    sn_lane *lane;
    *stuck = !find_place(pool, claim, &lane);
    if (*stuck) {
        return SNUG_OK;
    }
    if (has_room(pool, claim, lane)) {
        grant(pool, claim, lane);
        return SNUG_OK;
    }
    bool freed = false;
    SN_TRY(reclaim(pool, claim, lane, &freed));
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
        bool is_first = first_in_line(pool) == claim;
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
    while (claim->weights != NULL && claim->weights->state == SN_COMING && status == SNUG_OK) {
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
