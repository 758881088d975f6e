/* Gives idle memory back: at once on trim, and in the background after the idle timeout. */
#include <unistd.h>

#include "runtime/memory/accounts.h"

#define LONGEST_TIMEOUT_MS ((int64_t)1 << 40)
/* With a scratch allocator, how soon finished work's memory goes back if no call does it. */
#define LOAN_PERIOD_MICROSECONDS 50000

/* Locked. A scratch allocator may trim from the housekeeper's own thread. */
static bool is_releasing_elsewhere(const sn_housekeeper *keeper) {
    return keeper->is_releasing && keeper->process == getpid() &&
           !pthread_equal(keeper->thread, pthread_self());
}

void sn_release_idle_memory(sn_pool *pool) {
    sn_lock(pool);
    for (size_t i = 0; i < pool->lane_count; i++) {
        sn_lane *lane = &pool->lanes[i];
        sn_lane_await(pool, lane, lane->submitted);
        if (sn_lane_idle(pool, lane)) {
            sn_lane_shrink(pool, lane, 0);
        }
    }
    sn_return_loans(pool);
    sn_buffers_trim(pool);
    while (is_releasing_elsewhere(&pool->housekeeper)) {
        sn_await_change(pool);
    }
    sn_unlock(pool);
}

/* Relocks. */
static void make_round(sn_pool *pool) {
    for (size_t i = 0; i < pool->lane_count; i++) {
        sn_lane *lane = &pool->lanes[i];
        lane->age += lane->age <= SN_ROUNDS_PER_TIMEOUT;
        if (lane->age > SN_ROUNDS_PER_TIMEOUT && sn_lane_idle(pool, lane)) {
            sn_lane_shrink(pool, lane, 0);
        }
    }
    sn_buffers_age(pool);
}

/* Relocks. */
static void do_chores(sn_pool *pool, bool is_round_due) {
    pool->housekeeper.is_releasing = true;
    sn_return_loans(pool);
    if (is_round_due) {
        make_round(pool);
    }
    pool->housekeeper.is_releasing = false;
    sn_announce(pool);
}

static void *keep_house(void *argument) {
    sn_pool *pool = argument;
    sn_housekeeper *keeper = &pool->housekeeper;
    int64_t period = SN_MAX(keeper->timeout_ms * 1000 / SN_ROUNDS_PER_TIMEOUT, 1000);
    int64_t next_round = sn_now_microseconds() + period;
    sn_lock(pool);
    while (!keeper->stopping) {
        int64_t pause = next_round - sn_now_microseconds();
        if (pool->allocator.allocate != NULL) {
            pause = SN_MIN(pause, LOAN_PERIOD_MICROSECONDS);
        }
        sn_condition_wait_for(&keeper->wake, &pool->lock, SN_MAX(pause, 0));
        bool is_round_due = sn_now_microseconds() >= next_round;
        do_chores(pool, is_round_due);
        if (is_round_due) {
            next_round = sn_now_microseconds() + period;
        }
    }
    sn_unlock(pool);
    return NULL;
}

snug_status sn_housekeeper_start(sn_pool *pool, int64_t timeout_ms) {
    sn_housekeeper *keeper = &pool->housekeeper;
    if (timeout_ms < 0 && pool->allocator.allocate == NULL) {
        return SNUG_OK;
    }
    keeper->timeout_ms =
        timeout_ms < 0 ? LONGEST_TIMEOUT_MS : SN_MIN(timeout_ms, LONGEST_TIMEOUT_MS);
    sn_condition_init(&keeper->wake);
    if (!sn_start_thread(&keeper->thread, keep_house, pool)) {
        pthread_cond_destroy(&keeper->wake);
        return sn_fail(SNUG_OUT_OF_MEMORY, "cannot start the housekeeping thread");
    }
    keeper->process = getpid();
    return SNUG_OK;
}

void sn_housekeeper_stop(sn_pool *pool) {
    sn_housekeeper *keeper = &pool->housekeeper;
    if (keeper->process != getpid()) {
        return;
    }
    sn_lock(pool);
    keeper->stopping = true;
    pthread_cond_signal(&keeper->wake);
    sn_unlock(pool);
    pthread_join(keeper->thread, NULL);
    pthread_cond_destroy(&keeper->wake);
}
