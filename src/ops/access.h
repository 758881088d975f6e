/* Reaches elements by their coordinates, for tensors of up to four axes. In the common subset of C
 * and CUDA. Coordinates past a tensor's rank are ignored. */
#pragma once

#include "ops/element.h"

SN_ELEMENT bool sn_is_present(const sn_tensor *tensor) {
    return tensor->dtype != SNUG_DTYPE_NONE;
}

SN_ELEMENT int64_t sn_offset_of(const sn_tensor *tensor, int64_t a, int64_t b, int64_t c,
                                int64_t d) {
    const int64_t *strides = tensor->strides;
    int rank = tensor->rank;
    return (rank > 0 ? a * strides[0] : 0) + (rank > 1 ? b * strides[1] : 0) +
           (rank > 2 ? c * strides[2] : 0) + (rank > 3 ? d * strides[3] : 0);
}

/* An absent tensor reads as zero. */
SN_ELEMENT double sn_get(const sn_tensor *tensor, int64_t a, int64_t b, int64_t c, int64_t d) {
    return sn_is_present(tensor) ? sn_load_real(tensor, sn_offset_of(tensor, a, b, c, d)) : 0;
}

/* An absent tensor takes nothing. */
SN_ELEMENT void sn_put(const sn_tensor *tensor, int64_t a, int64_t b, int64_t c, int64_t d,
                       double value) {
    if (sn_is_present(tensor)) {
        sn_store_real(tensor, sn_offset_of(tensor, a, b, c, d), value);
    }
}

/* An integer that must lie in [0, end). Any other raises a fault and gives -1. */
SN_ELEMENT int64_t sn_get_index(const sn_tensor *tensor, int64_t a, int64_t b, int64_t end,
                                int32_t *fault) {
    int64_t index = sn_load_int(tensor, sn_offset_of(tensor, a, b, 0, 0));
    if (index < 0 || index >= end) {
        *fault = SN_FAULT_INDEX;
        return -1;
    }
    return index;
}

/* Splits the innermost coordinate off an index. */
SN_ELEMENT int64_t sn_peel(int64_t *index, int64_t size) {
    int64_t coordinate = *index % size;
    *index /= size;
    return coordinate;
}
