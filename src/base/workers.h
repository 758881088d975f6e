/* The threads that run submitted requests. They start as needed, and stay until the runtime goes.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <sys/types.h>

#include "base/memory.h"

typedef struct sn_task {
    snug_status (*run)(void *argument);
    void *argument;
    snug_completion completion; /* or NULL */
    void *user;
} sn_task;

/* A context's place in the queue, and how its latest task ended. Zero is one never submitted. */
typedef struct sn_job {
    atomic_bool pending;   /* until its completion is about to be called */
    atomic_bool is_latest; /* of the context's requests */
    sn_task task;
    struct sn_job *next;
    snug_status status;
    char message[SN_MESSAGE_CAPACITY];
} sn_job;

typedef struct sn_workers {
    pthread_mutex_t lock; /* guards the rest, and the jobs that are queued or running */
    pthread_cond_t has_work;
    pthread_cond_t has_ended;
    struct sn_worker *list;
    size_t count;
    size_t idle;
    sn_job *first;
    sn_job *last;
    size_t queued;
    bool stopping;
    pid_t process; /* in which the threads run */
} sn_workers;

void sn_workers_open(sn_workers *workers);

/* No job is pending. May be called from a completion. */
void sn_workers_close(sn_workers *workers);

SNUG_MUST_CHECK snug_status sn_job_submit(sn_workers *workers, size_t most_threads, sn_job *job,
                                          sn_task task);

/* Waits for the task and for any completion of the job's on another thread. */
SNUG_MUST_CHECK snug_status sn_job_wait(sn_workers *workers, sn_job *job);

/* The same, before the job's memory is freed. */
void sn_job_forget(sn_workers *workers, sn_job *job);
