/* Wraps the CUDA back end's table. */
#include "support/cuda_hooks.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>

#include "base/map.h"
#include "support/check.h"

static const sn_backend *real;
static sn_test_backend wrapped;

/* The lock guards the rest. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static sn_test_counts counts;
static size_t memory_limit;
static bool graphs_fail;
static sn_map gates; /* from a held stream to the pinned word that it waits for */
static SN_VECTOR(void *) spent_gates;

#define COUNT(change)                                                                              \
    do {                                                                                           \
        pthread_mutex_lock(&lock);                                                                 \
        counts.change;                                                                             \
        counts.peak_bytes = SN_MAX(counts.peak_bytes, counts.bytes);                               \
        pthread_mutex_unlock(&lock);                                                               \
    } while (0)

/* Loading a kernel waits for every stream, and streams that share a connection wait for each
 * other. Either would never end beside a held stream. */
void prepare_for_cuda(void) {
    setenv("CUDA_MODULE_LOADING", "EAGER", 1);
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 1);
}

static sn_test_counts count(sn_device *device) {
    (void)device;
    pthread_mutex_lock(&lock);
    sn_test_counts now = counts;
    pthread_mutex_unlock(&lock);
    return now;
}

static snug_status reserve(sn_device *device, size_t size, void **address) {
    SN_TRY(real->reserve(device, size, address));
    COUNT(reservations++);
    return SNUG_OK;
}

static void unreserve(sn_device *device, void *address, size_t size) {
    real->unreserve(device, address, size);
    COUNT(reservations--);
}

static snug_status map(sn_device *device, void *address, size_t size, sn_pages *pages) {
    pthread_mutex_lock(&lock);
    bool fits = counts.bytes + size <= memory_limit;
    pthread_mutex_unlock(&lock);
    SN_TRY(fits ? real->map(device, address, size, pages)
                : sn_fail(SNUG_OUT_OF_MEMORY, "the device is full"));
    COUNT(bytes += size);
    COUNT(handles_created++);
    return SNUG_OK;
}

static void unmap(sn_device *device, void *address, size_t size) {
    real->unmap(device, address, size);
    COUNT(bytes -= size);
}

static snug_status wait_stream(sn_device *device, snug_stream stream) {
    COUNT(waits++);
    return real->wait_stream(device, stream);
}

static snug_status wait_event(sn_device *device, sn_event *event) {
    COUNT(waits++);
    return real->wait_event(device, event);
}

static snug_status end_graph(sn_device *device, snug_stream stream, sn_graph_exec **graph) {
    COUNT(captures++);
    SN_TRY(real->end_graph(device, stream, graph));
    if (graphs_fail) {
        real->destroy_graph(device, *graph);
        return sn_fail(SNUG_DEVICE_ERROR, "the graph was refused");
    }
    COUNT(replays++);
    return SNUG_OK;
}

static snug_status launch_graph(sn_device *device, sn_graph_exec *graph, snug_stream stream) {
    COUNT(plays++);
    return real->launch_graph(device, graph, stream);
}

static void destroy_graph(sn_device *device, sn_graph_exec *graph) {
    real->destroy_graph(device, graph);
    COUNT(replays--);
}

static void close_device(sn_device *device) {
    for (size_t i = 0; i < spent_gates.count; i++) {
        real->free_pinned(device, spent_gates.items[i]);
    }
    sn_vector_release(&spent_gates);
    sn_map_release(&gates, NULL);
    real->close(device);
}

/* A held stream waits until a word in pinned memory is at least 1. */
static void hold(sn_device *device, snug_stream stream, bool held) {
    void *gate = sn_map_remove(&gates, (void *)&stream, sizeof stream);
    if (gate != NULL) {
        *(volatile uint32_t *)gate = 1;
    }
    if (!held) {
        return;
    }
    int (*wait_for_value)(snug_stream, void *, uint32_t, unsigned) = NULL;
    *(void **)&wait_for_value = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuStreamWaitValue32_v2");
    assert_non_null(wait_for_value);
    assert_ok(real->allocate_pinned(device, sizeof(uint32_t), &gate));
    assert_ok(sn_vector_push(&spent_gates, gate));
    assert_ok(sn_map_put(&gates, (void *)&stream, sizeof stream, gate));
    *(volatile uint32_t *)gate = 0;
    real->begin_calls(device);
    int result = wait_for_value(stream, gate, 1, 0);
    real->end_calls(device);
    assert_int_equal(result, 0);
}

static void limit_memory(sn_device *device, size_t bytes) {
    (void)device;
    pthread_mutex_lock(&lock);
    memory_limit = bytes;
    pthread_mutex_unlock(&lock);
}

static void fail_captures(sn_device *device, bool fail) {
    (void)device;
    graphs_fail = fail;
}

/* A GPU has kernels of its own to tune. */
static void offer_tuning(sn_device *device, size_t workspace) {
    (void)device;
    (void)workspace;
}

void add_cuda_hooks(sn_device *device) {
    real = device->backend;
    counts = (sn_test_counts){0};
    memory_limit = SIZE_MAX;
    graphs_fail = false;
    wrapped = (sn_test_backend){.backend = *real,
                                .hold = hold,
                                .limit_memory = limit_memory,
                                .fail_captures = fail_captures,
                                .offer_tuning = offer_tuning,
                                .count = count};
    wrapped.backend.close = close_device;
    wrapped.backend.reserve = reserve;
    wrapped.backend.unreserve = unreserve;
    wrapped.backend.map = map;
    wrapped.backend.unmap = unmap;
    wrapped.backend.wait_stream = wait_stream;
    wrapped.backend.wait_event = wait_event;
    wrapped.backend.end_graph = end_graph;
    wrapped.backend.launch_graph = launch_graph;
    wrapped.backend.destroy_graph = destroy_graph;
    device->backend = &wrapped.backend;
}
