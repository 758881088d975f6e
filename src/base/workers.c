/* Runs submitted requests in order of arrival.
 *
 * A completion may free its job and even the runtime, so after one a worker only compares the job's
 * address, and first checks that it has not been dismissed. */
#include "base/workers.h"

#include <stdio.h>
#include <unistd.h>

#include "base/thread.h"

typedef struct sn_worker {
    sn_workers *workers;
    pthread_t thread;
    const sn_job *completing;
    bool dismissed; /* by its own thread, which then frees it */
    struct sn_worker *next;
} sn_worker;

static _Thread_local sn_worker *this_worker;

void sn_workers_open(sn_workers *workers) {
    pthread_mutex_init(&workers->lock, NULL);
    pthread_cond_init(&workers->has_work, NULL);
    pthread_cond_init(&workers->has_ended, NULL);
    workers->process = getpid();
}

/* Needs the lock. NULL when it is time to stop. */
static sn_job *await_job(sn_workers *workers) {
    while (workers->first == NULL && !workers->stopping) {
        pthread_cond_wait(&workers->has_work, &workers->lock);
    }
    sn_job *job = workers->first;
    if (job != NULL) {
        workers->first = job->next;
        workers->queued--;
        workers->idle--;
    }
    return job;
}

static void carry_out(sn_worker *self, sn_job *job) {
    sn_task task = job->task;
    snug_status status = task.run(task.argument);
    pthread_mutex_lock(&self->workers->lock);
    job->status = status;
    snprintf(job->message, sizeof job->message, "%s", status != SNUG_OK ? snug_last_error() : "");
    self->completing = job;
    job->pending = false;
    pthread_mutex_unlock(&self->workers->lock);
    if (task.completion != NULL) {
        task.completion(task.user, status);
    }
}

static void *work(void *argument) {
    sn_worker *self = this_worker = argument;
    sn_workers *workers = self->workers;
    pthread_mutex_lock(&workers->lock);
    for (sn_job *job; (job = await_job(workers)) != NULL;) {
        pthread_mutex_unlock(&workers->lock);
        carry_out(self, job);
        if (self->dismissed) {
            sn_free(self);
            return NULL;
        }
        pthread_mutex_lock(&workers->lock);
        self->completing = NULL;
        workers->idle++;
        pthread_cond_broadcast(&workers->has_ended);
    }
    pthread_mutex_unlock(&workers->lock);
    return NULL;
}

/* Needs the lock. */
static void start_worker(sn_workers *workers) {
    sn_worker *worker = sn_alloc(1, sizeof *worker);
    if (worker == NULL) {
        return;
    }
    *worker = (sn_worker){.workers = workers, .next = workers->list};
    if (!sn_start_thread(&worker->thread, work, worker)) {
        sn_free(worker);
        return;
    }
    workers->list = worker;
    workers->count++;
    workers->idle++;
}

snug_status sn_job_submit(sn_workers *workers, size_t most_threads, sn_job *job, sn_task task) {
    if (workers->process != getpid()) {
        return sn_fail(SNUG_UNSUPPORTED, "a forked process needs a runtime of its own to submit");
    }
    pthread_mutex_lock(&workers->lock);
    if (workers->queued >= workers->idle && workers->count < most_threads) {
        start_worker(workers);
    }
    bool accepted = workers->count > 0;
    if (accepted) {
        job->task = task;
        job->next = NULL;
        job->pending = true;
        job->is_latest = true;
        *(workers->first != NULL ? &workers->last->next : &workers->first) = job;
        workers->last = job;
        workers->queued++;
        pthread_cond_signal(&workers->has_work);
    }
    pthread_mutex_unlock(&workers->lock);
    return accepted ? SNUG_OK : sn_fail(SNUG_OUT_OF_MEMORY, "out of host memory for a thread");
}

/* Needs the lock. */
static bool is_in_other_hands(const sn_workers *workers, const sn_job *job) {
    bool held = job->pending;
    for (const sn_worker *worker = workers->list; worker != NULL && !held; worker = worker->next) {
        held = worker->completing == job && worker != this_worker;
    }
    return held;
}

/* Takes the lock and keeps it. */
static void await_end(sn_workers *workers, const sn_job *job) {
    pthread_mutex_lock(&workers->lock);
    while (is_in_other_hands(workers, job)) {
        pthread_cond_wait(&workers->has_ended, &workers->lock);
    }
}

snug_status sn_job_wait(sn_workers *workers, sn_job *job) {
    await_end(workers, job);
    snug_status status =
        job->status == SNUG_OK ? SNUG_OK : sn_fail(job->status, "%s", job->message);
    pthread_mutex_unlock(&workers->lock);
    return status;
}

void sn_job_forget(sn_workers *workers, sn_job *job) {
    if (workers->process == getpid()) {
        await_end(workers, job);
        /* Another job may get its address. */
        if (this_worker != NULL && this_worker->completing == job) {
            this_worker->completing = NULL;
        }
        pthread_mutex_unlock(&workers->lock);
    }
}

void sn_workers_close(sn_workers *workers) {
    if (workers->process != getpid()) {
        return;
    }
    pthread_mutex_lock(&workers->lock);
    workers->stopping = true;
    pthread_cond_broadcast(&workers->has_work);
    pthread_mutex_unlock(&workers->lock);
    while (workers->list != NULL) {
        sn_worker *worker = workers->list;
        workers->list = worker->next;
        if (worker == this_worker) {
            worker->dismissed = true;
            pthread_detach(worker->thread);
        } else {
            pthread_join(worker->thread, NULL);
            sn_free(worker);
        }
    }
    pthread_cond_destroy(&workers->has_ended);
    pthread_cond_destroy(&workers->has_work);
    pthread_mutex_destroy(&workers->lock);
}
