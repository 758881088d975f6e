/* Sharing a loop among a device's threads, which are OpenMP's, as oneDNN's are. */
#pragma once

#include "backend/backend.h"
#include "backend/divide.h"

/* `worker` is below sn_cpu_workers of the same loop, and no two threads have the same. */
typedef void (*sn_cpu_body)(const void *context, int64_t begin, int64_t end, int worker);

/* How many threads a loop gets. `cost` is roughly the cycles that one item takes: a loop too
 * short to repay waking the others stays on the calling thread. */
int sn_cpu_workers(const sn_device *device, int64_t count, double cost);

/* Calls `body` on ranges that cover [0, count), and returns when all are done. */
void sn_cpu_parallel(const sn_device *device, int64_t count, double cost, sn_cpu_body body,
                     const void *context);

/* The pieces of a loop that are still to be done. Each worker starts on an equal range of them, and
 * one that finishes early takes from the end of its neighbours' ranges: cores differ in speed, by
 * design or because they are shared. What a piece computes must not depend on who takes it. */
typedef struct sn_cpu_queue sn_cpu_queue;

/* Must call sn_cpu_take until that returns false. */
typedef void (*sn_cpu_taker)(const void *context, sn_cpu_queue *queue, int worker);

/* Runs `taker` on up to `workers` threads, and returns when all pieces are done. */
void sn_cpu_share_out(const sn_device *device, int workers, int64_t pieces, sn_cpu_taker taker,
                      const void *context);

bool sn_cpu_take(sn_cpu_queue *queue, int64_t *piece);

/* A smaller piece would not repay its taking, and a worker needs no more than so many. */
#define SN_LEAST_PIECE_CYCLES 16000.0
#define SN_PIECES_PER_WORKER 16

/* The processors that the affinity mask and the control group's quota allow. */
int sn_cpu_available_threads(void);

/* Lets a child of fork start threads of its own. May be called any number of times. */
void sn_cpu_allow_fork(void);

/* Where part `index` starts when `count` items are cut into `parts` nearly equal ranges. */
static inline int64_t sn_share_start(int64_t count, int64_t parts, int64_t index) {
    return count / parts * index + SN_MIN(index, count % parts);
}
