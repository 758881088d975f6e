/* Monotonic time in nanoseconds. */
#pragma once

#include <pthread.h>
#include <stdint.h>
#include <time.h>

#define NS_PER_US INT64_C(1000)
#define NS_PER_MS INT64_C(1000000)
#define NS_PER_S INT64_C(1000000000)

/* Thirty years: as good as never, yet safe to add to the time. */
#define LONGEST_WAIT (NS_PER_S * NS_PER_S)

static inline int64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * NS_PER_S + now.tv_nsec;
}

static inline int64_t duration_ns(double count, int64_t unit) {
    double length = count * (double)unit;
    return length < (double)LONGEST_WAIT ? (int64_t)length : LONGEST_WAIT;
}

static inline struct timespec as_timespec(int64_t ns) {
    return (struct timespec){.tv_sec = ns / NS_PER_S, .tv_nsec = ns % NS_PER_S};
}

/* A condition whose timed waits take moments of `now_ns`. */
static inline void init_monotonic_condition(pthread_cond_t *condition) {
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &attributes);
    pthread_condattr_destroy(&attributes);
}
