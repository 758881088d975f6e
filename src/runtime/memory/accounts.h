/* The pool's lock and accounts. Only the files of this folder include this header.
 *
 * The lock guards the accounts, the queue, and who owns each lane, piece and buffer. A
 * thread first takes ownership under the lock and then calls the driver without it, so bytes are
 * counted before they exist and until they are gone. Throughout the folder, functions marked
 * "Locked" are called with the lock held; those marked "Relocks" also let go of it for a while. */
#pragma once

#include "runtime/memory/pool.h"

static inline void sn_lock(sn_pool *pool) {
    pthread_mutex_lock(&pool->lock);
}

static inline void sn_unlock(sn_pool *pool) {
    pthread_mutex_unlock(&pool->lock);
}

/* Locked. Wakes all who wait for memory, a lane or weights. */
static inline void sn_announce(sn_pool *pool) {
    pthread_cond_broadcast(&pool->changed);
}

/* Relocks. */
static inline void sn_await_change(sn_pool *pool) {
    pthread_cond_wait(&pool->changed, &pool->lock);
}

/* Locked. These two are the only code that edits an account. */
static inline void sn_charge(sn_pool *pool, sn_account account, size_t bytes) {
    pool->held[account] += bytes;
}

static inline void sn_refund(sn_pool *pool, sn_account account, size_t bytes) {
    pool->held[account] -= bytes;
}

/* Locked. The pages that the pool holds. */
static inline size_t sn_held(const sn_pool *pool) {
    return pool->held[SN_ACCOUNT_WEIGHTS] + pool->held[SN_ACCOUNT_SCRATCH] +
           pool->held[SN_ACCOUNT_BUFFERS];
}

/* Locked. What the budget caps: the pages held, and the driver's memory for graphs. */
static inline size_t sn_committed(const sn_pool *pool) {
    return sn_held(pool) + pool->held[SN_ACCOUNT_GRAPHS];
}

/* Locked. Called once counted bytes exist, so that a refused allocation leaves no mark. */
static inline void sn_note_peak(sn_pool *pool) {
    pool->peak = SN_MAX(pool->peak, sn_held(pool));
}
