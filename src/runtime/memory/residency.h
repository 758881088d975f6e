/* Where an engine's weights are: at one fixed device address, and in a copy they return from.
 *
 * On a GPU the copy is pinned memory, and they return in parts, so that a request can start on
 * the first. The rest leave only when the request has staged its inputs, which would otherwise
 * cross the bus behind them all. On the host it is an unlinked file, written when they first leave,
 * and kept by a mapping so that it takes no descriptor.
 */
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

typedef struct sn_residency {
    size_t image_size;
    size_t size; /* in whole pages */
    sn_range range;
    void *pinned;
    void *spilled; /* on the host: the mapped file, or NULL */
    size_t part_size;
    size_t part_count;
    sn_event *parts[SN_MAX_WEIGHT_PARTS];
    atomic_bool in_flight; /* present, but its copy may not have finished */
    pthread_mutex_t sending;
    size_t parts_sent; /* guarded by `sending` */

    /* Guarded by the pool's lock. */
    sn_presence state;
    int users;
    atomic_int holds;  /* which keep them on the device; may be read without the lock */
    uint64_t *serials; /* by lane: the latest queued work that reads them */
    uint64_t last_use;
    uint64_t evictions;
} sn_residency;

/* Locked. */
static inline bool sn_residency_moving(const sn_residency *weights) {
    return weights->state == SN_COMING || weights->state == SN_GOING;
}

/* Locked. True if they take device memory, and no request uses them. */
bool sn_residency_idle(sn_pool *pool, sn_residency *weights);

/* Relocks. Holds new requests back, and waits for those that use the weights. */
SNUG_MUST_CHECK snug_status sn_residency_evict(sn_pool *pool, sn_residency *weights);

/* Relocks. The same, but keeps no copy to return from. */
void sn_residency_discard(sn_pool *pool, sn_residency *weights);

/* On the host: writes `image` to the file from which the weights return. */
SNUG_MUST_CHECK snug_status sn_residency_spill(const sn_pool *pool, sn_residency *weights,
                                               const void *image);

/* On a GPU: starts the copies of the first `count` parts, unless they have started. */
SNUG_MUST_CHECK snug_status sn_residency_send_parts(sn_pool *pool, sn_residency *weights,
                                                    size_t count);

/* For the claim that `restores`. On the host, `image` stands in for a file not yet written. */
SNUG_MUST_CHECK snug_status sn_residency_restore(sn_pool *pool, sn_residency *weights,
                                                 const void *image);

/* For a user, before it launches: sends the parts that have not left. `in_flight` tells that its
 * stream must be ordered after them. */
SNUG_MUST_CHECK snug_status sn_residency_send(sn_pool *pool, sn_residency *weights,
                                              bool *in_flight);

/* Orders `stream` after the first `size` bytes. `arrived` tells how many it was ordered after. */
SNUG_MUST_CHECK snug_status sn_residency_order(sn_device *device, const sn_residency *weights,
                                               snug_stream stream, size_t size, size_t *arrived);

/* For a user: sends what has not left, and orders `stream` after all of the weights. */
SNUG_MUST_CHECK snug_status sn_residency_await(sn_pool *pool, sn_residency *weights,
                                               snug_stream stream);
