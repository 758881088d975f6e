/* A joint walk over the axes of a few strided tensors. */
#pragma once

#include "backend/cuda/kernels/launch.cuh"

template <int Tensors> struct Walk {
    int rank = 0;
    int64_t items = 1;
    sn_divisor sizes[SN_MAX_RANK] = {};
    int64_t strides[SN_MAX_RANK][Tensors] = {};

    /* Adds an axis outside those so far. */
    void add(int64_t size, const int64_t (&steps)[Tensors]) {
        if (size == 1) {
            return;
        }
        sizes[rank] = sn_divisor_of(size);
        memcpy(strides[rank++], steps, sizeof steps);
        items *= size;
    }

    /* Adds the offset of an item in each tensor. */
    __device__ void locate(uint32_t item, int64_t (&offsets)[Tensors]) const {
#pragma unroll
        for (int axis = 0; axis < SN_MAX_RANK; axis++) {
            if (axis >= rank) {
                break;
            }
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

/* The widest access, up to 16 bytes, that suits all the addresses and sizes ORed into `bits`. */
inline size_t widest_unit(uint64_t bits) {
    bits |= 16;
    return size_t(bits & (0 - bits));
}
