/* Which of an engine's weights are on the device, and who is using them.
 *
 * The weights are a list of pieces (piece.h), some of which other engines may own too (sharing.h).
 * A request needs them all. Eviction takes one piece at a time, and only one that none of its
 * owners is using. */
#pragma once

#include "runtime/memory/piece.h"

typedef struct sn_residency {
    size_t image_size; /* of its own weights, wherever they lie */
    size_t size;       /* of its pieces */
    char *base;        /* the lowest address of a piece; the program's offsets count from it */

    /* By address. The list changes only under the pool's lock, and while there is no user. */
    SN_VECTOR(sn_piece *) pieces;

    /* Guarded by the pool's lock. */
    int users;
    int holds;         /* which keep it on the device */
    int evictors;      /* calls of sn_residency_evict, which hold new requests back */
    bool is_dismissed; /* evicted on demand and not used since, though shared pieces may stay */
    uint64_t *serials; /* by lane: the latest queued work that reads it */
    uint64_t last_use;
    uint64_t evictions;
} sn_residency;

/* Locked. The bytes of its pieces that are in this state. */
size_t sn_residency_bytes(const sn_residency *weights, sn_presence state);

/* Locked. The bytes of its pieces that no engine holds on the device. */
size_t sn_residency_unheld_bytes(const sn_residency *weights);

/* Locked. True if a request must wait before it can use the weights or bring them in. */
bool sn_residency_moving(const sn_residency *weights);

/* Locked. True if all pieces are on the device, and the engine has not been evicted. */
bool sn_residency_is_resident(const sn_residency *weights);

/* Locked. Adds a user, and counts the absent pieces. True if it must now restore some. */
bool sn_residency_use(sn_pool *pool, sn_residency *weights);

/* Locked. Keeps the pieces on the device with a `change` of 1, and lets them go with -1. */
void sn_residency_hold(sn_pool *pool, sn_residency *weights, int change);

/* Locked. True if no request or captured graph of any owner is using the piece. */
bool sn_piece_unused(sn_pool *pool, const sn_piece *piece);

/* Locked. Ends a piece's move, whose bytes were counted meanwhile. */
void sn_piece_settle(sn_pool *pool, sn_piece *piece);

/* Relocks. Takes a present, unused piece off the device. */
SNUG_MUST_CHECK snug_status sn_piece_evict(sn_pool *pool, sn_piece *piece);

/* Relocks. Waits until the engine's requests have ended. */
void sn_residency_await_users(sn_pool *pool, sn_residency *weights);

/* Relocks. Holds new requests back, waits for those that use the weights, and evicts the pieces
 * that no resident engine shares. */
SNUG_MUST_CHECK snug_status sn_residency_evict(sn_pool *pool, sn_residency *weights);

/* Relocks. Evicts the pieces that only dismissed engines own. */
SNUG_MUST_CHECK snug_status sn_residency_evict_dismissed(sn_pool *pool);

/* For the user that must restore. */
SNUG_MUST_CHECK snug_status sn_residency_restore(sn_pool *pool, sn_residency *weights);

/* For a user, before it launches: sends the parts that have not left. `in_flight` tells that its
 * stream must be ordered after them. */
SNUG_MUST_CHECK snug_status sn_residency_send(sn_pool *pool, sn_residency *weights,
                                              bool *in_flight);

/* Orders `stream` after the weights below offset `end`. `arrived` is the offset below which it has
 * been ordered after them. */
SNUG_MUST_CHECK snug_status sn_residency_order(sn_device *device, const sn_residency *weights,
                                               snug_stream stream, size_t end, size_t *arrived);

/* For a user: sends what has not left, and orders `stream` after all of the weights. */
SNUG_MUST_CHECK snug_status sn_residency_await(sn_pool *pool, sn_residency *weights,
                                               snug_stream stream);
