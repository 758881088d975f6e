/* Threads and timed waits. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

/* On the monotonic clock. */
int64_t sn_now_microseconds(void);

/* A condition on that clock, and a wait on one. */
void sn_condition_init(pthread_cond_t *condition);
void sn_condition_wait_for(pthread_cond_t *condition, pthread_mutex_t *lock, int64_t microseconds);

/* The thread blocks every signal, so that the program's go to its own threads. */
bool sn_start_thread(pthread_t *thread, void *(*body)(void *), void *argument);
