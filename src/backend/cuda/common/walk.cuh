/* A joint walk over the axes of a few strided tensors. */
#pragma once

#include "backend/cuda/common/launch.cuh"

template <int Tensors, int Axes = SN_MAX_RANK> struct Walk {
    int rank = 0;
    int64_t items = 1;
    sn_divisor sizes[Axes] = {};
    int64_t strides[Axes][Tensors] = {};

    /* Adds an axis outside those so far. */
    void add(int64_t size, const int64_t (&steps)[Tensors]) {
        if (size == 1) {
            return;
        }
        sizes[rank] = sn_divisor_of(size);
        memcpy(strides[rank++], steps, sizeof steps);
        items *= size;
    }

    /* Adds the offset of an item in each tensor. The walk is best part of a __grid_constant__. */
    __device__ void locate(uint32_t item, int64_t (&offsets)[Tensors]) const {
#pragma unroll 1
        for (int axis = 0; axis < rank; axis++) {
            int coordinate = peel(item, sizes[axis]);
#pragma unroll
            for (int tensor = 0; tensor < Tensors; tensor++) {
                offsets[tensor] += coordinate * strides[axis][tensor];
            }
        }
    }
};

/* Calls `body` with a value of a plain type of 1, 2, 4, 8 or 16 bytes. */
template <typename Body> snug_status with_unit(size_t bytes, Body body) {
    switch (bytes) {
    case 1:
        return body(uint8_t());
    case 2:
        return body(uint16_t());
    case 4:
        return body(uint32_t());
    case 8:
        return body(uint2());
    default:
        return body(uint4());
    }
}

/* How many elements along the last axis can move as one aligned unit of at most 16 bytes. */
inline int elements_in_unit(const sn_tensor &tensor) {
    int inner = tensor.rank - 1;
    if (inner < 0 || tensor.strides[inner] != 1) {
        return 1;
    }
    uint64_t size = snug_dtype_size(tensor.dtype);
    uint64_t bits =
        reinterpret_cast<uintptr_t>(tensor.data) / size | tensor.dims[inner] | 16 / size;
    for (int axis = 0; axis < inner; axis++) {
        bits |= tensor.dims[axis] > 1 ? tensor.strides[axis] : 0;
    }
    return int(bits & (0 - bits));
}

/* The same tensor, with its sizes and strides counted in such units. */
inline sn_tensor in_units(sn_tensor tensor, int vector_size) {
    for (int axis = 0; axis < tensor.rank; axis++) {
        (axis == tensor.rank - 1 ? tensor.dims : tensor.strides)[axis] /= vector_size;
    }
    return tensor;
}
