/* Block reductions: threads of one block combine their values. */
#pragma once

#include "backend/cuda/common/vector_types.cuh"

constexpr int block_bits = 8;
constexpr int warp_bits = 5;
static_assert(1 << block_bits == block_threads && 1 << warp_bits == warp_threads);

struct Sum {
    static constexpr float neutral = 0;

    __device__ static float combine(float a, float b) {
        return a + b;
    }
};

struct Largest {
    static constexpr float neutral = -INFINITY;

    __device__ static float combine(float a, float b) {
        return larger(a, b);
    }
};

/* Divides a full block into groups of 2^bits threads, each of which has one item. */
struct BlockReducer {
    int bits;
    int first_bit; /* of the thread's number: 0 makes members neighbours, the most makes groups so
                    */

    static BlockReducer along_memory(int bits) {
        return {bits, 0};
    }

    static BlockReducer across_memory(int bits) {
        return {bits, block_bits - bits};
    }

    Grid grid(int64_t items, int64_t parts = 1) const {
        auto blocks = unsigned(sn_divide_up(items, block_threads >> bits));
        return {dim3(blocks, unsigned(parts)), dim3(block_threads)};
    }

    __device__ int size() const {
        return 1 << bits;
    }

    __device__ int member() const {
        return int(threadIdx.x >> first_bit) & (size() - 1);
    }

    __device__ uint32_t item() const {
        uint32_t thread_group =
            first_bit == 0 ? threadIdx.x >> bits : threadIdx.x % (1U << first_bit);
        return (blockIdx.x << (block_bits - bits)) + thread_group;
    }

    /* Gives every member the group's result. All threads of the block must call it. */
    template <typename Operation, int N> __device__ void reduce(Floats<N> &values) const {
        __shared__ float exchange[N][block_threads];
        int end_bit = first_bit + bits;
#pragma unroll 1
        for (int bit = first_bit; bit < min(end_bit, warp_bits); bit++) {
            UNROLLED_FOR(element, N) {
                float other = __shfl_xor_sync(~0U, values[element], 1 << bit);
                values[element] = Operation::combine(values[element], other);
            }
        }
        int step = 1 << max(first_bit, warp_bits);
        int end = 1 << end_bit;
        if (step >= end) {
            return;
        }
        UNROLLED_FOR(element, N) {
            exchange[element][threadIdx.x] = values[element];
            values[element] = Operation::neutral;
        }
        __syncthreads();
        int first = int(threadIdx.x) & ~(end - step);
#pragma unroll 2
        for (int other = first; other < first + end; other += step) {
            UNROLLED_FOR(element, N) {
                values[element] = Operation::combine(values[element], exchange[element][other]);
            }
        }
        __syncthreads();
    }

    template <typename Operation> __device__ float reduce(float value) const {
        Floats<1> values = {{value}};
        reduce<Operation>(values);
        return values[0];
    }
};

/* Widens groups from `least` bits until they fill the chip, or each member has one step to take. */
inline int reducer_bits(int64_t items, int64_t steps, int least, int most) {
    int64_t wanted = int64_t(current_chip().multiprocessors) * 1024;
    int bits = SN_MIN(least, most);
    while (bits < most && items << bits < wanted && int64_t(1) << bits < steps) {
        bits++;
    }
    return bits;
}

/* For items that are neighbours in memory. A block keeps enough of them side by side to use whole
 * sectors of 32 bytes. */
inline BlockReducer reducer_for_columns(int64_t items, size_t item_bytes, int64_t parts,
                                        int64_t steps) {
    int most = block_bits - bits_to_hold(SN_MIN(items, int64_t(32 / item_bytes)));
    return BlockReducer::across_memory(reducer_bits(items * parts, steps, 0, most));
}
