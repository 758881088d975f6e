/* Keeps the accounts of weights as their pieces come and go. */
#include <unistd.h>

#include "runtime/memory/accounts.h"

size_t sn_residency_bytes(const sn_residency *weights, sn_presence state) {
    size_t bytes = 0;
    for (size_t i = 0; i < weights->pieces.count; i++) {
        const sn_piece *piece = weights->pieces.items[i];
        bytes += piece->state == state ? piece->size : 0;
    }
    return bytes;
}

size_t sn_residency_unheld_bytes(const sn_residency *weights) {
    size_t bytes = 0;
    for (size_t i = 0; i < weights->pieces.count; i++) {
        const sn_piece *piece = weights->pieces.items[i];
        bytes += piece->holds == 0 ? piece->size : 0;
    }
    return bytes;
}

bool sn_residency_moving(const sn_residency *weights) {
    bool is_moving = weights->evictors > 0;
    for (size_t i = 0; i < weights->pieces.count; i++) {
        is_moving |= sn_piece_moving(weights->pieces.items[i]);
    }
    return is_moving;
}

bool sn_residency_is_resident(const sn_residency *weights) {
    return !weights->is_dismissed && sn_residency_bytes(weights, SN_PRESENT) == weights->size;
}

bool sn_residency_use(sn_pool *pool, sn_residency *weights) {
    bool restores = false;
    for (size_t i = 0; i < weights->pieces.count; i++) {
        sn_piece *piece = weights->pieces.items[i];
        if (piece->state == SN_ABSENT) {
            piece->state = SN_COMING;
            sn_charge(pool, SN_ACCOUNT_WEIGHTS, piece->size);
            restores = true;
        }
    }
    weights->users++;
    weights->is_dismissed = false;
    weights->last_use = ++pool->clock;
    return restores;
}

void sn_residency_hold(sn_pool *pool, sn_residency *weights, int change) {
    pool->held_weights += sn_residency_unheld_bytes(weights);
    weights->holds += change;
    for (size_t i = 0; i < weights->pieces.count; i++) {
        weights->pieces.items[i]->holds += change;
    }
    pool->held_weights -= sn_residency_unheld_bytes(weights);
}

static bool has_work(sn_pool *pool, const sn_residency *weights) {
    /* The users that a forked child inherits run only in its parent. */
    bool found = weights->users > 0 && pool->process == getpid();
    for (size_t i = 0; i < pool->lane_count && !found; i++) {
        found = !sn_lane_reached(pool, &pool->lanes[i], weights->serials[i]);
    }
    return found;
}

bool sn_piece_unused(sn_pool *pool, const sn_piece *piece) {
    bool is_unused = piece->holds == 0 && !piece->is_compared;
    for (size_t i = 0; i < piece->owners.count && is_unused; i++) {
        is_unused = !has_work(pool, piece->owners.items[i]);
    }
    return is_unused;
}

void sn_piece_settle(sn_pool *pool, sn_piece *piece) {
    piece->state = piece->pages != NULL ? SN_PRESENT : SN_ABSENT;
    sn_refund(pool, SN_ACCOUNT_WEIGHTS, piece->pages != NULL ? 0 : piece->size);
    sn_announce(pool);
}

/* Locked. Counts an eviction for each owner that had all of its weights until this piece left. */
static void count_eviction(const sn_piece *piece) {
    for (size_t i = 0; i < piece->owners.count; i++) {
        sn_residency *owner = piece->owners.items[i];
        bool was_whole = sn_residency_bytes(owner, SN_ABSENT) == piece->size;
        owner->evictions += was_whole && !owner->is_dismissed;
    }
}

snug_status sn_piece_evict(sn_pool *pool, sn_piece *piece) {
    piece->state = SN_GOING;
    sn_announce(pool);
    sn_unlock(pool);
    snug_status status = sn_piece_spill(pool, piece);
    if (status == SNUG_OK) {
        sn_piece_leave(pool, piece);
    }
    sn_lock(pool);
    sn_piece_settle(pool, piece);
    if (status == SNUG_OK) {
        count_eviction(piece);
    }
    return status;
}

void sn_residency_await_users(sn_pool *pool, sn_residency *weights) {
    while (weights->users > 0 && pool->process == getpid()) {
        sn_await_change(pool);
    }
    for (size_t i = 0; i < pool->lane_count; i++) {
        sn_lane_await(pool, &pool->lanes[i], weights->serials[i]);
    }
}

/* Locked. True if an owner is dismissed, and no other is resident. */
static bool is_unwanted(const sn_piece *piece) {
    bool has_dismissed_owner = false;
    for (size_t i = 0; i < piece->owners.count; i++) {
        if (sn_residency_is_resident(piece->owners.items[i])) {
            return false;
        }
        has_dismissed_owner |= piece->owners.items[i]->is_dismissed;
    }
    return has_dismissed_owner;
}

snug_status sn_residency_evict_dismissed(sn_pool *pool) {
    for (size_t i = 0; i < pool->pieces.count;) {
        sn_piece *piece = pool->pieces.items[i++];
        if (piece->state == SN_PRESENT && is_unwanted(piece) && sn_piece_unused(pool, piece)) {
            SN_TRY(sn_piece_evict(pool, piece));
            i = 0; /* the list may have changed meanwhile */
        }
    }
    return SNUG_OK;
}

/* Locked. */
static bool is_in_other_hands(const sn_residency *weights) {
    bool found = false;
    for (size_t i = 0; i < weights->pieces.count; i++) {
        found |= sn_piece_moving(weights->pieces.items[i]) || weights->pieces.items[i]->is_compared;
    }
    return found;
}

/* Relocks. */
static snug_status dismiss(sn_pool *pool, sn_residency *weights) {
    sn_residency_await_users(pool, weights);
    while (is_in_other_hands(weights)) {
        sn_await_change(pool);
    }
    if (weights->holds > 0) {
        return sn_fail(SNUG_INVALID_ARGUMENT,
                       "the weights cannot be evicted while a context that was captured into a "
                       "CUDA graph lives: release it first");
    }
    bool was_resident = sn_residency_is_resident(weights);
    weights->is_dismissed = true;
    snug_status status = sn_residency_evict_dismissed(pool);
    weights->is_dismissed = status == SNUG_OK;
    weights->evictions += was_resident && !sn_residency_is_resident(weights);
    return status;
}

snug_status sn_residency_evict(sn_pool *pool, sn_residency *weights) {
    if (weights->size == 0) {
        return SNUG_OK;
    }
    weights->evictors++;
    sn_announce(pool);
    snug_status status = dismiss(pool, weights);
    weights->evictors--;
    sn_announce(pool);
    return status;
}

snug_status sn_residency_restore(sn_pool *pool, sn_residency *weights) {
    snug_status status = SNUG_OK;
    sn_lock(pool);
    for (size_t i = 0; i < weights->pieces.count; i++) {
        sn_piece *piece = weights->pieces.items[i];
        if (piece->state != SN_COMING) {
            continue;
        }
        if (status == SNUG_OK) {
            sn_unlock(pool);
            status = sn_piece_enter(pool, piece);
            sn_lock(pool);
        }
        pool->copied_weights += status == SNUG_OK ? piece->filled : 0;
        sn_piece_settle(pool, piece);
    }
    sn_unlock(pool);
    return status;
}

snug_status sn_residency_send(sn_pool *pool, sn_residency *weights, bool *in_flight) {
    *in_flight = false;
    for (size_t i = 0; i < weights->pieces.count; i++) {
        bool is_on_its_way = false;
        SN_TRY(sn_piece_send(pool, weights->pieces.items[i], &is_on_its_way));
        *in_flight |= is_on_its_way;
    }
    return SNUG_OK;
}

snug_status sn_residency_order(sn_device *device, const sn_residency *weights, snug_stream stream,
                               size_t end, size_t *arrived) {
    for (size_t i = 0; i < weights->pieces.count && *arrived < end; i++) {
        const sn_piece *piece = weights->pieces.items[i];
        size_t start = (uintptr_t)piece->address - (uintptr_t)weights->base;
        if (start >= end || start + piece->filled <= *arrived || !piece->in_flight) {
            continue;
        }
        size_t part = (SN_MIN(end - start, piece->filled) - 1) / piece->part_size;
        SN_TRY(device->backend->order_after(device, stream, piece->parts[part]));
        *arrived = start + SN_MIN((part + 1) * piece->part_size, piece->filled);
    }
    return SNUG_OK;
}

snug_status sn_residency_await(sn_pool *pool, sn_residency *weights, snug_stream stream) {
    size_t arrived = 0;
    bool in_flight = false;
    SN_TRY(sn_residency_send(pool, weights, &in_flight));
    return in_flight ? sn_residency_order(pool->device, weights, stream, SIZE_MAX, &arrived)
                     : SNUG_OK;
}
