/* The threads that run submitted requests. They start as needed, and stay until the runtime goes.
 *
 * Jobs wait in one of three queues, each with threads to itself. Ordinary jobs run in order of
 * priority and then of arrival. A job that outranks those which hold up the ordinary queue takes
 * the express queue instead, and so reaches the pool, which lets it overtake. A job that is
 * cancelled or late while it waits moves to the third queue, where it fails at once. */
#pragma once

#include <pthread.h>
#include <sys/types.h>

#include "base/memory.h"
#include "base/ticket.h"

typedef struct sn_task {
    snug_status (*run)(void *argument);
    void *argument;
    snug_completion completion; /* or NULL */
    void *user;
    sn_ticket *ticket; /* already begun */
} sn_task;

/* A context's place in a queue, and how its latest task ended. Zero is one never submitted. */
typedef struct sn_job {
    atomic_bool pending;   /* until its completion is about to be called */
    atomic_bool is_latest; /* of the context's requests */

    /* Guarded by the workers' lock. */
    sn_task task;
    sn_rank rank;
    int64_t queued_at;
    struct sn_job_queue *queue; /* in which it waits, or NULL */
    struct sn_job *previous;
    struct sn_job *next;
    snug_status status;
    char message[SN_MESSAGE_CAPACITY];
} sn_job;

typedef struct sn_job_queue {
    sn_job *first;
    sn_job *last;
    size_t waiting;
    size_t running;
    size_t most_running;
} sn_job_queue;

enum {
    SN_QUEUE_STOPPED,
    SN_QUEUE_EXPRESS,
    SN_QUEUE_ORDINARY,
    SN_QUEUE_COUNT,
};

typedef struct sn_workers {
    pid_t process; /* in which the threads run */

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t has_work;
    pthread_cond_t has_ended;
    struct sn_worker *list;
    size_t count;
    sn_job_queue queues[SN_QUEUE_COUNT];
    int64_t next_deadline; /* no waiting job's is earlier; 0 if none has one */
    bool stopping;
} sn_workers;

/* `most_running` limits the ordinary jobs that run at once, and likewise the express ones. */
void sn_workers_open(sn_workers *workers, size_t most_running);

/* No job is pending. May be called from a completion. */
void sn_workers_close(sn_workers *workers);

SNUG_MUST_CHECK snug_status sn_job_submit(sn_workers *workers, sn_job *job, sn_task task);

/* Call after cancelling the job's ticket. If the job still waits, it fails without delay. */
void sn_job_hasten(sn_workers *workers, sn_job *job);

/* True once the task has ended, and any completion of the job's on another thread has returned. */
bool sn_job_is_done(sn_workers *workers, const sn_job *job);

/* Waits until that is so. */
SNUG_MUST_CHECK snug_status sn_job_wait(sn_workers *workers, sn_job *job);

/* The same, before the job's memory is freed. */
void sn_job_forget(sn_workers *workers, sn_job *job);
