/* Sums across a warp, and offsets without needless divisions. */
#pragma once

#include "backend/cuda/common/launch.cuh"

constexpr int most_threads = 1024;

/* The sum over this lane and those below it. The whole warp must call it. */
template <typename T> __device__ inline T sum_up_to_lane(T value) {
    for (int distance = 1; distance < warp_threads; distance *= 2) {
        T below = __shfl_up_sync(~0U, value, distance);
        value += int(threadIdx.x % warp_threads) >= distance ? below : 0;
    }
    return value;
}

/* Where the index-th position of the first `axes` axes lies, for fewer than 2^32 positions. */
__device__ inline int64_t locate_leading(const sn_tensor &tensor, int axes, uint32_t index) {
    int64_t at = 0;
    for (int axis = axes - 1; axis > 0; axis--) {
        auto size = uint32_t(tensor.dims[axis]);
        at += index % size * tensor.strides[axis];
        index /= size;
    }
    return at + index * tensor.strides[0];
}
