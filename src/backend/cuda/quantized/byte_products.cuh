/* A step of a tile's products of bytes: rows of 128 swizzled bytes in shared memory, times others.
 * Each warp has 16 rows of the sums, as words of int32 or of float. */
#pragma once

#include "backend/cuda/common/hopper.cuh"
#include "backend/cuda/quantized/job.cuh"

constexpr int byte_step_vectors = 8;
using ByteRow = uint4[byte_step_vectors];

template <sn_code_format Format>
using Code = std::conditional_t<Format == SN_FORMAT_FP8, __nv_fp8_e4m3,
                                std::conditional_t<Format == SN_FORMAT_INT8, int8_t, uint8_t>>;

template <sn_code_format Format>
using ByteSum = std::conditional_t<Format == SN_FORMAT_FP8, float, uint32_t>;

template <sn_code_format Format>
__device__ inline void multiply_byte_fragments(uint32_t (&sums)[4], const uint32_t (&left)[4],
                                               uint32_t right_first, uint32_t right_second) {
#define MULTIPLY(type)                                                                             \
    asm("mma.sync.aligned.m16n8k32.row.col.s32." type ".s8.s32 "                                   \
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                          \
        : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])                               \
        : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right_first),                \
          "r"(right_second))
    if constexpr (is_turing) {
        __trap(); /* the compiler gives it no layers on bytes */
    } else if constexpr (Format == SN_FORMAT_INT8) {
        MULTIPLY("s8");
    } else {
        MULTIPLY("u8");
    }
#undef MULTIPLY
}

/* From sm_80 on, for integers. `left` is the warp's own 16 rows. */
template <sn_code_format Format, int Fragments>
__device__ inline void multiply_by_warp(uint32_t (&sums)[Fragments][4], const ByteRow *left,
                                        const ByteRow *right) {
    int lane = int(threadIdx.x) % warp_threads;
    UNROLLED_FOR(slice, byte_step_vectors / 2) {
        uint32_t windows[4];
        load_matrices<false>(windows, &left[lane % 16][(2 * slice + lane / 16) ^ lane % 8]);
        UNROLLED_FOR(pair, Fragments / 2) {
            uint32_t filters[4];
            load_matrices<false>(filters, &right[pair * 16 + lane / 16 * 8 + lane % 8]
                                                [(2 * slice + lane / 8 % 2) ^ lane % 8]);
            multiply_byte_fragments<Format>(sums[2 * pair], windows, filters[0], filters[1]);
            multiply_byte_fragments<Format>(sums[2 * pair + 1], windows, filters[2], filters[3]);
        }
    }
}
