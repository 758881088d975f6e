/* The runtime of each device. All the models that a process runs on a device share it, and so its
 * memory pool and its budget. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "support/problem.h"

typedef struct device {
    snug_runtime *runtime;
    snug_device_info info;
    snug_runtime_options options; /* that it was opened with; the strings are its own */
    size_t users;                 /* under the set's lock */
    atomic_int running;           /* batches */
    atomic_bool is_lost;
    _Atomic(struct device *) next;
} device;

/* In order of opening. Any thread may walk the list, as long as none leaves a device. */
typedef struct device_set {
    pthread_mutex_t lock;
    _Atomic(device *) first;
} device_set;

#define EMPTY_DEVICE_SET                                                                           \
    { .lock = PTHREAD_MUTEX_INITIALIZER }

/* Gives the device that the options name, and opens it with them unless it is open already. */
bool join_device(device_set *set, const snug_runtime_options *options, device **joined);

/* The device closes when the last who joined it has left. */
void leave_device(device_set *set, device *joined);
void close_devices(device_set *set);

/* The name of an option that `wishes` sets and that differs in `actual`, or NULL. */
const char *unmet_option(const snug_runtime_options *wishes, const snug_runtime_options *actual);

/* After a failure on the device: asks whether it is lost for good, and if so notes that and makes
 * it the problem. Always false. */
bool check_for_loss(device *place);

/* Like `accepted`, for a call that used the device. */
bool accepted_on(device *place, snug_status status);

/* A run of bytes in the memory of the host or of a GPU. */
typedef struct piece {
    char *data;
    size_t bytes;
    device *holder; /* NULL for the host */
} piece;

/* Copies all of `source` to the start of `target`, and returns when that is done. */
bool copy_piece(piece target, piece source);

/* Memory of a GPU, within its budget. Freeing accepts a piece that has no data. */
bool allocate_piece(device *holder, size_t bytes, piece *result);
void free_piece(piece *memory);
