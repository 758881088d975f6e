/* A runtime: one device and everything that its engines share.
 *
 * One lock guards the accounts, the queue, and who owns each lane, weight image and buffer. A
 * thread first takes ownership under the lock and then calls the driver without it, so bytes are
 * counted before they exist and until they are gone. Functions marked "Locked" are called with
 * the lock held; those marked "Relocks" also let go of it for a while. */
#pragma once

#include <pthread.h>

#include "runtime/arguments.h"
#include "runtime/background.h"
#include "runtime/buffers.h"
#include "runtime/housekeeping.h"
#include "runtime/lane.h"
#include "runtime/modules.h"
#include "runtime/pinned.h"
#include "runtime/replay.h"
#include "runtime/residency.h"
#include "runtime/workers.h"
#include "store/cache.h"

typedef enum sn_account {
    SN_ACCOUNT_WEIGHTS,
    SN_ACCOUNT_SCRATCH,
    SN_ACCOUNT_BUFFERS,
    SN_ACCOUNT_COUNT,
} sn_account;

/* Scratch from the caller's allocator that enqueued work may still be using. */
typedef struct sn_loan {
    void *memory;
    size_t size;
    sn_lane *lane;
    uint64_t serial;
} sn_loan;

struct snug_runtime {
    atomic_int references;
    sn_opened_device opened;
    sn_device *device;
    uint64_t budget; /* as given: 0 for none */
    size_t limit;    /* the budget, or all that the device has */
    snug_allocator allocator;
    sn_cache cache;
    snug_stream weight_stream;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    size_t held[SN_ACCOUNT_COUNT];
    size_t peak;
    struct sn_claim *queue;
    uint64_t clock; /* counts claims, to order uses */
    sn_lane *lanes;
    size_t lane_count;
    SN_VECTOR(sn_residency *) residencies;
    SN_VECTOR(sn_loan) loans;
    sn_buffers buffers;
    sn_replay_cache replays;

    sn_pinned_pool pinned;
    sn_housekeeper housekeeper;
    sn_workers workers;
    sn_background background;
};

snug_runtime *sn_runtime_retain(snug_runtime *runtime);

static inline void sn_lock(snug_runtime *runtime) {
    pthread_mutex_lock(&runtime->lock);
}

static inline void sn_unlock(snug_runtime *runtime) {
    pthread_mutex_unlock(&runtime->lock);
}

/* Locked. Wakes all who wait for memory, a lane or a weight image. */
static inline void sn_announce(snug_runtime *runtime) {
    pthread_cond_broadcast(&runtime->changed);
}

/* Relocks. */
static inline void sn_await_change(snug_runtime *runtime) {
    pthread_cond_wait(&runtime->changed, &runtime->lock);
}

/* Locked. */
static inline size_t sn_held(const snug_runtime *runtime) {
    return runtime->held[SN_ACCOUNT_WEIGHTS] + runtime->held[SN_ACCOUNT_SCRATCH] +
           runtime->held[SN_ACCOUNT_BUFFERS];
}

/* Locked. What the budget caps: the pages held, and the driver's memory for replays. */
static inline size_t sn_committed(const snug_runtime *runtime) {
    return sn_held(runtime) + runtime->replays.bytes;
}

/* Locked. Called once counted bytes exist, so that a refused allocation leaves no mark. */
static inline void sn_note_peak(snug_runtime *runtime) {
    runtime->peak = SN_MAX(runtime->peak, sn_held(runtime));
}

static inline size_t sn_whole_pages(const snug_runtime *runtime, size_t size) {
    return sn_round_up(size, runtime->device->granularity);
}
