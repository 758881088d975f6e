/* What tests may do to the test back end: a device that behaves like a GPU and is stricter.
 *
 * The host faults if it touches a device address, streams finish late, and pages are poisoned
 * whenever they are mapped. Breaking a rule of backend.h ruins the device, as it would a CUDA
 * context: no more work runs, and every wait reports the rule. A test of a whole program names a
 * file in $SNUG_TEST_RUIN_FILE, and ruins the device by creating it. */
#pragma once

#include "backend/backend.h"

typedef struct sn_test_counts {
    size_t bytes; /* of pages that exist */
    size_t peak_bytes;
    size_t handles;
    size_t handles_created;
    size_t reservations;
    size_t pinned_bytes;
    size_t events;
    size_t replays;
    size_t captures;
    size_t launches; /* element functions submitted one by one */
    size_t plays;    /* calls of replay */
    size_t executed; /* element functions that have run, replayed ones included */
    size_t executed_by_kind[SN_STREAM_KIND_COUNT];
    size_t crowded_requests;
    size_t open_ranges; /* for profilers */
    size_t ranges;
    size_t tunings; /* steps */
    size_t waits;   /* calls of wait_stream and wait_event */
} sn_test_counts;

typedef struct sn_test_backend {
    sn_backend backend;

    /* A held stream starts no more work. NULL is the default stream. */
    void (*hold)(sn_device *device, snug_stream stream, bool held);

    /* create_pages fails beyond this, as if another process had taken the rest. */
    void (*limit_memory)(sn_device *device, size_t bytes);

    /* Loading and launching kernels fail unless this much of that limit is free. */
    void (*need_headroom)(sn_device *device, size_t bytes);

    /* Fails the nth call from now, counting from 1. */
    void (*fail_create_pages)(sn_device *device, int nth);
    void (*fail_captures)(sn_device *device, bool fail);

    /* Engines loaded from now on get a kernel for LogSoftmax whose tuning overwrites its input and
     * output. Once any step has been tuned, new plans ask for this much more workspace. */
    void (*offer_tuning)(sn_device *device, size_t workspace);

    /* Once that kernel has been tuned, it is a library's, which must stay out of graphs. */
    void (*tune_to_library)(sn_device *device);

    /* Engines loaded from now on want the constants of two-input Pointwise nodes in this layout. */
    void (*want_layout)(sn_device *device, sn_layout layout);

    /* While held, tuning a step is counted but does not return. */
    void (*hold_tuning)(sn_device *device, bool held);

    sn_test_counts (*count)(sn_device *device);
} sn_test_backend;

static inline const sn_test_backend *sn_test_hooks(const sn_device *device) {
    return (const sn_test_backend *)device->backend;
}
