/* How a tensor's elements lie: dense layouts, and views that only change strides. */
#include <stdlib.h>

#include "ir/type.h"

static void layout_order(sn_layout layout, int rank, int order[SN_MAX_RANK]) {
    for (int i = 0; i < rank; i++) {
        order[i] = i;
    }
    if (layout == SN_LAYOUT_CHANNELS_LAST && rank >= 3) {
        for (int i = 1; i < rank; i++) {
            order[i] = i + 1 < rank ? i + 1 : 1;
        }
    } else if (layout == SN_LAYOUT_HEADS_INNER && rank >= 3) {
        order[rank - 3] = rank - 2;
        order[rank - 2] = rank - 3;
    }
}

static sn_tensor dense_in_order(const sn_type *type, const int *order, void *data) {
    sn_tensor tensor = {.data = data, .dtype = type->dtype, .rank = type->rank};
    int64_t stride = 1;
    for (int i = type->rank - 1; i >= 0; i--) {
        tensor.dims[order[i]] = type->dims[order[i]];
        tensor.strides[order[i]] = stride;
        stride *= SN_MAX(type->dims[order[i]], 1);
    }
    return tensor;
}

static bool is_dense_in_order(const sn_tensor *tensor, const int *order) {
    int64_t stride = 1;
    for (int i = tensor->rank - 1; i >= 0; i--) {
        if (tensor->dims[order[i]] > 1 && tensor->strides[order[i]] != stride) {
            return sn_tensor_count(tensor) == 0;
        }
        stride *= tensor->dims[order[i]];
    }
    return true;
}

sn_tensor sn_tensor_dense(const sn_type *type, sn_layout layout, void *data) {
    int order[SN_MAX_RANK] = {0};
    layout_order(layout, type->rank, order);
    return dense_in_order(type, order, data);
}

void sn_tensor_make_dense(sn_tensor *tensor, sn_layout layout) {
    int order[SN_MAX_RANK] = {0};
    layout_order(layout, tensor->rank, order);
    int64_t stride = 1;
    for (int i = tensor->rank - 1; i >= 0; i--) {
        tensor->strides[order[i]] = stride;
        stride *= SN_MAX(tensor->dims[order[i]], 1);
    }
}

sn_tensor sn_tensor_dense_like(const sn_type *type, const sn_tensor *model, void *data) {
    int order[SN_MAX_RANK] = {0};
    sn_tensor_axis_order(model, order);
    return dense_in_order(type, order, data);
}

bool sn_tensor_has_layout(const sn_tensor *tensor, sn_layout layout) {
    int order[SN_MAX_RANK] = {0};
    layout_order(layout, tensor->rank, order);
    return is_dense_in_order(tensor, order);
}

bool sn_tensor_is_dense(const sn_tensor *tensor) {
    int order[SN_MAX_RANK] = {0};
    sn_tensor_axis_order(tensor, order);
    return is_dense_in_order(tensor, order);
}

int64_t sn_tensor_count(const sn_tensor *tensor) {
    int64_t count = 1;
    for (int axis = 0; axis < tensor->rank; axis++) {
        if (__builtin_mul_overflow(count, tensor->dims[axis], &count)) {
            return sn_dim_product(NULL, tensor->dims, tensor->rank);
        }
    }
    return count;
}

/* Of two axes with one stride, as in a dense tensor with an axis of size 1, the longer is outer. */
static bool lies_outside(const sn_tensor *tensor, int axis, int other) {
    long long stride = llabs(tensor->strides[axis]);
    long long other_stride = llabs(tensor->strides[other]);
    return stride > other_stride ||
           (stride == other_stride && tensor->dims[axis] > 1 && tensor->dims[other] == 1);
}

void sn_tensor_axis_order(const sn_tensor *tensor, int order[SN_MAX_RANK]) {
    for (int axis = 0; axis < tensor->rank; axis++) {
        int at = axis;
        for (; at > 0 && lies_outside(tensor, axis, order[at - 1]); at--) {
            order[at] = order[at - 1];
        }
        order[at] = axis;
    }
}

sn_tensor sn_tensor_broadcast(const sn_tensor *tensor, const sn_tensor *target) {
    sn_tensor view = {.data = tensor->data, .dtype = tensor->dtype, .rank = target->rank};
    for (int axis = 0; axis < target->rank; axis++) {
        int source = axis - (target->rank - tensor->rank);
        bool stretched = source < 0 || tensor->dims[source] != target->dims[axis];
        view.dims[axis] = target->dims[axis];
        view.strides[axis] = stretched ? 0 : tensor->strides[source];
    }
    return view;
}

/* Takes the source's axes from the inside out, in runs that are contiguous. Each new axis must
 * fit within one run. */
bool sn_tensor_reshape(const sn_tensor *tensor, const sn_type *type, sn_tensor *view) {
    sn_tensor result = sn_tensor_dense(type, SN_LAYOUT_ROW_MAJOR, tensor->data);
    bool empty = sn_type_count(type) == 0;
    int source = tensor->rank - 1;
    int64_t run = 1;
    int64_t stride = 1;
    for (int axis = type->rank - 1; axis >= 0 && !empty; axis--) {
        int64_t size = type->dims[axis];
        for (; run % size != 0; source--) {
            if (source < 0) {
                return false;
            }
            if (tensor->dims[source] == 1) {
                continue;
            }
            if (run == 1) {
                stride = tensor->strides[source];
            } else if (tensor->strides[source] != stride * run) {
                return false;
            }
            run *= tensor->dims[source];
        }
        result.strides[axis] = stride;
        stride *= size;
        run /= size;
    }
    *view = result;
    return true;
}

static void permute(sn_tensor *tensor, const int *order) {
    const sn_tensor before = *tensor;
    for (int i = 0; i < tensor->rank; i++) {
        tensor->dims[i] = before.dims[order[i]];
        tensor->strides[i] = before.strides[order[i]];
    }
}

static bool axes_merge(const sn_tensor *tensors, size_t count, int outer, int inner) {
    for (const sn_tensor *tensor = tensors; tensor < tensors + count; tensor++) {
        if (tensor->strides[outer] != tensor->strides[inner] * tensor->dims[inner]) {
            return false;
        }
    }
    return true;
}

void sn_tensors_collapse(sn_tensor *tensors, size_t count) {
    int order[SN_MAX_RANK] = {0};
    sn_tensor_axis_order(&tensors[0], order);
    for (size_t i = 0; i < count; i++) {
        permute(&tensors[i], order);
    }
    int kept = 0;
    for (int axis = 0; axis < tensors[0].rank; axis++) {
        int64_t size = tensors[0].dims[axis];
        if (size == 1) {
            continue;
        }
        bool merges = kept > 0 && axes_merge(tensors, count, kept - 1, axis);
        kept += !merges;
        for (size_t i = 0; i < count; i++) {
            tensors[i].dims[kept - 1] = merges ? tensors[i].dims[kept - 1] * size : size;
            tensors[i].strides[kept - 1] = tensors[i].strides[axis];
        }
    }
    for (size_t i = 0; i < count; i++) {
        tensors[i].rank = SN_MAX(kept, 1);
        if (kept == 0) {
            tensors[i].dims[0] = 1;
            tensors[i].strides[0] = 1;
        }
    }
}
