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

/* The best fit among the lanes on which the claim starts at once, else among the others. */
static sn_lane *choose_lane(sn_pool *pool, const sn_claim *claim) {
    sn_lane *ready = NULL;
    sn_lane *busy = NULL;
    for (size_t i = 0; i < pool->lane_count; i++) {
        sn_lane *lane = &pool->lanes[i];
        if (lane->owned || !fits_better(lane, ready, claim->scratch)) {
            continue;
        }
        if ((claim->enqueued && lane->last_stream == claim->stream) || sn_lane_idle(pool, lane)) {
            ready = lane;
        } else if (claim->patience == SN_WAITS && fits_better(lane, busy, claim->scratch)) {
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
    if (more > 0 && lane->range.extents.count >= MANY_HANDLES) {
        size_t generous = SN_MAX(more, sn_whole_pages(pool, lane->counted / 8));
        more = sn_committed(pool) + generous <= claim->ceiling ? generous : more;
    }
    claim->lane = lane;
    claim->lane_busy =
        more > 0 ? !sn_lane_reached(pool, lane, lane->submitted) : lane->finished < lane->submitted;
    lane->owned = true;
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

/* A claim that adds nothing may pass those that are only busy making room. */
static bool grant_at_once(sn_pool *pool, sn_claim *claim) {
    sn_lane *lane;
    if (!find_place(pool, claim, &lane) || !has_room(pool, claim, lane)) {
        return false;
    }
    if (pool->queue != NULL && !claim->is_holder &&
        (pool->queue->waited || bytes_to_add(claim, lane) > 0)) {
        return false;
    }
    grant(pool, claim, lane);
    return true;
}

/* The least that the pool could hold with the claim granted. */
static size_t bare_need(const sn_pool *pool, const sn_claim *claim) {
    size_t scratch = SN_MAX(claim->scratch, claim->lane != NULL ? claim->lane->counted : 0);
    return pool->buffers.in_use + scratch + claim->loose + claim->holding +
           (claim->weights != NULL ? claim->weights->size : 0);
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
    for (size_t i = 0; i < pool->residencies.count; i++) {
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

static snug_status take_turns(sn_pool *pool, sn_claim *claim) {
    while (!claim->granted) {
        if (bare_need(pool, claim) > claim->ceiling) {
            return claim->is_holder ? SNUG_OK : refuse(pool, claim);
        }
        /* Read first: work that is seen to end during the turn must not be slept through. */
        bool polls = pool->queue == claim && device_has_work(pool);
        bool stuck = true;
        if (pool->queue == claim) {
            SN_TRY(advance(pool, claim, &stuck));
        }
        if (!stuck) {
            continue;
        }
        if (claim->patience != SN_WAITS) {
            return SNUG_OK;
        }
        claim->waited = true;
        if (polls) {
            sn_condition_wait_for(&pool->changed, &pool->lock, POLL_MICROSECONDS);
        } else {
            sn_await_change(pool);
        }
    }
    return SNUG_OK;
}

static snug_status queue_up(sn_pool *pool, sn_claim *claim) {
    sn_claim **link = &pool->queue;
    if (claim->is_holder && *link != NULL && (*link)->is_holder) {
        return SNUG_OK;
    }
    while (*link != NULL && !claim->is_holder) {
        link = &(*link)->next;
    }
    claim->next = *link;
    *link = claim;
    snug_status status = take_turns(pool, claim);
    for (link = &pool->queue; *link != claim;) {
        link = &(*link)->next;
    }
    *link = claim->next;
    sn_announce(pool);
    return status;
}

snug_status sn_budget_claim(sn_pool *pool, sn_claim *claim) {
    snug_status status = SNUG_OK;
    sn_lock(pool);
    /* Outside the queue, so that requests for other engines need not wait too. */
    while (claim->weights != NULL && claim->weights->state == SN_COMING) {
        sn_await_change(pool);
    }
    if (!grant_at_once(pool, claim) && claim->patience != SN_TAKES_FREE) {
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
