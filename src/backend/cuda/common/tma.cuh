/* Hopper's TMA unit. */
#pragma once

#include <cuda.h>

#include "backend/cuda/common/hopper.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

/* A place in a ring of stages. */
template <int Stages> struct Cursor {
    int stage = 0;
    int lap = 0;

    __device__ void advance() {
        lap += stage == Stages - 1;
        stage = stage == Stages - 1 ? 0 : stage + 1;
    }

    __device__ void skip(int steps) {
        lap = (lap + (stage + steps) / Stages) & 1;
        stage = (stage + steps) % Stages;
    }
};

/* The same in a ring whose length is not a constant. */
struct RingCursor {
    int stage = 0;
    int lap = 0;

    __device__ void advance(int length) {
        lap += stage == length - 1;
        stage = stage == length - 1 ? 0 : stage + 1;
    }

    __device__ void skip(int steps, int length) {
#pragma unroll 1
        for (stage += steps; stage >= length; stage -= length) {
            lap++;
        }
    }
};

/* The box of a matrix that begins at a column and a row. What lies outside is zero. */
__device__ inline void start_box(void *to, const CUtensorMap &map, Barrier &barrier, int column,
                                 int row) {
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes "
                 "[%0], [%1, {%3, %4}], [%2];" ::"r"(shared_address(to)),
                 "l"(&map), "r"(shared_address(&barrier)), "r"(column), "r"(row)
                 : "memory");
}

/* The same in one of many matrices, which three more coordinates pick. */
__device__ inline void start_box(void *to, const CUtensorMap &map, Barrier &barrier, int column,
                                 int row, int inner, int middle, int outer) {
    asm volatile("cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes "
                 "[%0], [%1, {%3, %4, %5, %6, %7}], [%2];" ::"r"(shared_address(to)),
                 "l"(&map), "r"(shared_address(&barrier)), "r"(column), "r"(row), "r"(inner),
                 "r"(middle), "r"(outer)
                 : "memory");
}

/* A pixel of one of many pictures. */
struct BoxCorner {
    int x, y, image;
};

__device__ inline void start_box(void *to, const CUtensorMap &map, Barrier &barrier, int channel,
                                 BoxCorner corner) {
    asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes "
                 "[%0], [%1, {%3, %4, %5, %6}], [%2];" ::"r"(shared_address(to)),
                 "l"(&map), "r"(shared_address(&barrier)), "r"(channel), "r"(corner.x),
                 "r"(corner.y), "r"(corner.image)
                 : "memory");
}

__device__ inline void prefetch_box(const CUtensorMap &map, int column, int row) {
    asm volatile("cp.async.bulk.prefetch.tensor.2d.L2.global [%0, {%1, %2}];" ::"l"(&map),
                 "r"(column), "r"(row)
                 : "memory");
}

/* One tap of consecutive windows, the first of which has its corner at (top, left). */
__device__ inline void start_windows(void *to, const CUtensorMap &map, Barrier &barrier,
                                     int channel, int left, int top, int image, int across,
                                     int down) {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes "
        "[%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};" ::"r"(shared_address(to)),
        "l"(&map), "r"(shared_address(&barrier)), "r"(channel), "r"(left), "r"(top), "r"(image),
        "h"(uint16_t(across)), "h"(uint16_t(down))
        : "memory");
}

/* What lies outside the matrix is dropped. */
__device__ inline void start_storing_box(const CUtensorMap &map, const void *from, int column,
                                         int row) {
    asm volatile(
        "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%2, %3}], [%1];" ::"l"(&map),
        "r"(shared_address(from)), "r"(column), "r"(row)
        : "memory");
    asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}

__device__ inline void start_storing_box(const CUtensorMap &map, const void *from, int channel,
                                         BoxCorner corner) {
    asm volatile("cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%2, %3, %4, %5}], "
                 "[%1];" ::"l"(&map),
                 "r"(shared_address(from)), "r"(channel), "r"(corner.x), "r"(corner.y),
                 "r"(corner.image)
                 : "memory");
    asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}

/* Waits until this thread's stores have read their shared memory. */
__device__ inline void await_stored_boxes() {
    asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
}

__device__ inline void prefetch_tensor_map(const CUtensorMap &map) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

/* The block's numbered barriers; number 0 is that of __syncthreads. */
__device__ inline void meet(int number, int threads) {
    asm volatile("bar.sync %0, %1;" ::"r"(number), "r"(threads) : "memory");
}

__device__ inline void pass_by(int number, int threads) {
    asm volatile("bar.arrive %0, %1;" ::"r"(number), "r"(threads) : "memory");
}

#endif
