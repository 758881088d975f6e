/* Runs submitted requests in order of arrival.
 *
 * A completion may free its job and even the runtime, so after one a worker only compares the job's
 * address, and first checks that it has not been dismissed. */
#include "runtime/workers.h"

#include <stdio.h>
#include <unistd.h>

#include "base/thread.h"

typedef struct sn_worker {
    sn_workers *team;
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
static sn_job *await_job(sn_workers *team) {
    while (team->first == NULL && !team->stopping) {
        pthread_cond_wait(&team->has_work, &team->lock);
    }
    sn_job *job = team->first;
    if (job != NULL) {
        team->first = job->next;
        team->queued--;
        team->idle--;
    }
    return job;
}

static void carry_out(sn_worker *self, sn_job *job) {
    sn_task task = job->task;
    snug_status status = task.run(task.argument);
    pthread_mutex_lock(&self->team->lock);
    job->status = status;
    snprintf(job->message, sizeof job->message, "%s", status != SNUG_OK ? snug_last_error() : "");
    self->completing = job;
    job->pending = false;
    pthread_mutex_unlock(&self->team->lock);
    if (task.completion != NULL) {
        task.completion(task.user, status);
    }
}

static void *work(void *argument) {
    sn_worker *self = this_worker = argument;
    sn_workers *team = self->team;
    pthread_mutex_lock(&team->lock);
    for (sn_job *job; (job = await_job(team)) != NULL;) {
        pthread_mutex_unlock(&team->lock);
        carry_out(self, job);
        if (self->dismissed) {
            sn_free(self);
            return NULL;
        }
        pthread_mutex_lock(&team->lock);
        self->completing = NULL;
        team->idle++;
        pthread_cond_broadcast(&team->has_ended);
    }
    pthread_mutex_unlock(&team->lock);
    return NULL;
}

/* Needs the lock. */
static void hire(sn_workers *team) {
    sn_worker *worker = sn_alloc(1, sizeof *worker);
    if (worker == NULL) {
        return;
    }
    *worker = (sn_worker){.team = team, .next = team->list};
    if (!sn_start_thread(&worker->thread, work, worker)) {
        sn_free(worker);
        return;
    }
    team->list = worker;
    team->count++;
    team->idle++;
}

snug_status sn_job_submit(sn_workers *workers, size_t most_threads, sn_job *job, sn_task task) {
    if (workers->process != getpid()) {
        return sn_fail(SNUG_UNSUPPORTED, "a forked process needs a runtime of its own to submit");
    }
    pthread_mutex_lock(&workers->lock);
    if (workers->queued >= workers->idle && workers->count < most_threads) {
        hire(workers);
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
static bool is_in_other_hands(const sn_workers *team, const sn_job *job) {
    bool held = job->pending;
    for (const sn_worker *worker = team->list; worker != NULL && !held; worker = worker->next) {
        held = worker->completing == job && worker != this_worker;
    }
    return held;
}

/* Takes the lock and keeps it. */
static void await_end(sn_workers *team, const sn_job *job) {
    pthread_mutex_lock(&team->lock);
    while (is_in_other_hands(team, job)) {
        pthread_cond_wait(&team->has_ended, &team->lock);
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
