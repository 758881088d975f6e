/* The server's devices: one runtime, and so one pool and one budget, for each. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "base/problem.h"

typedef struct device {
    snug_runtime *runtime;
    snug_device_info info;
    bool is_listed;     /* false for a CPU that only KIND_CPU models asked for */
    atomic_int running; /* batches */
    atomic_bool is_lost;
    _Atomic(struct device *) next;
} device;

/* The list only grows, so any thread may walk it. */
typedef struct devices {
    _Atomic(device *) first;
    snug_runtime_options options;
    pthread_mutex_t lock;
} devices;

/* `options->device` is a list with commas, or "all". Close the set even after a failure, whose
 * status is HTTP_BAD_REQUEST if the list is at fault. */
bool open_devices(devices *set, const snug_runtime_options *options);
void close_devices(devices *set);

/* Opens the CPU unless it is open. */
bool ensure_cpu(devices *set);

/* Like `accepted`, for a call that used the device. A failure makes it ask if the device is lost.
 */
bool accepted_on(device *place, snug_status status);

/* False, with a problem, once any device is known to be lost. */
bool check_devices(const devices *set);
