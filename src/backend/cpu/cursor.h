/* Walking the leading axes of strided tensors without a division per step. */
#pragma once

#include "ir/type.h"

typedef struct sn_cpu_cursor {
    int rank;
    const int64_t *dims;
    int64_t at[SN_MAX_RANK];
} sn_cpu_cursor;

static inline int64_t sn_dims_product(const int64_t *dims, int rank) {
    int64_t product = 1;
    for (int axis = 0; axis < rank; axis++) {
        product *= dims[axis];
    }
    return product;
}

/* A cursor at the index-th position, in row-major order, of the first `rank` of `dims`. */
static inline sn_cpu_cursor sn_cpu_cursor_at(const int64_t *dims, int rank, int64_t index) {
    sn_cpu_cursor cursor = {.rank = rank, .dims = dims};
    for (int axis = rank - 1; axis >= 0 && index > 0; axis--) {
        cursor.at[axis] = index % dims[axis];
        index /= dims[axis];
    }
    return cursor;
}

static inline void sn_cpu_cursor_advance(sn_cpu_cursor *cursor) {
    for (int axis = cursor->rank - 1; axis >= 0; axis--) {
        if (++cursor->at[axis] < cursor->dims[axis]) {
            return;
        }
        cursor->at[axis] = 0;
    }
}

static inline int64_t sn_cpu_cursor_offset(const sn_cpu_cursor *cursor, const int64_t *strides) {
    int64_t offset = 0;
    for (int axis = 0; axis < cursor->rank; axis++) {
        offset += cursor->at[axis] * strides[axis];
    }
    return offset;
}

/* Moves one axis of a tensor to another position; those between shift by one. */
static inline void sn_tensor_move_axis(sn_tensor *tensor, int from, int to) {
    int64_t dim = tensor->dims[from];
    int64_t stride = tensor->strides[from];
    int direction = to > from ? 1 : -1;
    for (int axis = from; axis != to; axis += direction) {
        tensor->dims[axis] = tensor->dims[axis + direction];
        tensor->strides[axis] = tensor->strides[axis + direction];
    }
    tensor->dims[to] = dim;
    tensor->strides[to] = stride;
}

/* The axes whose bits are set, in their order. */
static inline sn_tensor sn_tensor_pick_axes(const sn_tensor *tensor, unsigned axes) {
    sn_tensor picked = {.data = tensor->data, .dtype = tensor->dtype};
    for (int axis = 0; axis < tensor->rank; axis++) {
        if ((axes >> axis & 1) != 0) {
            picked.dims[picked.rank] = tensor->dims[axis];
            picked.strides[picked.rank++] = tensor->strides[axis];
        }
    }
    return picked;
}

/* Puts axes of size 1 in front, up to `rank`. */
static inline void sn_tensor_raise_rank(sn_tensor *tensor, int rank) {
    while (tensor->rank < rank) {
        tensor->dims[tensor->rank] = 1;
        tensor->strides[tensor->rank] = 0;
        sn_tensor_move_axis(tensor, tensor->rank++, 0);
    }
}

/* True if neighbours along the axis are neighbours in memory. */
static inline bool sn_axis_is_contiguous(const sn_tensor *tensor, int axis) {
    return tensor->dims[axis] == 1 || tensor->strides[axis] == 1;
}
