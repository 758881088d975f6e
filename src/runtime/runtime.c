/* Creates and releases runtimes, and serves their simple calls. */
#include "runtime/runtime.h"

#include "runtime/transfer.h"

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
    snug_runtime_options for_device = *options;
    for_device.cache_dir = runtime->cache.folder;
    SN_TRY(sn_open_device(&for_device, &runtime->opened));
    sn_device *device = runtime->opened.device;
    runtime->device = device;
    runtime->pinned.device = device;
    runtime->budget = options->budget;
    runtime->limit = SN_MIN(device->capacity, options->budget > 0 ? options->budget : SN_MAX_BYTES);
    runtime->allocator = options->scratch_allocator;
    size_t lane_count = options->lanes > 0 ? (size_t)options->lanes : DEFAULT_LANES;
    runtime->lanes = sn_alloc(lane_count, sizeof *runtime->lanes);
    if (runtime->lanes == NULL) {
        return sn_fail_host_memory();
    }
    runtime->lane_count = lane_count;
    if (!device->is_host) {
        sn_background_watch_exit();
        SN_TRY(device->backend->create_stream(device, &runtime->weight_stream));
    }
    return sn_housekeeper_start(runtime, options->idle_timeout_ms != 0 ? options->idle_timeout_ms
                                                                       : DEFAULT_IDLE_TIMEOUT_MS);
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
    pthread_mutex_init(&runtime->lock, NULL);
    pthread_mutex_init(&runtime->pinned.lock, NULL);
    sn_condition_init(&runtime->changed);
    sn_workers_open(&runtime->workers);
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

static void close_device(snug_runtime *runtime) {
    sn_device *device = runtime->device;
    sn_background_stop(runtime);
    sn_housekeeper_stop(runtime);
    sn_release_idle_memory(runtime);
    sn_buffers_close(runtime);
    for (size_t i = 0; i < runtime->lane_count; i++) {
        sn_lane_close(runtime, &runtime->lanes[i]);
    }
    if (runtime->weight_stream != NULL) {
        device->backend->destroy_stream(device, runtime->weight_stream);
    }
    sn_pinned_close(&runtime->pinned);
    device->backend->close(device);
}

void snug_runtime_release(snug_runtime *runtime) {
    if (runtime == NULL || atomic_fetch_sub(&runtime->references, 1) > 1) {
        return;
    }
    sn_workers_close(&runtime->workers);
    if (runtime->device != NULL) {
        close_device(runtime);
    }
    pthread_cond_destroy(&runtime->changed);
    pthread_mutex_destroy(&runtime->pinned.lock);
    pthread_mutex_destroy(&runtime->lock);
    sn_vector_release(&runtime->replays.scripts);
    sn_vector_release(&runtime->residencies);
    sn_vector_release(&runtime->loans);
    sn_free(runtime->lanes);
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
    sn_lock(runtime);
    snug_memory ours = {
        .weights = runtime->held[SN_ACCOUNT_WEIGHTS],
        .scratch = runtime->held[SN_ACCOUNT_SCRATCH],
        .buffers = runtime->held[SN_ACCOUNT_BUFFERS],
        .total = sn_held(runtime),
        .peak = SN_MAX(runtime->peak, sn_held(runtime)),
        .budget = runtime->budget,
        .replays = runtime->replays.bytes,
    };
    sn_unlock(runtime);
    return sn_write_sized(memory, &ours, sizeof ours);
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
    return sn_copy_and_wait(&runtime->pinned, stream, destination, source, bytes);
}

snug_status snug_runtime_synchronize(snug_runtime *runtime, snug_stream stream) {
    SN_REQUIRE(runtime);
    sn_device *device = runtime->device;
    return device->is_host ? SNUG_OK : device->backend->wait_stream(device, stream);
}

/* A lost device fails every wait, and this stream is never captured. */
snug_status snug_runtime_health(snug_runtime *runtime) {
    SN_REQUIRE(runtime);
    return snug_runtime_synchronize(runtime, runtime->weight_stream);
}

snug_status snug_runtime_order(snug_runtime *runtime, snug_stream producer, snug_stream waiter) {
    SN_REQUIRE(runtime);
    sn_device *device = runtime->device;
    if (device->is_host || producer == waiter) {
        return SNUG_OK;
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
