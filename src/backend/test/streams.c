/* The test device's streams, each a queue with a thread that starts late, and its events. */
#include <time.h>

#include "backend/test/device.h"

#define LATENESS_NANOSECONDS 30000

struct sn_event {
    const sn_test_stream *stream; /* NULL until recorded */
    uint64_t position;
    int references; /* the owner's, and one per queued record */
    bool timed;
    double microseconds;
};

sn_test_stream *sn_test_stream_of(sn_device *device, snug_stream stream) {
    return stream != NULL ? stream : sn_test_device_of(device)->default_stream;
}

void sn_test_submit(sn_test_stream *stream, sn_test_work *work) {
    if (stream->first == NULL) {
        stream->first = work;
    } else {
        stream->last->next = work;
    }
    stream->last = work;
    stream->submitted++;
    pthread_cond_signal(&stream->wake);
}

static void await(sn_test_device *device, const sn_test_stream *stream, uint64_t position) {
    while (stream != NULL && stream->finished < position) {
        pthread_cond_wait(&device->progress, &sn_test_lock);
    }
}

static void release_event(sn_event *event) {
    if (--event->references == 0) {
        sn_free(event);
    }
}

static void finish_first(sn_test_stream *stream) {
    sn_test_work *work = stream->first;
    if (work->event != NULL) {
        struct timespec now;
        clock_gettime(CLOCK_MONOTONIC, &now);
        work->event->microseconds = (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
        release_event(work->event);
    }
    for (size_t i = 0; i < work->regions.count; i++) {
        work->regions.items[i]->queued--;
    }
    stream->device->counts.executed += work->is_kernel;
    stream->device->counts.executed_by_kind[stream->kind] += work->is_kernel;
    stream->first = work->next;
    stream->finished++;
    sn_vector_release(&work->regions);
    sn_free(work);
    pthread_cond_broadcast(&stream->device->progress);
}

static void drain(sn_test_stream *stream) {
    while (stream->first != NULL && !stream->held) {
        const sn_test_work *work = stream->first;
        await(stream->device, work->awaited, work->awaited_position);
        if (work->run != NULL && stream->device->broken_rule == NULL) {
            pthread_mutex_unlock(&sn_test_lock);
            work->run(work);
            pthread_mutex_lock(&sn_test_lock);
        }
        finish_first(stream);
    }
}

static void *serve(void *argument) {
    sn_test_stream *stream = argument;
    pthread_mutex_lock(&sn_test_lock);
    while (stream->first != NULL || !stream->closing) {
        if (stream->first == NULL || stream->held) {
            pthread_cond_wait(&stream->wake, &sn_test_lock);
            continue;
        }
        pthread_mutex_unlock(&sn_test_lock);
        nanosleep(&(struct timespec){.tv_nsec = LATENESS_NANOSECONDS}, NULL);
        pthread_mutex_lock(&sn_test_lock);
        drain(stream);
    }
    pthread_mutex_unlock(&sn_test_lock);
    return NULL;
}

static snug_status create_stream_of_kind(sn_device *device, sn_stream_kind kind,
                                         snug_stream *result) {
    sn_test_stream *stream = sn_alloc(1, sizeof *stream);
    if (stream == NULL) {
        return sn_fail_host_memory();
    }
    stream->device = sn_test_device_of(device);
    stream->kind = kind;
    pthread_cond_init(&stream->wake, NULL);
    if (pthread_create(&stream->worker, NULL, serve, stream) != 0) {
        pthread_cond_destroy(&stream->wake);
        sn_free(stream);
        return sn_fail(SNUG_OUT_OF_MEMORY, "cannot start a thread for a stream");
    }
    pthread_mutex_lock(&sn_test_lock);
    stream->next = stream->device->streams;
    stream->device->streams = stream;
    pthread_mutex_unlock(&sn_test_lock);
    *result = stream;
    return SNUG_OK;
}

static snug_status create_stream(sn_device *device, snug_stream *result) {
    return create_stream_of_kind(device, SN_STREAM_PLAIN, result);
}

/* A test stands in for the caller by building a graph on a stream of its own. */
static bool is_captured(sn_device *device, snug_stream handle) {
    pthread_mutex_lock(&sn_test_lock);
    bool captured = sn_test_stream_of(device, handle)->capture != NULL;
    pthread_mutex_unlock(&sn_test_lock);
    return captured;
}

static void destroy_stream(sn_device *device, snug_stream handle) {
    sn_test_stream *stream = sn_test_stream_of(device, handle);
    pthread_mutex_lock(&sn_test_lock);
    stream->closing = true;
    stream->held = false;
    pthread_cond_signal(&stream->wake);
    pthread_mutex_unlock(&sn_test_lock);
    pthread_join(stream->worker, NULL);
}

void sn_test_close_streams(sn_test_device *device) {
    for (sn_test_stream *stream = device->streams; stream != NULL; stream = stream->next) {
        if (!stream->closing) {
            destroy_stream(&device->base, stream);
        }
    }
    while (device->streams != NULL) {
        sn_test_stream *stream = device->streams;
        device->streams = stream->next;
        pthread_cond_destroy(&stream->wake);
        sn_free(stream);
    }
}

static void forbid_capture(sn_test_stream *stream) {
    if (stream->capture != NULL) {
        sn_test_ruin(stream->device, "a stream was synchronised while it was being captured");
    }
}

static snug_status wait_stream(sn_device *device, snug_stream handle) {
    sn_test_stream *stream = sn_test_stream_of(device, handle);
    pthread_mutex_lock(&sn_test_lock);
    forbid_capture(stream);
    stream->device->counts.waits++;
    await(stream->device, stream, stream->submitted);
    snug_status status = sn_test_health(stream->device);
    pthread_mutex_unlock(&sn_test_lock);
    return status;
}

static bool stream_done(sn_device *device, snug_stream handle) {
    const sn_test_stream *stream = sn_test_stream_of(device, handle);
    pthread_mutex_lock(&sn_test_lock);
    bool done = !stream->held && stream->finished == stream->submitted;
    pthread_mutex_unlock(&sn_test_lock);
    return done;
}

static void set_crowded(sn_device *device, bool is_crowded) {
    pthread_mutex_lock(&sn_test_lock);
    sn_test_device_of(device)->counts.crowded_requests += is_crowded;
    pthread_mutex_unlock(&sn_test_lock);
}

static void hold(sn_device *device, snug_stream handle, bool held) {
    sn_test_stream *stream = sn_test_stream_of(device, handle);
    pthread_mutex_lock(&sn_test_lock);
    stream->held = held;
    pthread_cond_signal(&stream->wake);
    pthread_mutex_unlock(&sn_test_lock);
}

static snug_status create_event(sn_device *device, bool timed, sn_event **result) {
    sn_event *event = sn_alloc(1, sizeof *event);
    if (event == NULL) {
        return sn_fail_host_memory();
    }
    *event = (sn_event){.references = 1, .timed = timed};
    pthread_mutex_lock(&sn_test_lock);
    sn_test_device_of(device)->counts.events++;
    pthread_mutex_unlock(&sn_test_lock);
    *result = event;
    return SNUG_OK;
}

static void destroy_event(sn_device *device, sn_event *event) {
    pthread_mutex_lock(&sn_test_lock);
    sn_test_device_of(device)->counts.events--;
    release_event(event);
    pthread_mutex_unlock(&sn_test_lock);
}

static snug_status record_event(sn_device *device, sn_event *event, snug_stream handle) {
    sn_test_stream *stream = sn_test_stream_of(device, handle);
    sn_test_work *work = sn_alloc(1, sizeof *work);
    if (work == NULL) {
        return sn_fail_host_memory();
    }
    pthread_mutex_lock(&sn_test_lock);
    forbid_capture(stream);
    work->event = event;
    event->references++;
    sn_test_submit(stream, work);
    event->stream = stream;
    event->position = stream->submitted;
    pthread_mutex_unlock(&sn_test_lock);
    return SNUG_OK;
}

static snug_status order_after(sn_device *device, snug_stream handle, sn_event *event) {
    sn_test_stream *stream = sn_test_stream_of(device, handle);
    sn_test_work *work = sn_alloc(1, sizeof *work);
    if (work == NULL) {
        return sn_fail_host_memory();
    }
    pthread_mutex_lock(&sn_test_lock);
    forbid_capture(stream);
    work->awaited = event->stream;
    work->awaited_position = event->position;
    sn_test_submit(stream, work);
    pthread_mutex_unlock(&sn_test_lock);
    return SNUG_OK;
}

static snug_status wait_event(sn_device *base, sn_event *event) {
    sn_test_device *device = sn_test_device_of(base);
    pthread_mutex_lock(&sn_test_lock);
    device->counts.waits++;
    await(device, event->stream, event->position);
    snug_status status = sn_test_health(device);
    pthread_mutex_unlock(&sn_test_lock);
    return status;
}

static bool event_done(sn_device *device, sn_event *event) {
    (void)device;
    pthread_mutex_lock(&sn_test_lock);
    bool done = event->stream == NULL || event->stream->finished >= event->position;
    pthread_mutex_unlock(&sn_test_lock);
    return done;
}

static snug_status elapsed(sn_device *device, sn_event *start, sn_event *end,
                           double *microseconds) {
    if (!start->timed || !end->timed || !event_done(device, start) || !event_done(device, end)) {
        return sn_fail(SNUG_DEVICE_ERROR, "only timed events that are done have a time");
    }
    *microseconds = end->microseconds - start->microseconds;
    return SNUG_OK;
}

void sn_test_add_streams(sn_test_backend *table) {
    table->backend.create_stream = create_stream;
    table->backend.create_stream_of_kind = create_stream_of_kind;
    table->backend.stream_done = stream_done;
    table->backend.set_crowded = set_crowded;
    table->backend.is_captured = is_captured;
    table->backend.destroy_stream = destroy_stream;
    table->backend.wait_stream = wait_stream;
    table->backend.create_event = create_event;
    table->backend.destroy_event = destroy_event;
    table->backend.record_event = record_event;
    table->backend.order_after = order_after;
    table->backend.wait_event = wait_event;
    table->backend.event_done = event_done;
    table->backend.elapsed = elapsed;
    table->hold = hold;
}
