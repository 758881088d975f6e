/* Queues submitted requests, and runs them.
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
    sn_job_queue *source; /* of the job that it runs, or NULL */
    sn_rank rank;         /* of that job */
    const sn_job *completing;
    bool dismissed; /* by its own thread, which then frees it */
    struct sn_worker *next;
} sn_worker;

static _Thread_local sn_worker *this_worker;

void sn_workers_open(sn_workers *workers, size_t most_running) {
    pthread_mutex_init(&workers->lock, NULL);
    sn_condition_init(&workers->has_work);
    pthread_cond_init(&workers->has_ended, NULL);
    workers->queues[SN_QUEUE_STOPPED].most_running = 1;
    workers->queues[SN_QUEUE_EXPRESS].most_running = most_running;
    workers->queues[SN_QUEUE_ORDINARY].most_running = most_running;
    workers->process = getpid();
}

/* Needs the lock, as do the functions down to `await_job`. */
static void link_job(sn_job_queue *queue, sn_job *job) {
    /* Those of the lowest priority are many, so it is quickest to search from the end. */
    sn_job *previous = queue->last;
    while (previous != NULL && previous->rank.priority < job->rank.priority) {
        previous = previous->previous;
    }
    job->queue = queue;
    job->previous = previous;
    job->next = previous != NULL ? previous->next : queue->first;
    *(previous != NULL ? &previous->next : &queue->first) = job;
    *(job->next != NULL ? &job->next->previous : &queue->last) = job;
    queue->waiting++;
}

static void unlink_job(sn_job *job) {
    sn_job_queue *queue = job->queue;
    *(job->previous != NULL ? &job->previous->next : &queue->first) = job->next;
    *(job->next != NULL ? &job->next->previous : &queue->last) = job->previous;
    queue->waiting--;
    job->queue = NULL;
}

static void stop_job(sn_workers *workers, sn_job *job) {
    unlink_job(job);
    link_job(&workers->queues[SN_QUEUE_STOPPED], job);
}

static void note_deadline(sn_workers *workers, int64_t deadline) {
    if (deadline != 0 && (workers->next_deadline == 0 || deadline < workers->next_deadline)) {
        workers->next_deadline = deadline;
        pthread_cond_broadcast(&workers->has_work);
    }
}

static void stop_late_jobs(sn_workers *workers) {
    if (workers->next_deadline == 0 || sn_now_microseconds() < workers->next_deadline) {
        return;
    }
    workers->next_deadline = 0;
    for (size_t i = SN_QUEUE_EXPRESS; i < SN_QUEUE_COUNT; i++) {
        for (sn_job *job = workers->queues[i].first, *next; job != NULL; job = next) {
            next = job->next;
            if (sn_ticket_is_stopped(job->task.ticket)) {
                stop_job(workers, job);
            } else {
                note_deadline(workers, job->task.ticket->deadline);
            }
        }
    }
}

static sn_job *take_job(sn_worker *self) {
    for (size_t i = 0; i < SN_QUEUE_COUNT; i++) {
        sn_job_queue *queue = &self->workers->queues[i];
        sn_job *job = queue->first;
        if (job != NULL && queue->running < queue->most_running) {
            unlink_job(job);
            queue->running++;
            self->source = queue;
            self->rank = job->rank;
            job->task.ticket->waited += sn_now_microseconds() - job->queued_at;
            return job;
        }
    }
    return NULL;
}

/* NULL when it is time to stop. */
static sn_job *await_job(sn_worker *self) {
    sn_workers *workers = self->workers;
    for (;;) {
        stop_late_jobs(workers);
        sn_job *job = take_job(self);
        if (job != NULL) {
            /* The place that this thread left may suit a job of another queue. */
            pthread_cond_signal(&workers->has_work);
        }
        if (job != NULL || workers->stopping) {
            return job;
        }
        if (workers->next_deadline == 0) {
            pthread_cond_wait(&workers->has_work, &workers->lock);
        } else {
            int64_t left = workers->next_deadline - sn_now_microseconds();
            sn_condition_wait_for(&workers->has_work, &workers->lock, SN_MAX(left, 0));
        }
    }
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
    for (sn_job *job; (job = await_job(self)) != NULL;) {
        pthread_mutex_unlock(&workers->lock);
        carry_out(self, job);
        if (self->dismissed) {
            sn_free(self);
            return NULL;
        }
        pthread_mutex_lock(&workers->lock);
        self->completing = NULL;
        self->source->running--;
        self->source = NULL;
        pthread_cond_broadcast(&workers->has_ended);
    }
    pthread_mutex_unlock(&workers->lock);
    return NULL;
}

/* Needs the lock, as do the next two. */
static bool start_worker(sn_workers *workers) {
    sn_worker *worker = sn_alloc(1, sizeof *worker);
    if (worker == NULL) {
        return false;
    }
    *worker = (sn_worker){.workers = workers, .next = workers->list};
    if (!sn_start_thread(&worker->thread, work, worker)) {
        sn_free(worker);
        return false;
    }
    workers->list = worker;
    workers->count++;
    return true;
}

/* Has a thread for each job that may run now, and one more to watch the deadlines of the others.
 * Makes do with as many as can be started. */
static void staff(sn_workers *workers) {
    size_t wanted = 0;
    bool has_backlog = false;
    for (size_t i = 0; i < SN_QUEUE_COUNT; i++) {
        const sn_job_queue *queue = &workers->queues[i];
        wanted += SN_MIN(queue->running + queue->waiting, queue->most_running);
        has_backlog |= queue->running + queue->waiting > queue->most_running;
    }
    wanted += has_backlog && workers->next_deadline != 0;
    while (workers->count < wanted && start_worker(workers)) {
    }
    pthread_cond_signal(&workers->has_work);
}

static sn_job_queue *choose_queue(sn_workers *workers, sn_rank rank) {
    sn_job_queue *ordinary = &workers->queues[SN_QUEUE_ORDINARY];
    if (ordinary->running + ordinary->waiting < ordinary->most_running) {
        return ordinary;
    }
    bool overtakes = ordinary->first != NULL && (sn_outranks(rank, ordinary->first->rank) ||
                                                 sn_outranks(rank, ordinary->last->rank));
    for (const sn_worker *worker = workers->list; worker != NULL; worker = worker->next) {
        overtakes |= worker->source == ordinary && sn_outranks(rank, worker->rank);
    }
    return overtakes ? &workers->queues[SN_QUEUE_EXPRESS] : ordinary;
}

snug_status sn_job_submit(sn_workers *workers, sn_job *job, sn_task task) {
    if (workers->process != getpid()) {
        return sn_fail(SNUG_UNSUPPORTED, "a forked process needs a runtime of its own to submit");
    }
    pthread_mutex_lock(&workers->lock);
    bool accepted = workers->count > 0 || start_worker(workers);
    if (accepted) {
        job->task = task;
        job->rank = task.ticket->rank;
        job->queued_at = sn_now_microseconds();
        job->pending = true;
        job->is_latest = true;
        bool is_stopped = sn_ticket_is_stopped(task.ticket);
        link_job(is_stopped ? &workers->queues[SN_QUEUE_STOPPED] : choose_queue(workers, job->rank),
                 job);
        note_deadline(workers, task.ticket->deadline);
        staff(workers);
    }
    pthread_mutex_unlock(&workers->lock);
    return accepted ? SNUG_OK : sn_fail(SNUG_OUT_OF_MEMORY, "out of host memory for a thread");
}

void sn_job_hasten(sn_workers *workers, sn_job *job) {
    if (workers->process != getpid()) {
        return;
    }
    pthread_mutex_lock(&workers->lock);
    if (job->queue != NULL && sn_ticket_is_stopped(job->task.ticket)) {
        stop_job(workers, job);
        staff(workers);
    }
    pthread_mutex_unlock(&workers->lock);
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

bool sn_job_is_done(sn_workers *workers, const sn_job *job) {
    if (job->pending || workers->process != getpid()) {
        return !job->pending;
    }
    pthread_mutex_lock(&workers->lock);
    bool is_done = !is_in_other_hands(workers, job);
    pthread_mutex_unlock(&workers->lock);
    return is_done;
}

snug_status sn_job_wait(sn_workers *workers, sn_job *job) {
    if (workers->process != getpid()) {
        return job->pending ? sn_fail(SNUG_UNSUPPORTED,
                                      "the request was submitted before a fork, and runs only in "
                                      "the parent process")
                            : job->status;
    }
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
