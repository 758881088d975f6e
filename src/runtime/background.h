/* The thread that tunes recurring shapes, so that no request waits for it. */
#pragma once

#include <pthread.h>
#include <sys/types.h>

#include "base/vector.h"

struct sn_entry;
struct sn_edition;

/* It holds references to the entry and the edition, but none to the engine, which withdraws its
 * jobs before it goes. */
typedef struct sn_tuning_job {
    snug_engine *engine;
    struct sn_entry *entry;
    struct sn_edition *edition;
    bool is_withdrawn;
} sn_tuning_job;

/* Guarded by the runtime's lock. Zero is a thread that has not been needed yet. */
typedef struct sn_background {
    pthread_t thread;
    pthread_cond_t changed;
    pid_t process; /* in which the thread runs; 0 if there is none */
    SN_VECTOR(sn_tuning_job) jobs;
    sn_tuning_job current; /* its engine is NULL between jobs */
    bool stopping;
} sn_background;

/* Call when a runtime is made, so that the program's exit waits for the kernel being tuned. */
void sn_background_watch_exit(void);

/* False if the runtime tunes within requests. A full queue postpones the job. */
bool sn_background_offer(snug_runtime *runtime, sn_tuning_job job);

/* For the thread, between kernels: true if a request waits for memory or a lane, or the job has
 * been withdrawn. */
bool sn_background_must_yield(snug_runtime *runtime);

/* Puts off the jobs of `engine`, or all with NULL, until their shapes run again. On return they
 * hold no memory. */
void sn_background_withdraw(snug_runtime *runtime, const snug_engine *engine);

void sn_background_stop(snug_runtime *runtime);
