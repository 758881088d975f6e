/* A caller's tensor, checked and located. */
#pragma once

#include "backend/backend.h"

typedef struct sn_view {
    sn_tensor tensor;
    size_t size;    /* of its elements together */
    sn_place place; /* SN_PLACE_DEVICE for all memory of a host device */
    bool dense;     /* row-major without gaps */
    uintptr_t low;  /* every byte lies in [low, high) */
    uintptr_t high;
} sn_view;

/* Checks all that can be checked without a model. The message does not name the tensor. */
SNUG_MUST_CHECK snug_status sn_view_from_tensor(sn_device *device, const snug_tensor *tensor,
                                                sn_view *view);

/* Dense memory for a checked type. */
sn_view sn_view_dense(const sn_type *type, void *data, sn_place place);

sn_view sn_view_of_bytes(const void *data, size_t size, sn_place place);

/* Part of a view along one axis. */
sn_view sn_view_slice(const sn_view *view, int axis, int64_t first, int64_t count);

SNUG_MUST_CHECK snug_status sn_check_shape(snug_dtype dtype, const snug_shape *shape);

/* Fails unless the memory is where `location` claims. */
SNUG_MUST_CHECK snug_status sn_check_place(sn_device *device, const void *data,
                                           snug_location location, sn_place *place);

/* True if kernels can use the memory as it is. */
static inline bool sn_view_usable(const sn_view *view) {
    return view->size == 0 || (view->place == SN_PLACE_DEVICE && view->dense &&
                               (uintptr_t)view->tensor.data % SN_PORT_ALIGNMENT == 0);
}

/* Copy, on the host, `size` bytes at `offset` of the view's row-major order. Both are multiples
 * of its element size. */
void sn_view_gather(const sn_view *view, size_t offset, size_t size, void *to);
void sn_view_scatter(const sn_view *view, size_t offset, size_t size, const void *from);
