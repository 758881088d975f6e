/* Keeps a list of tasks, and as many detached threads as it needs. */
#include "core/workers.h"

#include <errno.h>
#include <sched.h>

#include "support/clock.h"

#define IDLE_NS (10 * NS_PER_S)

void open_workers(worker_pool *pool, int most_threads) {
    *pool = (worker_pool){.most_threads = most_threads,
                          .lock = PTHREAD_MUTEX_INITIALIZER,
                          .has_ended = PTHREAD_COND_INITIALIZER};
    init_monotonic_condition(&pool->has_work);
}

/* Locked. NULL if the thread is to end. */
static worker_task *await_task(worker_pool *pool) {
    struct timespec end = as_timespec(now_ns() + IDLE_NS);
    pool->idle_threads++;
    for (int status = 0; pool->first == NULL && !pool->stops && status != ETIMEDOUT;) {
        status = pthread_cond_timedwait(&pool->has_work, &pool->lock, &end);
    }
    pool->idle_threads--;
    worker_task *task = pool->first;
    if (task != NULL) {
        pool->first = task->next;
        pool->waiting_tasks--;
    }
    return task;
}

static void *work(void *user) {
    worker_pool *pool = user;
    pthread_mutex_lock(&pool->lock);
    for (worker_task *task; (task = await_task(pool)) != NULL;) {
        pthread_mutex_unlock(&pool->lock);
        task->run(task);
        pthread_mutex_lock(&pool->lock);
    }
    pool->threads--;
    pthread_cond_signal(&pool->has_ended);
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

static bool start_thread(worker_pool *pool) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&attributes, REQUEST_STACK_BYTES);
    pthread_t thread;
    bool started = pthread_create(&thread, &attributes, work, pool) == 0;
    pthread_attr_destroy(&attributes);
    pool->threads += started;
    return started;
}

bool submit_task(worker_pool *pool, worker_task *task) {
    pthread_mutex_lock(&pool->lock);
    bool is_accepted = pool->waiting_tasks < pool->idle_threads ||
                       pool->threads == pool->most_threads || start_thread(pool);
    if (is_accepted) {
        task->next = NULL;
        *(pool->first != NULL ? &pool->last->next : &pool->first) = task;
        pool->last = task;
        pool->waiting_tasks++;
        pthread_cond_signal(&pool->has_work);
    }
    pthread_mutex_unlock(&pool->lock);
    return is_accepted ||
           reject_as(PROBLEM_UNAVAILABLE, "the server is overloaded: it cannot start a thread");
}

void close_workers(worker_pool *pool) {
    pthread_mutex_lock(&pool->lock);
    pool->stops = true;
    pthread_cond_broadcast(&pool->has_work);
    while (pool->threads > 0) {
        pthread_cond_wait(&pool->has_ended, &pool->lock);
    }
    pthread_mutex_unlock(&pool->lock);
}

int count_cores(void) {
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
}
