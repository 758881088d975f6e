/* Frees idle memory for a claim, the cheapest to do without first. */
#include "runtime/memory/accounts.h"
#include "runtime/memory/claim.h"

/* Scratch is in steady use once lanes have regrown this often, each time within so many claims. */
#define STEADY_REGROWTHS 4
#define RECENT_CLAIMS 1024

void sn_reclaim_note_growth(sn_pool *pool, sn_lane *lane) {
    sn_pressure *pressure = &pool->pressure;
    if (lane->gave_way) {
        bool is_soon = pool->clock - pressure->regrown_at <= RECENT_CLAIMS;
        pressure->regrowths = is_soon ? pressure->regrowths + 1 : 1;
        pressure->regrown_at = pool->clock;
        lane->gave_way = false;
    }
}

/* How much of each lane's scratch outranks weights. */
static size_t steady_bytes(const sn_pool *pool) {
    const sn_pressure *pressure = &pool->pressure;
    if (pressure->regrowths < STEADY_REGROWTHS || pressure->evicted_at == 0 ||
        pool->clock - SN_MIN(pressure->regrown_at, pressure->evicted_at) > RECENT_CLAIMS) {
        return 0;
    }
    size_t lanes = 0;
    for (size_t i = 0; i < pool->lane_count; i++) {
        lanes += pool->lanes[i].counted > 0;
    }
    size_t share = pool->limit / SN_STEADY_SHARE / SN_MAX(lanes, 1);
    return share - share % pool->device->granularity;
}

typedef struct spare_scratch {
    size_t bytes;  /* of all idle lanes */
    sn_lane *lane; /* with the most to spare, or NULL */
    size_t kept;   /* by that lane */
} spare_scratch;

/* What idle lanes hold beyond `least`, and beyond the claim's need on the one that it would get. */
static spare_scratch find_spare_scratch(sn_pool *pool, const sn_claim *claim, const sn_lane *chosen,
                                        size_t least) {
    spare_scratch found = {0};
    size_t most = 0;
    for (size_t i = 0; i < pool->lane_count; i++) {
        sn_lane *lane = &pool->lanes[i];
        size_t kept = SN_MAX(least, lane == chosen ? claim->scratch : 0);
        size_t spare = lane->counted > kept && sn_lane_idle(pool, lane) ? lane->counted - kept : 0;
        found.bytes += spare;
        if (spare > most) {
            most = spare;
            found.lane = lane;
            found.kept = kept;
        }
    }
    return found;
}

/* The claims since an owner was last used, plus one. 0 if this claim needs the piece. */
static uint64_t idle_time(const sn_pool *pool, const sn_claim *claim, const sn_piece *piece) {
    uint64_t last_use = 0;
    for (size_t i = 0; i < piece->owners.count; i++) {
        if (piece->owners.items[i] == claim->weights) {
            return 0;
        }
        last_use = SN_MAX(last_use, piece->owners.items[i]->last_use);
    }
    return pool->clock - last_use + 1;
}

/* The first piece to evict, or NULL. Adds the sizes of all that could go to `bytes`. */
static sn_piece *find_spare_weights(sn_pool *pool, const sn_claim *claim, size_t *bytes) {
    sn_piece *best = NULL;
    uint64_t longest = 0;
    for (size_t i = 0; i < pool->pieces.count; i++) {
        sn_piece *piece = pool->pieces.items[i];
        uint64_t idle = piece->state == SN_PRESENT ? idle_time(pool, claim, piece) : 0;
        if (idle == 0 || !sn_piece_unused(pool, piece)) {
            continue;
        }
        *bytes += piece->size;
        /* Of an engine's pieces the last goes first, since a request can start without it. */
        if (idle >= longest) {
            best = piece;
            longest = idle;
        }
    }
    return best;
}

/* Relocks if it returns true. */
static bool shrink(sn_pool *pool, spare_scratch spare) {
    if (spare.lane != NULL) {
        spare.lane->gave_way = true;
        sn_lane_shrink(pool, spare.lane, spare.kept);
    }
    return spare.lane != NULL;
}

snug_status sn_reclaim(sn_pool *pool, const sn_claim *claim, const sn_lane *chosen, size_t lacking,
                       bool *freed) {
    bool takes_weights = claim->patience == SN_WAITS;
    spare_scratch idle = find_spare_scratch(pool, claim, chosen, steady_bytes(pool));
    spare_scratch all = takes_weights ? find_spare_scratch(pool, claim, chosen, 0) : idle;
    size_t bytes = all.bytes + sn_buffers_idle_bytes(pool) + sn_graphs_idle_bytes(pool);
    sn_piece *piece = takes_weights ? find_spare_weights(pool, claim, &bytes) : NULL;
    *freed = bytes >= lacking;
    if (!*freed || shrink(pool, idle) || sn_buffers_release_one(pool, 0)) {
        return SNUG_OK;
    }
    if (piece != NULL) {
        pool->pressure.evicted_at = pool->clock;
        return sn_piece_evict(pool, piece);
    }
    *freed = shrink(pool, all) || sn_graphs_release_one(pool);
    return SNUG_OK;
}
