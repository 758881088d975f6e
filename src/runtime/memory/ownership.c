/* Gives pieces of weights to engines, divides them, and destroys them with their last owner. */
#include "runtime/memory/ownership.h"

#include "runtime/memory/accounts.h"

/* An eviction may overshoot by a piece, which must then cross the bus again. At this size, that
 * takes about four times as long as the driver does to unmap and map it. */
#define LARGEST_PIECE ((size_t)32 << 20)

/* How long a load holds an engine's requests back, so as to divide one of its pieces. */
#define PATIENCE_MICROSECONDS 250000
#define POLL_MICROSECONDS 200

static size_t index_of(sn_piece *const *pieces, size_t count, const sn_piece *piece) {
    size_t index = 0;
    while (index < count && pieces[index] != piece) {
        index++;
    }
    return index;
}

sn_piece *sn_find_piece(const sn_pool *pool, const char *address) {
    for (size_t i = 0; i < pool->pieces.count; i++) {
        sn_piece *piece = pool->pieces.items[i];
        if ((uintptr_t)address - (uintptr_t)piece->address < piece->size) {
            return piece;
        }
    }
    return NULL;
}

/* Locked. Both lists have room. */
static void link_owner(sn_residency *weights, sn_piece *piece) {
    sn_piece **pieces = weights->pieces.items;
    size_t at = weights->pieces.count++;
    for (; at > 0 && (uintptr_t)pieces[at - 1]->address > (uintptr_t)piece->address; at--) {
        pieces[at] = pieces[at - 1];
    }
    pieces[at] = piece;
    piece->owners.items[piece->owners.count++] = weights;
}

/* Locked. For weights that are being loaded. */
static snug_status add_owner(sn_residency *weights, sn_piece *piece) {
    size_t count = weights->pieces.count;
    if (index_of(weights->pieces.items, count, piece) < count) {
        return SNUG_OK;
    }
    SN_TRY(sn_vector_reserve(&weights->pieces, count + 1));
    SN_TRY(sn_vector_reserve(&piece->owners, piece->owners.count + 1));
    link_owner(weights, piece);
    weights->size += piece->size;
    weights->base = weights->pieces.items[0]->address;
    return SNUG_OK;
}

/* Locked. */
static snug_status add_piece(sn_pool *pool, sn_residency *weights, sn_piece *piece) {
    SN_TRY(sn_vector_reserve(&pool->pieces, pool->pieces.count + 1));
    SN_TRY(add_owner(weights, piece));
    pool->pieces.items[pool->pieces.count++] = piece;
    return SNUG_OK;
}

snug_status sn_own_new_pieces(sn_pool *pool, sn_residency *weights, char *address,
                              const char *bytes, size_t size) {
    size_t count = (size - 1) / LARGEST_PIECE + 1;
    size_t even_share = sn_whole_pages(pool, (size - 1) / count + 1);
    for (size_t done = 0; done < size; done += even_share) {
        sn_piece *piece = NULL;
        SN_TRY(sn_piece_create(pool, address + done, bytes + done, SN_MIN(even_share, size - done),
                               &piece));
        sn_lock(pool);
        snug_status status = add_piece(pool, weights, piece);
        sn_unlock(pool);
        if (status != SNUG_OK) {
            sn_piece_destroy(pool, piece);
            return status;
        }
    }
    return SNUG_OK;
}

/* Relocks. Holds back the requests of the piece's owners, until sn_piece_settle. Returns the bytes
 * that the account has for it. */
static size_t seize(sn_pool *pool, sn_piece *piece) {
    while (sn_piece_moving(piece)) {
        sn_await_change(pool);
    }
    size_t counted = piece->state == SN_PRESENT ? piece->size : 0;
    piece->state = SN_GOING;
    sn_announce(pool);
    return counted;
}

/* Locked. Ends a seizure, after which the piece has `counted` bytes in the account. */
static void release_seized(sn_pool *pool, sn_piece *piece, size_t counted) {
    sn_charge(pool, SN_ACCOUNT_WEIGHTS, piece->size - counted);
    sn_piece_settle(pool, piece);
}

/* Relocks. The wait is bounded, as the requests may themselves be waiting for this thread. */
static bool becomes_unused(sn_pool *pool, const sn_piece *piece) {
    int64_t deadline = sn_now_microseconds() + PATIENCE_MICROSECONDS;
    while (!sn_piece_unused(pool, piece)) {
        if (piece->holds > 0 || sn_now_microseconds() >= deadline) {
            return false;
        }
        sn_condition_wait_for(&pool->changed, &pool->lock, POLL_MICROSECONDS);
    }
    return true;
}

/* Locked. */
static snug_status make_room_for_halves(sn_pool *pool, const sn_piece *whole) {
    for (size_t i = 0; i < whole->owners.count; i++) {
        sn_residency *owner = whole->owners.items[i];
        SN_TRY(sn_vector_reserve(&owner->pieces, owner->pieces.count + 1));
    }
    return sn_vector_reserve(&pool->pieces, pool->pieces.count + 1);
}

/* Locked. */
static void replace(sn_pool *pool, const sn_piece *whole, sn_piece *halves[2]) {
    for (size_t i = 0; i < whole->owners.count; i++) {
        sn_residency *owner = whole->owners.items[i];
        owner->pieces.items[index_of(owner->pieces.items, owner->pieces.count, whole)] = halves[0];
        halves[0]->owners.items[halves[0]->owners.count++] = owner;
        link_owner(owner, halves[1]);
    }
    pool->pieces.items[index_of(pool->pieces.items, pool->pieces.count, whole)] = halves[0];
    pool->pieces.items[pool->pieces.count++] = halves[1];
}

/* Has a piece begin at this address, if one that spans it can be had. */
static snug_status cut(sn_pool *pool, const char *address) {
    sn_piece *whole = sn_find_piece(pool, address);
    if (whole == NULL || whole->address == address) {
        return SNUG_OK;
    }
    sn_piece *halves[2];
    sn_lock(pool);
    size_t counted = seize(pool, whole);
    bool divides = becomes_unused(pool, whole);
    snug_status status = divides ? make_room_for_halves(pool, whole) : SNUG_OK;
    if (divides && status == SNUG_OK) {
        sn_unlock(pool);
        status = sn_piece_divide(pool, whole, (size_t)(address - whole->address), halves);
        sn_lock(pool);
    }
    if (!divides || status != SNUG_OK) {
        release_seized(pool, whole, counted);
        sn_unlock(pool);
        return status;
    }
    replace(pool, whole, halves);
    for (size_t i = 0; i < 2; i++) {
        release_seized(pool, halves[i], counted > 0 ? halves[i]->size : 0);
    }
    sn_unlock(pool);
    sn_piece_destroy(pool, whole);
    return SNUG_OK;
}

snug_status sn_own_shared_pieces(sn_pool *pool, sn_residency *weights, const char *address,
                                 size_t size) {
    SN_TRY(cut(pool, address));
    SN_TRY(cut(pool, address + size));
    snug_status status = SNUG_OK;
    sn_lock(pool);
    for (const char *at = address; at < address + size && status == SNUG_OK;) {
        sn_piece *piece = sn_find_piece(pool, at);
        status = add_owner(weights, piece);
        at = piece->address + piece->size;
    }
    sn_unlock(pool);
    return status;
}

/* Locked. */
static void remove_owner(sn_piece *piece, const sn_residency *weights) {
    for (size_t i = 0; i < piece->owners.count; i++) {
        if (piece->owners.items[i] == weights) {
            piece->owners.items[i] = piece->owners.items[--piece->owners.count];
        }
    }
}

/* Relocks. */
static void destroy(sn_pool *pool, sn_piece *piece) {
    size_t counted = seize(pool, piece);
    size_t index = index_of(pool->pieces.items, pool->pieces.count, piece);
    sn_unlock(pool);
    sn_piece_leave(pool, piece);
    sn_lock(pool);
    release_seized(pool, piece, counted);
    pool->pieces.items[index] = pool->pieces.items[--pool->pieces.count];
    sn_unlock(pool);
    sn_piece_destroy(pool, piece);
    sn_lock(pool);
}

void sn_disown_pieces(sn_pool *pool, sn_residency *weights) {
    sn_lock(pool);
    for (size_t i = 0; i < weights->pieces.count; i++) {
        remove_owner(weights->pieces.items[i], weights);
    }
    for (size_t i = 0; i < weights->pieces.count; i++) {
        if (weights->pieces.items[i]->owners.count == 0) {
            destroy(pool, weights->pieces.items[i]);
        }
    }
    sn_unlock(pool);
    sn_vector_release(&weights->pieces);
}
