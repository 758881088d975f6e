/* Checks callers' tensors, and copies strided ones on the host. */
#include "runtime/memory/view.h"

#include <string.h>

#include "ops/element.h"

snug_status sn_check_shape(snug_dtype dtype, const snug_shape *shape) {
    if (shape->rank < 0 || shape->rank > SNUG_MAX_RANK) {
        return sn_fail(SNUG_INVALID_ARGUMENT, "the rank is %d: expected 0 to %d", shape->rank,
                       SNUG_MAX_RANK);
    }
    size_t bytes = snug_dtype_size(dtype);
    for (int axis = 0; axis < shape->rank; axis++) {
        int64_t size = shape->dims[axis];
        if (size < 0) {
            return sn_fail(SNUG_INVALID_ARGUMENT, "axis %d has the negative size %lld", axis,
                           (long long)size);
        }
        if (!sn_mul_size(bytes, (size_t)SN_MAX(size, 1), &bytes) || bytes > SN_MAX_BYTES) {
            return sn_fail(SNUG_INVALID_ARGUMENT, "the shape %s is too large: at most %zu bytes",
                           sn_shape_text(shape->rank, shape->dims).chars, SN_MAX_BYTES);
        }
    }
    return SNUG_OK;
}

snug_status sn_check_place(sn_device *device, const void *data, snug_location location,
                           sn_place *place) {
    *place = device->is_host ? SN_PLACE_DEVICE : device->backend->locate(device, data);
    if (*place == SN_PLACE_OTHER_DEVICE) {
        return sn_fail(SNUG_INVALID_ARGUMENT,
                       "the data is on another device: expected the host or device %d",
                       device->ordinal);
    }
    if (!device->is_host && (*place == SN_PLACE_DEVICE) != (location == SNUG_DEVICE)) {
        return sn_fail(SNUG_INVALID_ARGUMENT, "the data is said to be in %s memory, but is in %s",
                       location == SNUG_DEVICE ? "device" : "host",
                       location == SNUG_DEVICE ? "host memory" : "device memory");
    }
    return SNUG_OK;
}

/* Fills in what follows from the tensor. False if its strides reach too far. */
static bool measure(sn_view *view) {
    const sn_tensor *tensor = &view->tensor;
    size_t element = snug_dtype_size(tensor->dtype);
    view->size = (size_t)sn_tensor_count(tensor) * element;
    view->dense = view->size == 0 || sn_tensor_has_layout(tensor, SN_LAYOUT_ROW_MAJOR);
    view->low = (uintptr_t)tensor->data;
    view->high = view->low + element;
    for (int axis = 0; axis < tensor->rank && view->size > 0; axis++) {
        int64_t stride = tensor->strides[axis];
        size_t span = (size_t)(tensor->dims[axis] - 1) * element;
        if (!sn_mul_size(span, stride < 0 ? -(size_t)stride : (size_t)stride, &span) ||
            span > SN_MAX_BYTES) {
            return false;
        }
        view->low -= stride < 0 ? span : 0;
        view->high += stride < 0 ? 0 : span;
    }
    return true;
}

sn_view sn_view_dense(const sn_type *type, void *data, sn_place place) {
    size_t size = (size_t)sn_type_count(type) * snug_dtype_size(type->dtype);
    return (sn_view){.tensor = sn_tensor_dense(type, SN_LAYOUT_ROW_MAJOR, data),
                     .size = size,
                     .place = place,
                     .dense = true,
                     .low = (uintptr_t)data,
                     .high = (uintptr_t)data + size};
}

sn_view sn_view_of_bytes(const void *data, size_t size, sn_place place) {
    sn_type type = {.dtype = SNUG_UINT8, .rank = 1, .dims = {(sn_dim)size}};
    return sn_view_dense(&type, (void *)data, place);
}

static snug_status apply_strides(sn_view *view, const int64_t *strides) {
    for (int axis = 0; axis < view->tensor.rank; axis++) {
        if (view->tensor.dims[axis] > 1) {
            view->tensor.strides[axis] = strides[axis];
        }
    }
    return measure(view) ? SNUG_OK : sn_fail(SNUG_INVALID_ARGUMENT, "the strides are too large");
}

snug_status sn_view_from_tensor(sn_device *device, const snug_tensor *tensor, sn_view *view) {
    if (snug_dtype_size(tensor->dtype) == 0) {
        return sn_fail(SNUG_INVALID_ARGUMENT, "%d is not a dtype", (int)tensor->dtype);
    }
    if (tensor->location != SNUG_HOST && tensor->location != SNUG_DEVICE) {
        return sn_fail(SNUG_INVALID_ARGUMENT,
                       "the location is %d: expected SNUG_HOST or SNUG_DEVICE",
                       (int)tensor->location);
    }
    SN_TRY(sn_check_shape(tensor->dtype, &tensor->shape));
    sn_type type = sn_type_from_shape(tensor->dtype, &tensor->shape);
    bool on_device = device->is_host || tensor->location == SNUG_DEVICE;
    *view = sn_view_dense(&type, tensor->data, on_device ? SN_PLACE_DEVICE : SN_PLACE_PAGEABLE);
    if (view->size == 0) {
        return SNUG_OK;
    }
    if (tensor->data == NULL) {
        return sn_fail(SNUG_INVALID_ARGUMENT, "the data is NULL, but the shape %s has elements",
                       sn_shape_text(type.rank, type.dims).chars);
    }
    if (tensor->strides != NULL) {
        SN_TRY(apply_strides(view, tensor->strides));
    }
    return sn_check_place(device, tensor->data, tensor->location, &view->place);
}

sn_view sn_view_slice(const sn_view *view, int axis, int64_t first, int64_t count) {
    sn_view part = *view;
    part.tensor.dims[axis] = count;
    if (view->size > 0) {
        int64_t element = (int64_t)snug_dtype_size(view->tensor.dtype);
        part.tensor.data = (char *)view->tensor.data + first * view->tensor.strides[axis] * element;
    }
    measure(&part);
    return part;
}

/* With a constant `size`, each memcpy is one move, at any alignment. */
static inline void copy_spaced(char *to, int64_t to_step, const char *from, int64_t from_step,
                               int64_t count, size_t size) {
    for (int64_t i = 0; i < count; i++) {
        memcpy(to + i * to_step, from + i * from_step, size);
    }
}

static void copy_row(char *to, int64_t to_step, const char *from, int64_t from_step, int64_t count,
                     int64_t element) {
    if (to_step == element && from_step == element) {
        memcpy(to, from, (size_t)(count * element));
    } else if (element == 8) {
        copy_spaced(to, to_step, from, from_step, count, 8);
    } else if (element == 4) {
        copy_spaced(to, to_step, from, from_step, count, 4);
    } else if (element == 2) {
        copy_spaced(to, to_step, from, from_step, count, 2);
    } else {
        copy_spaced(to, to_step, from, from_step, count, 1);
    }
}

static void copy_strided(const sn_view *view, size_t offset, size_t size, char *dense,
                         bool gathers) {
    sn_type type = sn_tensor_type(&view->tensor);
    sn_tensor pair[] = {sn_tensor_dense(&type, SN_LAYOUT_ROW_MAJOR, NULL), view->tensor};
    sn_tensors_collapse(pair, 2);
    const sn_tensor *strided = &pair[1];
    int64_t element = (int64_t)snug_dtype_size(type.dtype);
    int64_t width = strided->dims[strided->rank - 1];
    int64_t step = strided->strides[strided->rank - 1] * element;
    int64_t end = (int64_t)(offset + size) / element;
    for (int64_t index = (int64_t)offset / element; index < end;) {
        int64_t count = SN_MIN(width - index % width, end - index);
        char *row = (char *)strided->data + sn_locate_index(strided, index) * element;
        if (gathers) {
            copy_row(dense, element, row, step, count, element);
        } else {
            copy_row(row, step, dense, element, count, element);
        }
        dense += count * element;
        index += count;
    }
}

void sn_view_gather(const sn_view *view, size_t offset, size_t size, void *to) {
    if (view->dense) {
        memmove(to, (const char *)view->tensor.data + offset, size);
    } else {
        copy_strided(view, offset, size, to, true);
    }
}

void sn_view_scatter(const sn_view *view, size_t offset, size_t size, const void *from) {
    if (view->dense) {
        memmove((char *)view->tensor.data + offset, from, size);
    } else {
        copy_strided(view, offset, size, (char *)from, false);
    }
}
