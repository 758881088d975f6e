/* Where every kernel of ours reaches the driver. For C and C++.
 *
 * The device's context is current (sn_cuda_enter). */
#pragma once

#include "base/status.h"

typedef struct sn_cuda_launch_config {
    void *function; /* a CUfunction */
    unsigned blocks[3];
    unsigned threads[3];
    unsigned shared_bytes;
    bool overlaps; /* programmatic dependent launch: it starts while the one before still runs */
    bool is_clustered; /* blocks that differ only in y run together */
    void **arguments;  /* the address of each */
} sn_cuda_launch_config;

/* Launches the kernel, or adds it to the graph that this thread is building. */
SNUG_MUST_CHECK snug_status sn_cuda_launch(const sn_cuda_launch_config *config, snug_stream stream);

/* A number for the device whose context is current. No other device in the process has had it. */
uint64_t sn_cuda_current_serial(void);

/* Lowers each to the limit of that device, if there is one, which may be imitating another. */
void sn_cuda_apply_limits(int *multiprocessors, int *shared_bytes);

/* How many multiprocessors the kernels on this stream may use. */
int sn_cuda_multiprocessors_of(snug_stream stream);

/* True if this thread's request shares the device with several others (backend.h, set_crowded). */
bool sn_cuda_is_crowded(void);
