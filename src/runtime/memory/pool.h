/* The pool: all the device memory that a runtime holds, and the only owner of the lock and the
 * accounts behind its budget.
 *
 * The rest of the runtime takes memory through leases (lease.h), weights (weights.h) and buffers
 * (allocate.h), and never sees the lock. Within this folder, calls run one way:
 *
 *   pool > housekeeping > allocate > lease, weights > sharing, budget > ownership, reclaim
 *        > residency, buffers, loans, graph_memory, schedule > piece, lane > accounts
 *
 * and any of them may use range, pinned, view and transfer, which know nothing of the pool. */
#pragma once

#include <pthread.h>

#include "base/arguments.h"
#include "runtime/memory/buffers.h"
#include "runtime/memory/graph_memory.h"
#include "runtime/memory/housekeeping.h"
#include "runtime/memory/lane.h"
#include "runtime/memory/loans.h"
#include "runtime/memory/pinned.h"
#include "runtime/memory/reclaim.h"
#include "runtime/memory/residency.h"
#include "runtime/memory/schedule.h"

typedef enum sn_account {
    SN_ACCOUNT_WEIGHTS,
    SN_ACCOUNT_SCRATCH,
    SN_ACCOUNT_BUFFERS,
    SN_ACCOUNT_GRAPHS, /* an estimate of the driver's memory for CUDA graphs */
    SN_ACCOUNT_COUNT,
} sn_account;

struct sn_pool {
    /* Constant once the pool is open. */
    sn_device *device;
    uint64_t budget; /* as given: 0 for none */
    size_t limit;    /* the budget, or all that the device has */
    snug_allocator allocator;
    const char *cache_folder; /* or NULL; one of the places for evicted weights on the host */
    snug_stream weight_stream;
    pid_t process;            /* that opened it; a forked child lacks its other threads */
    bool conserves_addresses; /* a lane reserves only what it needs, as under `ulimit -v` */
    sn_lane *lanes;
    size_t lane_count;

    /* Guarded by `lock`. */
    pthread_mutex_t lock;
    pthread_cond_t changed;
    size_t held[SN_ACCOUNT_COUNT];
    size_t peak;
    size_t held_weights; /* bytes that cannot be evicted (sn_weights_hold) */
    struct sn_claim *queue;
    sn_recent_ranks schedule;
    uint64_t clock; /* counts claims, to order uses */
    sn_pressure pressure;
    uint64_t copied_weights;      /* bytes, at loads and after evictions */
    SN_VECTOR(sn_piece *) pieces; /* changed only under `sharing` too */
    SN_VECTOR(sn_loan) loans;
    sn_buffers buffers;
    sn_graph_memory graphs;
    sn_housekeeper housekeeper;

    /* Held while an engine's weights are added or removed, and taken before `lock`. */
    pthread_mutex_t sharing;
    SN_VECTOR(struct sn_slab *) slabs;

    sn_mapper mapper;
    sn_pinned_pool pinned; /* has a lock of its own */
};

/* `pool` starts as zero. Close it even if this fails. `options` have been checked. */
SNUG_MUST_CHECK snug_status sn_pool_open(sn_pool *pool, sn_device *device,
                                         const snug_runtime_options *options);
void sn_pool_close(sn_pool *pool);

snug_memory sn_pool_usage(sn_pool *pool);

/* True if a request is waiting for memory or a lane. */
bool sn_pool_has_waiters(sn_pool *pool);

/* Has the waiting requests look at their tickets. */
void sn_pool_wake(sn_pool *pool);

/* How many claims have used weights so far. */
uint64_t sn_pool_claim_count(sn_pool *pool);

/* Gives the caller's scratch allocator back the memory of work that has finished. */
void sn_pool_return_loans(sn_pool *pool);

static inline size_t sn_whole_pages(const sn_pool *pool, size_t size) {
    return sn_round_up(size, pool->device->granularity);
}

/* Waits for the work on a stream. A host device has none. */
static inline snug_status sn_wait_stream(sn_device *device, snug_stream stream) {
    return device->is_host ? SNUG_OK : device->backend->wait_stream(device, stream);
}

/* True if the caller is capturing the stream into a CUDA graph. */
static inline bool sn_is_captured(sn_device *device, snug_stream stream) {
    return device->backend->is_captured != NULL && device->backend->is_captured(device, stream);
}
