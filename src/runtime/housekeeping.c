/* Gives idle memory back: at once on trim, and in the background after the idle timeout. */
#include <malloc.h>
#include <unistd.h>

#include "runtime/lease.h"

#define LONGEST_TIMEOUT_MS ((int64_t)1 << 40)
/* With a scratch allocator, how soon finished work's memory goes back if no call does it. */
#define LOAN_PERIOD_MICROSECONDS 50000

/* Locked. A scratch allocator may trim from the housekeeper's own thread. */
static bool is_releasing_elsewhere(const sn_housekeeper *keeper) {
    return keeper->is_releasing && keeper->process == getpid() &&
           !pthread_equal(keeper->thread, pthread_self());
}

void sn_release_idle_memory(snug_runtime *runtime) {
    sn_lock(runtime);
    for (size_t i = 0; i < runtime->lane_count; i++) {
        sn_lane *lane = &runtime->lanes[i];
        sn_lane_await(runtime, lane, lane->submitted);
        if (sn_lane_idle(runtime, lane)) {
            sn_lane_shrink(runtime, lane, 0);
        }
    }
    sn_return_loans(runtime);
    sn_buffers_trim(runtime);
    while (is_releasing_elsewhere(&runtime->housekeeper)) {
        sn_await_change(runtime);
    }
    sn_unlock(runtime);
}

void snug_runtime_trim(snug_runtime *runtime) {
    if (runtime == NULL) {
        return;
    }
    sn_background_withdraw(runtime, NULL);
    sn_release_idle_memory(runtime);
#ifdef __GLIBC__
    /* What loading and planning freed stays with the C library until it is asked. */
    malloc_trim(0);
#endif
}

/* Relocks. */
static void make_round(snug_runtime *runtime) {
    for (size_t i = 0; i < runtime->lane_count; i++) {
        sn_lane *lane = &runtime->lanes[i];
        lane->age += lane->age <= SN_ROUNDS_PER_TIMEOUT;
        if (lane->age > SN_ROUNDS_PER_TIMEOUT && sn_lane_idle(runtime, lane)) {
            sn_lane_shrink(runtime, lane, 0);
        }
    }
    sn_buffers_age(runtime);
}

/* Relocks. */
static void do_chores(snug_runtime *runtime, bool is_round_due) {
    runtime->housekeeper.is_releasing = true;
    sn_return_loans(runtime);
    if (is_round_due) {
        make_round(runtime);
    }
    runtime->housekeeper.is_releasing = false;
    sn_announce(runtime);
}

static void *keep_house(void *argument) {
    snug_runtime *runtime = argument;
    sn_housekeeper *keeper = &runtime->housekeeper;
    int64_t period = SN_MAX(keeper->timeout_ms * 1000 / SN_ROUNDS_PER_TIMEOUT, 1000);
    int64_t next_round = sn_now_microseconds() + period;
    sn_lock(runtime);
    while (!keeper->stopping) {
        int64_t pause = next_round - sn_now_microseconds();
        if (runtime->allocator.allocate != NULL) {
            pause = SN_MIN(pause, LOAN_PERIOD_MICROSECONDS);
        }
        sn_condition_wait_for(&keeper->wake, &runtime->lock, SN_MAX(pause, 0));
        bool is_round_due = sn_now_microseconds() >= next_round;
        do_chores(runtime, is_round_due);
        if (is_round_due) {
            next_round = sn_now_microseconds() + period;
        }
    }
    sn_unlock(runtime);
    return NULL;
}

snug_status sn_housekeeper_start(snug_runtime *runtime, int64_t timeout_ms) {
    sn_housekeeper *keeper = &runtime->housekeeper;
    if (timeout_ms < 0 && runtime->allocator.allocate == NULL) {
        return SNUG_OK;
    }
    keeper->timeout_ms =
        timeout_ms < 0 ? LONGEST_TIMEOUT_MS : SN_MIN(timeout_ms, LONGEST_TIMEOUT_MS);
    sn_condition_init(&keeper->wake);
    if (!sn_start_thread(&keeper->thread, keep_house, runtime)) {
        pthread_cond_destroy(&keeper->wake);
        return sn_fail(SNUG_OUT_OF_MEMORY, "cannot start the housekeeping thread");
    }
    keeper->process = getpid();
    return SNUG_OK;
}

void sn_housekeeper_stop(snug_runtime *runtime) {
    sn_housekeeper *keeper = &runtime->housekeeper;
    if (keeper->process != getpid()) {
        return;
    }
    sn_lock(runtime);
    keeper->stopping = true;
    pthread_cond_signal(&keeper->wake);
    sn_unlock(runtime);
    pthread_join(keeper->thread, NULL);
    pthread_cond_destroy(&keeper->wake);
}
