/* The test device's copies, launches and replays.
 *
 * An element function's arguments are opaque, so every aligned word in them that points into a
 * region is taken for an address and redirected to the region's shadow. */
#include <string.h>

#include "backend/test/device.h"
#include "ops/elements.h"
#include "ops/evaluate.h"

typedef struct copy_arguments {
    void *to;
    const void *from;
} copy_arguments;

static void run_copy(const sn_test_work *work) {
    const copy_arguments *arguments = (const void *)work->arguments;
    memcpy(arguments->to, arguments->from, (size_t)work->count);
}

static void run_elements(const sn_test_work *work) {
    sn_element_run(work->element, work->arguments, 0, work->count);
}

static sn_test_work *create_work(const sn_test_work *header, const void *arguments) {
    sn_test_work *work = sn_alloc(1, sizeof *work + header->size);
    if (work != NULL) {
        *work = *header;
        memcpy(work->arguments, arguments, header->size);
    }
    return work;
}

static snug_status redirect_addresses(sn_test_work *work) {
    for (size_t at = 0; at + sizeof(char *) <= work->size; at += sizeof(char *)) {
        char *pointer;
        memcpy(&pointer, work->arguments + at, sizeof pointer);
        sn_test_region *region = pointer != NULL ? sn_test_find_region(pointer) : NULL;
        if (region != NULL) {
            SN_TRY(sn_vector_push(&work->regions, region));
            pointer = region->shadow + (pointer - region->address);
            memcpy(work->arguments + at, &pointer, sizeof pointer);
        }
    }
    for (size_t i = 0; i < work->regions.count; i++) {
        work->regions.items[i]->queued++;
    }
    return SNUG_OK;
}

/* Needs the lock. */
static snug_status queue(sn_test_stream *stream, const sn_test_work *header,
                         const void *arguments) {
    SN_TRY(sn_test_health(stream->device));
    sn_test_work *work = create_work(header, arguments);
    if (work == NULL) {
        return sn_fail_host_memory();
    }
    snug_status status = stream->capture != NULL ? sn_vector_push(&stream->capture->work, work)
                                                 : redirect_addresses(work);
    if (status != SNUG_OK) {
        sn_vector_release(&work->regions);
        sn_free(work);
    } else if (stream->capture == NULL) {
        sn_test_submit(stream, work);
    }
    return status;
}

static snug_status copy(sn_device *device, snug_stream handle, void *to, const void *from,
                        size_t size) {
    sn_test_stream *stream = sn_test_stream_of(device, handle);
    sn_test_work header = {.run = run_copy, .count = (int64_t)size, .size = sizeof(copy_arguments)};
    pthread_mutex_lock(&sn_test_lock);
    if (!sn_test_reachable(stream->device, to, size) ||
        !sn_test_reachable(stream->device, from, size)) {
        sn_test_ruin(stream->device, "a copy was given pageable or unmapped memory");
    }
    snug_status status = queue(stream, &header, &(copy_arguments){to, from});
    pthread_mutex_unlock(&sn_test_lock);
    return status;
}

static snug_status launch_elements(sn_device *device, snug_stream handle, int element,
                                   const void *arguments, size_t size, int64_t count) {
    sn_test_stream *stream = sn_test_stream_of(device, handle);
    sn_test_work header = {
        .run = run_elements, .is_kernel = true, .element = element, .count = count, .size = size};
    pthread_mutex_lock(&sn_test_lock);
    if (size > SN_MAX_ARGUMENT_BYTES) {
        sn_test_ruin(stream->device, "an element function's arguments are too large");
    }
    stream->device->counts.launches += stream->capture == NULL;
    snug_status status = sn_test_check_headroom(stream->device);
    status = status == SNUG_OK ? queue(stream, &header, arguments) : status;
    pthread_mutex_unlock(&sn_test_lock);
    return status;
}

static bool usable(const sn_test_device *device, const sn_tensor *tensor) {
    size_t size = snug_dtype_size(tensor->dtype);
    return (uintptr_t)tensor->data % size == 0 && sn_test_reachable(device, tensor->data, size);
}

static snug_status copy_tensor(sn_device *base, snug_stream stream, const sn_tensor *to,
                               const sn_tensor *from) {
    sn_test_device *device = sn_test_device_of(base);
    pthread_mutex_lock(&sn_test_lock);
    if (!usable(device, to) || !usable(device, from)) {
        sn_test_ruin(device, "a tensor copy was given pageable, unmapped or unaligned memory");
    }
    pthread_mutex_unlock(&sn_test_lock);
    sn_copy_args arguments = {.output = *to, .input = *from};
    return launch_elements(base, stream, SN_ELEMENT_copy, &arguments, sizeof arguments,
                           sn_tensor_count(to));
}

static snug_status begin_graph(sn_device *device, snug_stream handle) {
    sn_test_stream *stream = sn_test_stream_of(device, handle);
    pthread_mutex_lock(&sn_test_lock);
    snug_status status = SNUG_OK;
    if (handle == NULL || stream->capture != NULL) {
        status = sn_test_ruin(stream->device, "a capture began on a stream that cannot take one");
    } else if ((stream->capture = sn_alloc(1, sizeof(sn_graph_exec))) == NULL) {
        status = sn_fail_host_memory();
    } else {
        stream->device->counts.replays++;
        stream->device->counts.captures++;
    }
    pthread_mutex_unlock(&sn_test_lock);
    return status;
}

static void destroy_graph(sn_device *device, sn_graph_exec *graph) {
    for (size_t i = 0; i < graph->work.count; i++) {
        sn_free(graph->work.items[i]);
    }
    sn_vector_release(&graph->work);
    sn_free(graph);
    pthread_mutex_lock(&sn_test_lock);
    sn_test_device_of(device)->counts.replays--;
    pthread_mutex_unlock(&sn_test_lock);
}

static snug_status end_graph(sn_device *device, snug_stream handle, sn_graph_exec **result) {
    sn_test_stream *stream = sn_test_stream_of(device, handle);
    pthread_mutex_lock(&sn_test_lock);
    sn_graph_exec *captured = stream->capture;
    stream->capture = NULL;
    bool fails = stream->device->captures_fail;
    pthread_mutex_unlock(&sn_test_lock);
    if (fails) {
        destroy_graph(device, captured);
        return sn_fail(SNUG_DEVICE_ERROR, "the capture failed");
    }
    *result = captured;
    return SNUG_OK;
}

static snug_status launch_graph(sn_device *device, sn_graph_exec *captured, snug_stream stream) {
    snug_status status = SNUG_OK;
    pthread_mutex_lock(&sn_test_lock);
    sn_test_device_of(device)->counts.plays++;
    if (sn_test_stream_of(device, stream)->kind == SN_STREAM_CONFINED) {
        status = sn_test_ruin(sn_test_device_of(device), "a graph was given to a confined stream");
    }
    for (size_t i = 0; i < captured->work.count && status == SNUG_OK; i++) {
        const sn_test_work *work = captured->work.items[i];
        status = queue(sn_test_stream_of(device, stream), work, work->arguments);
    }
    pthread_mutex_unlock(&sn_test_lock);
    return status;
}

static void begin_range(sn_device *device, const char *name) {
    pthread_mutex_lock(&sn_test_lock);
    sn_test_device_of(device)->counts.open_ranges++;
    sn_test_device_of(device)->counts.ranges += name[0] != '\0';
    pthread_mutex_unlock(&sn_test_lock);
}

static void end_range(sn_device *device) {
    pthread_mutex_lock(&sn_test_lock);
    sn_test_device_of(device)->counts.open_ranges--;
    pthread_mutex_unlock(&sn_test_lock);
}

static void fail_captures(sn_device *device, bool fail) {
    pthread_mutex_lock(&sn_test_lock);
    sn_test_device_of(device)->captures_fail = fail;
    pthread_mutex_unlock(&sn_test_lock);
}

static void *host_address(void *address) {
    pthread_mutex_lock(&sn_test_lock);
    const sn_test_region *region = sn_test_find_region(address);
    void *shadow = region != NULL ? region->shadow + ((char *)address - region->address) : address;
    pthread_mutex_unlock(&sn_test_lock);
    return shadow;
}

void sn_test_add_work(sn_test_backend *table) {
    table->backend.host_address = host_address;
    table->backend.copy = copy;
    table->backend.copy_tensor = copy_tensor;
    table->backend.launch_elements = launch_elements;
    table->backend.begin_graph = begin_graph;
    table->backend.end_graph = end_graph;
    table->backend.launch_graph = launch_graph;
    table->backend.destroy_graph = destroy_graph;
    table->backend.begin_range = begin_range;
    table->backend.end_range = end_range;
    table->fail_captures = fail_captures;
}
