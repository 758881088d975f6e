/* The thread that gives idle memory back after the runtime's idle timeout. */
#pragma once

#include <sys/types.h>

#include "base/memory.h"
#include "base/thread.h"

typedef struct sn_pool sn_pool;

/* Memory's age counts the housekeeper's rounds since its last use; older than this, it goes. */
#define SN_ROUNDS_PER_TIMEOUT 4

/* `is_releasing` and `stopping` are guarded by the pool's lock; the rest is constant. */
typedef struct sn_housekeeper {
    pthread_t thread;
    pthread_cond_t wake;
    pid_t process; /* in which the thread runs; 0 if there is none */
    int64_t timeout_ms;
    bool is_releasing; /* what it has taken in hand is out of a trim's sight, but still held */
    bool stopping;
} sn_housekeeper;

SNUG_MUST_CHECK snug_status sn_housekeeper_start(sn_pool *pool, int64_t timeout_ms);
void sn_housekeeper_stop(sn_pool *pool);

/* Waits for enqueued work, then releases the scratch and the buffers that nobody holds. */
void sn_release_idle_memory(sn_pool *pool);
