/* The requests that wait for one version of a model, in the order in which they are to run: by
 * Triton's priority level, and within a level by arrival. The scheduler's lock guards it. */
#pragma once

#include "core/config.h"
#include "core/statistics.h"
#include "support/batch.h"

/* Whoever waits for a request's answer. */
typedef struct caller {
    bool (*has_left)(const void *user); /* must not wait; any thread may call it */
    const void *user;
} caller;

typedef enum job_state {
    JOB_QUEUED,
    JOB_TAKEN,
    JOB_DONE,
} job_state;

/* One request's passage through the scheduler. */
typedef struct job {
    batch_member member;
    int64_t counted_rows; /* as statistics count them */
    int64_t priority;     /* as the client gave it, or 0 */
    int64_t timeout_ns;   /* likewise; the scheduler makes it the one in force */
    int64_t latest;       /* a moment at which it fails whatever its queue's policy, or 0 */
    caller from;

    int64_t decoding_ns; /* spent on its pictures, after it was admitted */

    int64_t phase_ns[PHASE_COUNT];

    size_t cost; /* the bytes of its inputs */
    int64_t level;
    int64_t arrival;
    int64_t deadline;
    int64_t demotion; /* when it falls behind the punctual requests of its level */
    bool is_late;
    job_state state;
    int64_t waited_ns; /* in the runtime, for a lane, memory or weights */
    pthread_cond_t wake;
    struct job *next; /* in the queue */
} job;

typedef struct job_queue {
    job *first;
    atomic_int_fast64_t length; /* may be read without the lock */
} job_queue;

void enqueue_job(job_queue *queue, job *work);
void remove_job(job_queue *queue, job *work);
int64_t count_at_level(const job_queue *queue, int64_t level);

/* How a model's requests may be merged. */
typedef struct batch_rules {
    const signature *form;
    const batching_config *config;
    int64_t most_rows; /* 0 if never */
} batch_rules;

/* A batch that could leave the queue now: `leader`, and those up to `last` that can join it. */
typedef struct batch_choice {
    job *leader;
    size_t most_cost; /* of any one member */
    job *last;
    bool is_ripe; /* waiting would not improve it */
} batch_choice;

/* Fills in `last` and `is_ripe`. */
void choose_batch(const batch_rules *rules, batch_choice *choice);

/* Takes the chosen jobs out of the queue, and links them as the members of a batch. */
void take_batch(const batch_rules *rules, const batch_choice *choice, job_queue *queue);
