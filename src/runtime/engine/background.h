/* The thread that tunes recurring shapes, so that no request waits for it. */
#pragma once

#include <pthread.h>
#include <sys/types.h>

#include "base/vector.h"

struct sn_plan_entry;
struct sn_plan_version;

/* It holds references to the entry and the version, but none to the engine, which withdraws its
 * jobs before it goes. */
typedef struct sn_tuning_job {
    snug_engine *engine;
    struct sn_plan_entry *entry;
    struct sn_plan_version *version;
    bool is_withdrawn;
} sn_tuning_job;

/* The thread starts with the first job. */
typedef struct sn_background {
    pthread_mutex_t lock; /* guards the rest */
    pthread_t thread;
    pthread_cond_t changed;
    pid_t process; /* in which the thread runs; 0 if there is none */
    SN_VECTOR(sn_tuning_job) jobs;
    sn_tuning_job current; /* its engine is NULL between jobs */
    bool stopping;
} sn_background;

/* Call when a runtime is made, so that the program's exit waits for the kernel being tuned. */
void sn_background_watch_exit(void);

/* For the thread, between kernels: true if a request waits for memory or a lane, or the job has
 * been withdrawn. */
bool sn_background_must_yield(snug_runtime *runtime);

/* Puts off the jobs of `engine`, or all with NULL, until their shapes run again. On return they
 * hold no memory. */
void sn_background_withdraw(snug_runtime *runtime, const snug_engine *engine);

void sn_background_open(sn_background *self);
void sn_background_close(sn_background *self);
