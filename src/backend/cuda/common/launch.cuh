/* Launching a kernel, and the first steps of every thread.
 *
 * From Hopper on, a kernel is started while the one before it still runs. So each calls
 * await_inputs before it touches memory, and none marks a pointer __restrict__ or reads with
 * __ldg, which would let the assembler move a load above that wait. Only weights, which no kernel
 * writes, may be read earlier. */
#pragma once

#include <cuda_runtime.h>

extern "C" {
#include "base/memory.h"
#include "ir/type.h"
}

#include "backend/cuda/common/items.h"

constexpr int block_threads = 256;
constexpr int warp_threads = 32;

/* In device code: it is being built for sm_90a. */
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
constexpr bool has_warpgroups = true;
#else
constexpr bool has_warpgroups = false;
#endif

/* In device code: it is being built for Turing. */
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
constexpr bool is_turing = true;
#else
constexpr bool is_turing = false;
#endif

struct Grid {
    dim3 blocks;
    dim3 threads;
    size_t shared_bytes = 0;   /* for a kernel that has no static shared memory */
    bool is_clustered = false; /* blocks that differ only in y run together */
};

/* The device whose context is current. */
struct Chip {
    int multiprocessors;
    int shared_bytes; /* the most that a block may have */
    bool is_hopper;   /* or later, and runs code built for that: launches overlap, blocks cluster */
    bool has_warpgroups;
    bool has_async_copies; /* Turing has none */
    int cluster_blocks;    /* the most in a cluster; 1 before Hopper */
};

Chip current_chip();

/* Small tiles and split sums fill an idle GPU at the cost of more work. Beside other requests that
 * work is taken from them, so a kernel is then laid out for a fifth of the multiprocessors. */
Chip usable_chip();

/* The blocks of a persistent kernel, of which `at_once` fill the chip. A block overlaps one tile
 * with the next only if it has several, so beside other requests a small job takes fewer. */
unsigned persistent_blocks(int64_t tiles, int64_t at_once);

/* A thread for each item, in blocks small enough to reach every multiprocessor. */
Grid grid_over(int64_t items);

snug_status launch_kernel(const void *kernel, const Grid &grid, snug_stream stream,
                          const void **arguments);

template <typename... Arguments>
snug_status launch(void (*kernel)(Arguments...), const Grid &grid, snug_stream stream,
                   const Arguments &...arguments) {
    const void *pointers[] = {&arguments...};
    return launch_kernel(reinterpret_cast<const void *>(kernel), grid, stream, pointers);
}

inline int bits_to_hold(int64_t count) {
    return int(sn_divisor_of(count).shift);
}

__device__ inline void await_inputs() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/* Harmless before await_inputs, whoever writes there. */
__device__ inline void prefetch_to_l2(const void *address) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

__device__ inline void prefetch_to_l1(const void *address) {
    asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
}

__device__ inline uint32_t thread_item() {
    return blockIdx.x * blockDim.x + threadIdx.x;
}

__device__ inline uint32_t quotient(uint32_t index, const sn_divisor &size) {
    return (__umulhi(index, size.multiplier) + index) >> size.shift;
}

/* Returns the innermost coordinate of `index`, and leaves the rest in it. */
__device__ inline int peel(uint32_t &index, const sn_divisor &size) {
    uint32_t rest = quotient(index, size);
    uint32_t coordinate = index - rest * size.value;
    index = rest;
    return int(coordinate);
}
