/* Sharing a loop among a device's threads, which are OpenMP's, as oneDNN's are. */
#pragma once

#include "backend/backend.h"

/* `worker` is below sn_cpu_workers of the same loop, and no two threads have the same. */
typedef void (*sn_cpu_body)(const void *context, int64_t begin, int64_t end, int worker);

/* How many threads a loop gets. `cost` is roughly the cycles that one item takes: a loop too
 * short to repay waking the others stays on the calling thread. */
int sn_cpu_workers(const sn_device *device, int64_t count, double cost);

/* Calls `body` on ranges that cover [0, count), and returns when all are done. */
void sn_cpu_parallel(const sn_device *device, int64_t count, double cost, sn_cpu_body body,
                     const void *context);

/* The processors that the affinity mask and the control group's quota allow. */
int sn_cpu_available_threads(void);

/* Lets a child of fork start threads of its own. May be called any number of times. */
void sn_cpu_allow_fork(void);

static inline int64_t sn_divide_up(int64_t count, int64_t size) {
    return (count + size - 1) / size;
}

/* Where part `index` starts when `count` items are cut into `parts` nearly equal ranges. */
static inline int64_t sn_share_start(int64_t count, int64_t parts, int64_t index) {
    return count / parts * index + SN_MIN(index, count % parts);
}
