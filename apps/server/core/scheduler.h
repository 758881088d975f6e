/* One version's queue, and the engines that serve it.
 *
 * It has no threads. Each request waits on its transport's thread, and the first in the queue, once
 * a context is free, takes the queued requests of its shape and runs them. So an idle server hands
 * nothing over, and a busy one batches whatever came while the contexts were in use.
 *
 * Each instance has one context more, for overtaking. While the others are all busy, it takes the
 * smallest request that is much smaller than one which is running, or of a higher priority. The
 * other contexts keep to the queue's order, so a large request is never starved by small ones. */
#pragma once

#include "core/host.h"
#include "core/queue.h"

/* A context, and the batch that it is running. */
typedef struct run_slot {
    snug_context *context;
    bool is_busy;
    size_t cost;   /* of the batch's leader */
    int64_t level; /* likewise */
} run_slot;

/* An engine on one device. */
typedef struct instance {
    device *place;
    snug_engine *engine;
    int64_t count;   /* as instance_group has it */
    run_slot *slots; /* the last is for overtaking */
    size_t slot_count;
} instance;

typedef struct scheduler {
    model_host *host;
    batch_rules rules;
    statistics *counters;
    instance *instances;
    size_t instance_count;

    pthread_mutex_t lock; /* guards the rest, and the slots */
    job_queue waiting;
    size_t turn;
} scheduler;

/* Gives an instance that has its engine the contexts for its count. */
bool add_contexts(instance *target);
void release_instance(instance *target);

/* The policy of a priority level, with the server's options for what the config leaves out. */
queue_policy policy_in_force(const scheduler *queue, int64_t level);

/* Runs a job at once on an instance that is not serving yet, and keeps and counts nothing. */
bool run_unqueued(scheduler *queue, const instance *target, job *work);

/* Gives a job its level and starts its clock. */
void admit_job(const scheduler *queue, job *work);

/* False, with a problem, once its deadline has passed or its client has gone. */
bool is_still_wanted(const job *work);

/* For an admitted job. Returns when it has run or been refused. */
bool schedule(scheduler *queue, job *work);
