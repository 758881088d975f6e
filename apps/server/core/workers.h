/* Threads that run tasks. They start when there is work for them, and end after a while without. */
#pragma once

#include <pthread.h>

#include "support/problem.h"

/* A load compiles on the thread that serves its request. */
#define REQUEST_STACK_BYTES ((size_t)8 << 20)

/* Goes at the start of a struct of the caller's. */
typedef struct worker_task {
    void (*run)(struct worker_task *self);
    struct worker_task *next;
} worker_task;

typedef struct worker_pool {
    int most_threads;
    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t has_work;
    pthread_cond_t has_ended;
    worker_task *first;
    worker_task *last;
    int waiting_tasks;
    int threads;
    int idle_threads;
    bool stops;
} worker_pool;

void open_workers(worker_pool *pool, int most_threads);

/* Tasks start in order of submission. Fails if no thread can be had. */
bool submit_task(worker_pool *pool, worker_task *task);

/* Waits for every task. Accepts a pool that is all zero. */
void close_workers(worker_pool *pool);

/* The processors that the process may use. */
int count_cores(void);
