/* Where an engine's weights are: at one fixed device address, and in a copy they return from.
 *
 * On a GPU the copy is pinned memory, and they return in parts, so that a request can start on
 * the first. The rest leave only when the request has staged its inputs, which would otherwise
 * cross the bus behind them all. On the host it is an unlinked file, written when they first leave.
 */
#pragma once

#include <pthread.h>

#include "runtime/range.h"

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
    int file; /* or -1 */
    size_t part_size;
    size_t part_count;
    sn_event *parts[SN_MAX_WEIGHT_PARTS];
    atomic_bool in_flight; /* present, but its copy may not have finished */
    pthread_mutex_t sending;
    size_t parts_sent;

    /* Guarded by the runtime's lock. */
    sn_presence state;
    int users;
    uint64_t *serials; /* by lane: the latest queued work that reads them */
    uint64_t last_use;
    uint64_t evictions;
} sn_residency;

/* Copies `image`, and puts it on the device if that takes nothing from anyone. */
SNUG_MUST_CHECK snug_status sn_residency_create(snug_runtime *runtime, const void *image,
                                                size_t size, sn_residency **weights);

/* Waits for the work that reads them. */
void sn_residency_release(snug_runtime *runtime, sn_residency *weights);

/* Locked. */
static inline bool sn_residency_moving(const sn_residency *weights) {
    return weights->state == SN_COMING || weights->state == SN_GOING;
}

/* Locked. True if they take device memory, and no request uses them. */
bool sn_residency_idle(snug_runtime *runtime, sn_residency *weights);

/* Relocks. Holds new requests back, and waits for those that use the weights. */
SNUG_MUST_CHECK snug_status sn_residency_evict(snug_runtime *runtime, sn_residency *weights);

/* For the claim that `restores`. On the host, `image` stands in for a file not yet written. */
SNUG_MUST_CHECK snug_status sn_residency_restore(snug_runtime *runtime, sn_residency *weights,
                                                 const void *image);

/* For a user, before it launches: sends the parts that have not left. `in_flight` tells that its
 * stream must be ordered after them. */
SNUG_MUST_CHECK snug_status sn_residency_send(snug_runtime *runtime, sn_residency *weights,
                                              bool *in_flight);

/* Orders `stream` after the first `size` bytes. `arrived` tells how many it was ordered after. */
SNUG_MUST_CHECK snug_status sn_residency_order(sn_device *device, const sn_residency *weights,
                                               snug_stream stream, size_t size, size_t *arrived);
