/* Runs one or more requests of equal shapes as one. */
#pragma once

#include "models/devices.h"
#include "models/signature.h"
#include "models/statistics.h"

/* A run's outputs, which its requests share. */
typedef struct results results;

typedef enum job_state {
    JOB_QUEUED,
    JOB_TAKEN,
    JOB_DONE,
} job_state;

/* Whoever waits for a job's answer. */
typedef struct caller {
    bool (*has_left)(const void *user); /* must not wait */
    const void *user;
} caller;

/* One request's passage through the scheduler. */
typedef struct job {
    const snug_tensor *inputs; /* in the signature's order, with the engine's shapes */
    int64_t rows;              /* as statistics count them */
    int64_t timeout_ns;        /* 0 for the model's */
    caller from;

    results *outcome; /* NULL if it failed; release it */
    problem failure;
    int64_t phase_ns[PHASE_COUNT];

    int64_t mergeable_rows; /* 0 if it must run alone */
    int64_t first_row;      /* in a merged run; else -1 */
    int64_t arrival;
    job_state state;
    pthread_cond_t wake;
    struct job *next;
} job;

typedef struct runner {
    const signature *form;
    statistics *counters;
    device *place;
    snug_context *context;
} runner;

/* Gives every job of the list an outcome or a failure that is its own. */
void run_batch(const runner *with, job *first);

/* The job's rows of an output, with the engine's shape. */
snug_tensor job_output(const job *done, const port *output);

void release_results(results *outcome);
