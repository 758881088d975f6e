/* Creates and releases runtimes, and serves their simple calls. */
#include "runtime/engine/runtime.h"

#include <malloc.h>

#include "runtime/memory/allocate.h"
#include "runtime/memory/transfer.h"

#define DEFAULT_LANES 8
#define MAX_LANES 256
#define DEFAULT_IDLE_TIMEOUT_MS 30000

static snug_status check_options(const snug_runtime_options *options) {
    if (options->threads < 0) {
        return sn_fail(SNUG_INVALID_ARGUMENT, "threads is %d: expected 1 or more, or 0 for all",
                       options->threads);
    }
    if (options->lanes < 0 || options->lanes > MAX_LANES) {
        return sn_fail(SNUG_INVALID_ARGUMENT, "lanes is %d: expected 1 to %d, or 0 for %d",
                       options->lanes, MAX_LANES, DEFAULT_LANES);
    }
    const snug_allocator *allocator = &options->scratch_allocator;
    if ((allocator->allocate == NULL) != (allocator->release == NULL)) {
        return sn_fail(SNUG_INVALID_ARGUMENT, "a scratch allocator needs both of its functions");
    }
    return SNUG_OK;
}

static snug_status start(snug_runtime *runtime, const snug_runtime_options *options) {
    SN_TRY(sn_cache_open(&runtime->cache, options));
    snug_runtime_options complete = *options;
    complete.cache_dir = runtime->cache.folder;
    complete.idle_timeout_ms =
        options->idle_timeout_ms != 0 ? options->idle_timeout_ms : DEFAULT_IDLE_TIMEOUT_MS;
    SN_TRY(sn_open_device(&complete, &runtime->opened));
    runtime->device = runtime->opened.device;
    if (!runtime->device->is_host) {
        sn_background_watch_exit();
    }
    return sn_pool_open(&runtime->pool, runtime->device, &complete);
}

snug_status snug_runtime_create(const snug_runtime_options *given, snug_runtime **result) {
    SN_REQUIRE(result);
    *result = NULL;
    snug_runtime_options options;
    SN_TRY(sn_read_sized(&options, sizeof options, given));
    SN_TRY(check_options(&options));
    snug_runtime *runtime = sn_alloc(1, sizeof *runtime);
    if (runtime == NULL) {
        return sn_fail_host_memory();
    }
    atomic_init(&runtime->references, 1);
    sn_background_open(&runtime->background);
    options.lanes = options.lanes > 0 ? options.lanes : DEFAULT_LANES;
    sn_workers_open(&runtime->workers, (size_t)options.lanes);
    snug_status status = start(runtime, &options);
    if (status != SNUG_OK) {
        snug_runtime_release(runtime);
        return status;
    }
    *result = runtime;
    return SNUG_OK;
}

snug_runtime *sn_runtime_retain(snug_runtime *runtime) {
    atomic_fetch_add(&runtime->references, 1);
    return runtime;
}

void snug_runtime_release(snug_runtime *runtime) {
    if (runtime == NULL || atomic_fetch_sub(&runtime->references, 1) > 1) {
        return;
    }
    sn_workers_close(&runtime->workers);
    sn_background_close(&runtime->background);
    if (runtime->device != NULL) {
        sn_pool_close(&runtime->pool);
        runtime->device->backend->close(runtime->device);
    }
    sn_free(runtime->cache.folder);
    sn_free(runtime->opened.reason);
    sn_free(runtime);
}

snug_status snug_runtime_device(const snug_runtime *runtime, snug_device_info *info) {
    SN_REQUIRE(runtime);
    SN_REQUIRE(info);
    snug_device_info ours = {
        .device = runtime->opened.name,
        .description = runtime->device->description,
        .reason = runtime->opened.reason != NULL ? runtime->opened.reason : "",
        .ordinal = runtime->device->ordinal,
        .threads = runtime->device->threads,
        .is_host = runtime->device->is_host,
    };
    return sn_write_sized(info, &ours, sizeof ours);
}

snug_status snug_runtime_memory(snug_runtime *runtime, snug_memory *memory) {
    SN_REQUIRE(runtime);
    SN_REQUIRE(memory);
    snug_memory ours = sn_pool_usage(&runtime->pool);
    return sn_write_sized(memory, &ours, sizeof ours);
}

/* What loading and planning freed stays with the C library until it is asked. */
static void trim_heap(void) {
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}

void snug_runtime_trim(snug_runtime *runtime) {
    if (runtime == NULL) {
        return;
    }
    sn_background_withdraw(runtime, NULL);
    sn_release_idle_memory(&runtime->pool);
    /* If another allocator, such as jemalloc, replaces glibc's, the first call sets up glibc's heap
     * without a lock, and a second one meanwhile would crash. */
    static pthread_once_t first_trim = PTHREAD_ONCE_INIT;
    pthread_once(&first_trim, trim_heap);
    trim_heap();
}

snug_status snug_runtime_allocate(snug_runtime *runtime, size_t bytes, snug_stream stream,
                                  void **memory) {
    SN_REQUIRE(runtime);
    SN_REQUIRE(memory);
    *memory = NULL;
    return sn_allocate(&runtime->pool, bytes, stream, memory);
}

void snug_runtime_free(snug_runtime *runtime, void *memory, snug_stream stream) {
    if (runtime != NULL && memory != NULL) {
        sn_buffers_free(&runtime->pool, memory, stream);
    }
}

snug_status snug_runtime_copy(snug_runtime *runtime, void *destination, const void *source,
                              size_t bytes, snug_stream stream) {
    SN_REQUIRE(runtime);
    if (bytes == 0) {
        return snug_runtime_synchronize(runtime, stream);
    }
    SN_REQUIRE(destination);
    SN_REQUIRE(source);
    if (bytes > SN_MAX_BYTES) {
        return sn_fail(SNUG_INVALID_ARGUMENT, "%zu bytes are too many to copy", bytes);
    }
    return sn_copy_and_wait(&runtime->pool.pinned, stream, destination, source, bytes);
}

snug_status snug_runtime_synchronize(snug_runtime *runtime, snug_stream stream) {
    SN_REQUIRE(runtime);
    return sn_wait_stream(runtime->device, stream);
}

/* A lost device fails every wait, and this stream is never captured. */
snug_status snug_runtime_health(snug_runtime *runtime) {
    SN_REQUIRE(runtime);
    return snug_runtime_synchronize(runtime, runtime->pool.weight_stream);
}

snug_status snug_runtime_order(snug_runtime *runtime, snug_stream producer, snug_stream waiter) {
    SN_REQUIRE(runtime);
    sn_device *device = runtime->device;
    if (device->is_host || producer == waiter) {
        return SNUG_OK;
    }
    /* A capture cannot depend on an event from outside it. */
    if (sn_is_captured(device, waiter) && !sn_is_captured(device, producer)) {
        return sn_wait_stream(device, producer);
    }
    sn_event *event = NULL;
    SN_TRY(device->backend->create_event(device, false, &event));
    snug_status status = device->backend->record_event(device, event, producer);
    if (status == SNUG_OK) {
        status = device->backend->order_after(device, waiter, event);
    }
    device->backend->destroy_event(device, event);
    return status;
}
