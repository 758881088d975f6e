/* Threads and timed waits. */
#include "base/thread.h"

#include <signal.h>
#include <time.h>

int64_t sn_now_microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

void sn_condition_init(pthread_cond_t *condition) {
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &attributes);
    pthread_condattr_destroy(&attributes);
}

void sn_condition_wait_for(pthread_cond_t *condition, pthread_mutex_t *lock, int64_t microseconds) {
    int64_t end = sn_now_microseconds() + microseconds;
    struct timespec deadline = {.tv_sec = end / 1000000, .tv_nsec = end % 1000000 * 1000};
    pthread_cond_timedwait(condition, lock, &deadline);
}

bool sn_start_thread(pthread_t *thread, void *(*body)(void *), void *argument) {
    sigset_t all;
    sigset_t previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    int error = pthread_create(thread, NULL, body, argument);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    return error == 0;
}
