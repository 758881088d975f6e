/* Preparing tensors of one shape for a reference kernel that walks them together. */
#include "ops/walk.h"

#include "ops/elements.h"

void sn_walk_together(sn_tensor *const *tensors, size_t count) {
    sn_tensor walked[SN_MAX_WALKED];
    for (size_t i = 0; i < count; i++) {
        walked[i] = *tensors[i];
    }
    sn_tensors_collapse(walked, count);
    for (size_t i = 0; i < count; i++) {
        *tensors[i] = walked[i];
    }
}

sn_tensor sn_tensor_spread(const sn_tensor *tensor, const sn_tensor *target) {
    sn_tensor spread = {.data = tensor->data, .dtype = tensor->dtype, .rank = target->rank};
    memcpy(spread.dims, target->dims, sizeof spread.dims);
    return spread;
}

sn_tensor sn_tensor_counter(const sn_tensor *target, int axis) {
    sn_tensor counter = sn_tensor_spread(&(sn_tensor){.dtype = SNUG_INT64}, target);
    counter.strides[axis] = 1;
    return counter;
}

sn_tensor sn_tensor_diagonals(const sn_tensor *target) {
    sn_tensor diagonals = sn_tensor_counter(target, target->rank - 1);
    diagonals.strides[target->rank - 2] = -1;
    return diagonals;
}

sn_tensor sn_tensor_permute(const sn_tensor *tensor, const int *order) {
    sn_tensor permuted = *tensor;
    for (int axis = 0; axis < tensor->rank; axis++) {
        permuted.dims[axis] = tensor->dims[order[axis]];
        permuted.strides[axis] = tensor->strides[order[axis]];
    }
    return permuted;
}

sn_tensor sn_tensor_window(const sn_tensor *tensor, int axis, int64_t start, int64_t length) {
    sn_tensor window = *tensor;
    window.dims[axis] = length;
    if (sn_tensor_count(&window) > 0) {
        int64_t bytes = start * tensor->strides[axis] * sn_element_size(tensor->dtype);
        window.data = (char *)tensor->data + bytes;
    }
    return window;
}

snug_status sn_launch_copy(const sn_call *call, const sn_tensor *to, const sn_tensor *from) {
    int64_t count = sn_tensor_count(to);
    if (count == 0) {
        return SNUG_OK;
    }
    sn_copy_args args = {.output = *to, .input = *from};
    SN_WALK_TOGETHER(&args.output, &args.input);
    return SN_LAUNCH(call, copy, &args, count);
}
