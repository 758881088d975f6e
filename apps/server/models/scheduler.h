/* One version's queue, and the engines that serve it.
 *
 * It has no threads. Each request waits on its connection's thread, and the oldest one, once a
 * context is free, takes the queued requests of its shape and runs them. So an idle server hands
 * nothing over, and a busy one batches whatever came while the contexts were in use. */
#pragma once

#include "models/batch.h"

/* An engine on one device. */
typedef struct instance {
    device *place;
    snug_engine *engine;
    int64_t count; /* as instance_group has it */
    snug_context **idle;
    size_t idle_count;
} instance;

typedef struct scheduler {
    const signature *form;
    const batching_config *batching;
    statistics *counters;
    const atomic_bool *draining; /* once set, nobody waits for a batch to fill */
    int64_t max_queue;
    int64_t timeout_ns;
    instance *instances;
    size_t instance_count;

    pthread_mutex_t lock;
    job *oldest;
    atomic_int_fast64_t waiting;
    size_t turn;
} scheduler;

/* Gives an instance that has its engine the contexts for its count. */
bool add_contexts(instance *target);
void release_instance(instance *target);

/* Returns when the job has run or been refused. */
bool schedule(scheduler *queue, job *work);
