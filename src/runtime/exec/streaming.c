/* A copy starts behind the kernels that were launched before it, and the step that finishes it has
 * later kernels wait. Pageable outputs are filled at that step, by when the device has the next
 * band to work on. */
#include "runtime/exec/streaming.h"

#include <string.h>

/* A band goes plane by plane if those are this large, since the device's copy engines then take
 * them. Gathering by a kernel would hold the multiprocessors for as long as the bus takes. */
#define SMALLEST_PLANE ((size_t)32 << 10)

typedef struct band {
    sn_view window; /* of the caller's tensor */
    char *scratch;
    bool is_upload;
} band;

static band band_of(const sn_streaming *self, const sn_step *step, const sn_frame *frame) {
    bool is_upload = step->inputs[0].space >= SN_SPACE_FIRST_PORT;
    const sn_operand *port = is_upload ? step->inputs : step->outputs;
    sn_view window = self->views[port->space - SN_SPACE_FIRST_PORT];
    int64_t index = (int64_t)(port->offset / snug_dtype_size(port->tensor.dtype));
    for (int axis = window.tensor.rank; axis-- > 0;) {
        int64_t size = window.tensor.dims[axis];
        window = sn_view_slice(&window, axis, index % size, port->tensor.dims[axis]);
        index /= size;
    }
    return (band){window, sn_address(frame, is_upload ? step->outputs : step->inputs), is_upload};
}

static bool fills_on_host(const band *moved) {
    return !moved->is_upload && moved->window.place == SN_PLACE_PAGEABLE;
}

static snug_status copy_at_once(sn_streaming *self, const band *moved) {
    if (moved->is_upload) {
        return sn_upload(self->pinned, self->uploads, moved->scratch, &moved->window);
    }
    sn_downloads downloads;
    sn_downloads_begin(&downloads, self->pinned, self->downloads);
    return sn_downloads_finish(&downloads, sn_download(&downloads, &moved->window, moved->scratch));
}

/* The bytes of each dense run at the end of a view, and the number of axes before those. */
static size_t plane_bytes(const sn_tensor *tensor, int *outer_axes) {
    int64_t count = 1;
    int axis = tensor->rank;
    for (; axis > 0 && (tensor->dims[axis - 1] == 1 || tensor->strides[axis - 1] == count);
         axis--) {
        count *= tensor->dims[axis - 1];
    }
    *outer_axes = axis;
    return (size_t)count * snug_dtype_size(tensor->dtype);
}

static snug_status copy_band(sn_streaming *self, const band *moved) {
    const sn_view *window = &moved->window;
    int outer_axes = 0;
    size_t bytes = plane_bytes(&window->tensor, &outer_axes);
    if (window->place != SN_PLACE_PINNED || bytes < SMALLEST_PLANE) {
        return copy_at_once(self, moved);
    }
    for (size_t offset = 0; offset < window->size; offset += bytes) {
        band plane = {*window, moved->scratch + offset, moved->is_upload};
        int64_t index = (int64_t)(offset / bytes);
        for (int axis = outer_axes; axis-- > 0;) {
            plane.window = sn_view_slice(&plane.window, axis, index % window->tensor.dims[axis], 1);
            index /= window->tensor.dims[axis];
        }
        SN_TRY(copy_at_once(self, &plane));
    }
    return SNUG_OK;
}

/* With NULL, finds an entry that is free. */
static sn_band_copy *find_copy(const sn_streaming *self, const char *scratch) {
    for (size_t i = 0; i < self->copies.count; i++) {
        if (self->copies.items[i].scratch == scratch) {
            return &self->copies.items[i];
        }
    }
    return NULL;
}

static snug_status add_copy(sn_streaming *self, sn_device *device) {
    sn_band_copy copy = {0};
    SN_TRY(sn_vector_reserve(&self->copies, self->copies.count + 1));
    SN_TRY(device->backend->create_event(device, false, &copy.done));
    self->copies.items[self->copies.count++] = copy;
    return SNUG_OK;
}

static snug_status start(sn_streamer *streamer, const sn_step *step, const sn_frame *frame) {
    sn_streaming *self = (sn_streaming *)streamer;
    sn_device *device = frame->device;
    const band moved = band_of(self, step, frame);
    if (device->is_host) {
        return copy_at_once(self, &moved);
    }
    snug_stream *stream = moved.is_upload ? &self->uploads : &self->downloads;
    SN_TRY(*stream == NULL ? device->backend->create_stream(device, stream) : SNUG_OK);
    SN_TRY(find_copy(self, NULL) == NULL ? add_copy(self, device) : SNUG_OK);
    sn_band_copy *copy = find_copy(self, NULL);
    copy->scratch = moved.scratch;
    SN_TRY(device->backend->record_event(device, copy->done, frame->stream));
    if (fills_on_host(&moved)) {
        return SNUG_OK;
    }
    SN_TRY(device->backend->order_after(device, *stream, copy->done));
    SN_TRY(copy_band(self, &moved));
    return device->backend->record_event(device, copy->done, *stream);
}

static snug_status finish(sn_streamer *streamer, const sn_step *step, const sn_frame *frame) {
    sn_streaming *self = (sn_streaming *)streamer;
    sn_device *device = frame->device;
    if (device->is_host) {
        return SNUG_OK;
    }
    const band moved = band_of(self, step, frame);
    sn_band_copy *copy = find_copy(self, moved.scratch);
    if (fills_on_host(&moved)) {
        SN_TRY(device->backend->order_after(device, self->downloads, copy->done));
        SN_TRY(copy_at_once(self, &moved));
    } else {
        SN_TRY(device->backend->order_after(device, frame->stream, copy->done));
    }
    copy->scratch = NULL;
    return SNUG_OK;
}

void sn_streaming_begin(sn_streaming *self, sn_pinned_pool *pinned, const sn_view *views) {
    self->streamer = (sn_streamer){start, finish};
    self->pinned = pinned;
    self->views = views;
}

void sn_streaming_abandon(sn_streaming *self) {
    sn_device *device = self->pinned->device;
    char message[SN_MESSAGE_CAPACITY];
    memcpy(message, sn_message_buffer(), sizeof message);
    const snug_stream streams[] = {self->uploads, self->downloads};
    for (size_t i = 0; i < SN_COUNT_OF(streams); i++) {
        if (streams[i] != NULL) {
            (void)device->backend->wait_stream(device, streams[i]);
        }
    }
    memcpy(sn_message_buffer(), message, sizeof message);
    for (size_t i = 0; i < self->copies.count; i++) {
        self->copies.items[i].scratch = NULL;
    }
}

void sn_streaming_release(sn_device *device, sn_streaming *self) {
    for (size_t i = 0; i < self->copies.count; i++) {
        device->backend->destroy_event(device, self->copies.items[i].done);
    }
    sn_vector_release(&self->copies);
    if (self->uploads != NULL) {
        device->backend->destroy_stream(device, self->uploads);
    }
    if (self->downloads != NULL) {
        device->backend->destroy_stream(device, self->downloads);
    }
}
