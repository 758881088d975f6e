/* Staging: direct copies for pinned and device memory, and pinned slots for pageable memory. */
#include "runtime/memory/transfer.h"

#include <string.h>

/* Integers keep every bit, where reals might lose a NaN's. */
static snug_dtype bits_of_size(size_t size) {
    return size == 8 ? SNUG_UINT64 : size == 4 ? SNUG_UINT32 : size == 2 ? SNUG_UINT16 : SNUG_UINT8;
}

/* The same piece, `width` bytes at `offset`, of each of a tensor's elements. */
static sn_tensor element_pieces(sn_tensor tensor, size_t offset, size_t width) {
    for (int axis = 0; axis < tensor.rank; axis++) {
        tensor.strides[axis] *= (int64_t)(snug_dtype_size(tensor.dtype) / width);
    }
    tensor.data = (char *)tensor.data + offset;
    tensor.dtype = bits_of_size(width);
    return tensor;
}

/* For pinned and device views. Unaligned elements go in pieces as wide as their alignment. */
static snug_status copy_on_device(sn_device *device, snug_stream stream, const sn_view *view,
                                  void *dense, bool uploads) {
    void *data = view->tensor.data;
    if (view->dense) {
        return device->backend->copy(device, stream, uploads ? dense : data, uploads ? data : dense,
                                     view->size);
    }
    sn_type type = sn_tensor_type(&view->tensor);
    size_t element = snug_dtype_size(type.dtype);
    size_t width = element;
    while ((uintptr_t)data % width != 0) {
        width /= 2;
    }
    for (size_t offset = 0; offset < element; offset += width) {
        sn_tensor theirs = element_pieces(view->tensor, offset, width);
        sn_tensor ours =
            element_pieces(sn_tensor_dense(&type, SN_LAYOUT_ROW_MAJOR, dense), offset, width);
        SN_TRY(device->backend->copy_tensor(device, stream, uploads ? &ours : &theirs,
                                            uploads ? &theirs : &ours));
    }
    return SNUG_OK;
}

static snug_status copy_with_slot(sn_device *device, snug_stream stream, sn_staging_slot *slot,
                                  void *to, const void *from, size_t size) {
    SN_TRY(device->backend->copy(device, stream, to, from, size));
    snug_status status = device->backend->record_event(device, slot->event, stream);
    if (status != SNUG_OK) {
        (void)device->backend->wait_stream(device, stream);
    }
    return status;
}

snug_status sn_upload(sn_pinned_pool *pool, snug_stream stream, void *to, const sn_view *from) {
    sn_device *device = pool->device;
    if (device->is_host) {
        sn_view_gather(from, 0, from->size, to);
        return SNUG_OK;
    }
    if (from->place != SN_PLACE_PAGEABLE) {
        return copy_on_device(device, stream, from, to, true);
    }
    for (size_t offset = 0; offset < from->size; offset += SN_SLOT_SIZE) {
        size_t size = SN_MIN(SN_SLOT_SIZE, from->size - offset);
        sn_staging_slot *slot = NULL;
        SN_TRY(sn_pinned_take_slot(pool, &slot));
        sn_view_gather(from, offset, size, slot->memory);
        snug_status status =
            copy_with_slot(device, stream, slot, (char *)to + offset, slot->memory, size);
        sn_pinned_return_slot(pool, slot);
        SN_TRY(status);
    }
    return SNUG_OK;
}

/* After a failure, only gives the slot back. */
static snug_status finish_oldest(sn_downloads *downloads, snug_status status) {
    sn_device *device = downloads->pool->device;
    const sn_download_piece *piece = &downloads->pieces[downloads->finished++ % SN_DOWNLOAD_WINDOW];
    if (status == SNUG_OK && !device->backend->event_done(device, piece->slot->event)) {
        status = device->backend->wait_event(device, piece->slot->event);
    }
    if (status == SNUG_OK && piece->view != NULL) {
        sn_view_scatter(piece->view, piece->offset, piece->size, piece->slot->memory);
    } else if (status == SNUG_OK) {
        memcpy(piece->address + piece->offset, piece->slot->memory, piece->size);
    }
    sn_pinned_return_slot(downloads->pool, piece->slot);
    return status;
}

snug_status sn_download(sn_downloads *downloads, const sn_view *to, const void *from) {
    sn_device *device = downloads->pool->device;
    if (device->is_host) {
        sn_view_scatter(to, 0, to->size, from);
        return SNUG_OK;
    }
    if (to->place != SN_PLACE_PAGEABLE) {
        return copy_on_device(device, downloads->stream, to, (void *)from, false);
    }
    for (size_t offset = 0; offset < to->size; offset += SN_SLOT_SIZE) {
        if (downloads->started - downloads->finished == SN_DOWNLOAD_WINDOW) {
            SN_TRY(finish_oldest(downloads, SNUG_OK));
        }
        sn_download_piece piece = {.view = to->dense ? NULL : to,
                                   .address = to->tensor.data,
                                   .offset = offset,
                                   .size = SN_MIN(SN_SLOT_SIZE, to->size - offset)};
        SN_TRY(sn_pinned_take_slot(downloads->pool, &piece.slot));
        downloads->pieces[downloads->started++ % SN_DOWNLOAD_WINDOW] = piece;
        SN_TRY(copy_with_slot(device, downloads->stream, piece.slot, piece.slot->memory,
                              (const char *)from + offset, piece.size));
    }
    return SNUG_OK;
}

snug_status sn_downloads_finish(sn_downloads *downloads, snug_status status) {
    while (downloads->finished < downloads->started) {
        status = finish_oldest(downloads, status);
    }
    return status;
}

snug_status sn_copy_and_wait(sn_pinned_pool *pool, snug_stream stream, void *to, const void *from,
                             size_t size) {
    sn_device *device = pool->device;
    const sn_backend *backend = device->backend;
    if (device->is_host) {
        memmove(to, from, size);
        return SNUG_OK;
    }
    sn_view target = sn_view_of_bytes(to, size, backend->locate(device, to));
    sn_view source = sn_view_of_bytes(from, size, backend->locate(device, from));
    if (target.place == SN_PLACE_OTHER_DEVICE || source.place == SN_PLACE_OTHER_DEVICE) {
        return sn_fail(SNUG_INVALID_ARGUMENT,
                       "the memory is on another device: expected the host or device %d",
                       device->ordinal);
    }
    if (target.place != SN_PLACE_DEVICE && source.place != SN_PLACE_DEVICE) {
        SN_TRY(backend->wait_stream(device, stream));
        memmove(to, from, size);
        return SNUG_OK;
    }
    if (target.place == SN_PLACE_DEVICE) {
        SN_TRY(sn_upload(pool, stream, to, &source));
    } else {
        sn_downloads downloads;
        sn_downloads_begin(&downloads, pool, stream);
        SN_TRY(sn_downloads_finish(&downloads, sn_download(&downloads, &target, from)));
    }
    return backend->wait_stream(device, stream);
}
