/* A piece of weights: whole pages at a fixed device address that come and go as one handle, and the
 * copy from which they return. Several engines may own one piece.
 *
 * On a GPU the copy is pinned memory, and it returns in parts, so that a request can start on the
 * first. The rest leave only when the request has staged its inputs, which would otherwise cross
 * the bus behind them all. On the host it is an unlinked file, written when the piece first leaves,
 * and kept by a mapping so that it takes no descriptor.
 *
 * Nothing here takes the pool's lock. The caller has made the piece its own, or is one of its
 * users (residency.h). */
#pragma once

#include <pthread.h>

#include "runtime/memory/range.h"

typedef struct sn_pool sn_pool;

#define SN_MAX_WEIGHT_PARTS 8

typedef enum sn_presence {
    SN_ABSENT,
    SN_COMING,
    SN_PRESENT,
    SN_GOING,
} sn_presence;

typedef struct sn_piece {
    char *address;
    size_t size;        /* in whole pages */
    size_t filled;      /* the bytes that hold weights */
    sn_pages *pages;    /* NULL unless it is mapped */
    char *copy;         /* pinned memory; on the host the mapped file, or NULL */
    const char *source; /* on the host, while loading: stands in for a file not yet written */
    size_t part_size;
    size_t part_count;
    sn_event *parts[SN_MAX_WEIGHT_PARTS];
    atomic_bool in_flight; /* mapped, but its copy may not have finished */
    pthread_mutex_t sending;
    size_t parts_sent; /* guarded by `sending` */

    /* Guarded by the pool's lock. */
    sn_presence state;
    int holds;        /* its owners that cannot be evicted */
    bool is_compared; /* a load is reading it, so it must not move */
    SN_VECTOR(struct sn_residency *) owners;
} sn_piece;

static inline bool sn_piece_moving(const sn_piece *piece) {
    return piece->state == SN_COMING || piece->state == SN_GOING;
}

/* An absent piece with `filled` bytes. On the host it keeps `bytes` as its `source`. */
SNUG_MUST_CHECK snug_status sn_piece_create(sn_pool *pool, char *address, const char *bytes,
                                            size_t filled, sn_piece **piece);

/* Accepts NULL. No work may be using it. */
void sn_piece_destroy(sn_pool *pool, sn_piece *piece);

/* On the host: writes the file from which the piece returns, unless there is one. */
SNUG_MUST_CHECK snug_status sn_piece_spill(const sn_pool *pool, sn_piece *piece);

/* Maps the piece and fills it, or on a GPU starts the first part. A failure leaves it unmapped. */
SNUG_MUST_CHECK snug_status sn_piece_enter(sn_pool *pool, sn_piece *piece);

/* Unmaps the piece, if it is mapped. No work may be using it. */
void sn_piece_leave(sn_pool *pool, sn_piece *piece);

/* Sends the parts that have not left. `in_flight` tells that they have not all arrived. */
SNUG_MUST_CHECK snug_status sn_piece_send(sn_pool *pool, sn_piece *piece, bool *in_flight);

/* Makes two pieces with the first `size` bytes of `whole` and with the rest. Unless this fails,
 * `whole` is left unmapped, and can only be destroyed. The halves are mapped if it was, provided
 * that the device has the pages. No work may be using it. */
SNUG_MUST_CHECK snug_status sn_piece_divide(sn_pool *pool, sn_piece *whole, size_t size,
                                            sn_piece *halves[2]);
