/* A step of a tile's products of bytes: rows of 128 swizzled bytes in shared memory, times others.
 * Each warp has 16 rows of the sums, as words of int32 or of float. */
#pragma once

#include "backend/cuda/common/hopper.cuh"
#include "backend/cuda/quantized/job.cuh"

constexpr int byte_step_vectors = 8;
using ByteRow = uint4[byte_step_vectors];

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

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

#define WORDS_4(at) "+r"(sums[at][0]), "+r"(sums[at][1]), "+r"(sums[at][2]), "+r"(sums[at][3])
#define WORDS_8(at) WORDS_4(at), WORDS_4((at) + 1)
#define WORDS_16(at) WORDS_8(at), WORDS_8((at) + 2)
#define WORDS_32(at) WORDS_16(at), WORDS_16((at) + 4)
#define WORDS_64(at) WORDS_32(at), WORDS_32((at) + 8)

#define MULTIPLY_AS(types, signs, operands, columns, count, factors)                               \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns "k32." types " {" NAMES_##count      \
                 "}, " factors ", 1" signs ";"                                                     \
                 : operands##count(0)                                                              \
                 : "l"(left), "l"(right)                                                           \
                 : "memory")

#define MULTIPLY(columns, count, factors)                                                          \
    if constexpr (Fragments * 8 == (columns) && Format == SN_FORMAT_FP8) {                         \
        MULTIPLY_AS("f32.e4m3.e4m3", ", 1, 1", SUMS_, columns, count, factors);                    \
    } else if constexpr (Fragments * 8 == (columns) && Format == SN_FORMAT_INT8) {                 \
        MULTIPLY_AS("s32.s8.s8", "", WORDS_, columns, count, factors);                             \
    } else if constexpr (Fragments * 8 == (columns)) {                                             \
        MULTIPLY_AS("s32.u8.s8", "", WORDS_, columns, count, factors);                             \
    }

template <sn_code_format Format, typename Sum, int Fragments>
__device__ inline void multiply_byte_slice(Sum (&sums)[Fragments][4], uint64_t left,
                                           uint64_t right) {
    MULTIPLY(16, 8, "%8, %9")
    MULTIPLY(32, 16, "%16, %17")
    MULTIPLY(64, 32, "%32, %33")
    MULTIPLY(128, 64, "%64, %65")
}

#undef MULTIPLY
#undef MULTIPLY_AS

template <int Fragments> __device__ inline void pin(uint32_t (&sums)[Fragments][4]) {
    UNROLLED_FOR(fragment, Fragments) {
        asm volatile("" : WORDS_4(fragment)::"memory");
    }
}

/* As start_warpgroup. `left` is the warpgroup's 64 rows. */
template <sn_code_format Format, typename Sum, int Fragments>
__device__ inline void start_byte_warpgroup(Sum (&sums)[Fragments][4], const ByteRow *left,
                                            const ByteRow *right) {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    UNROLLED_FOR(slice, byte_step_vectors / 2) {
        multiply_byte_slice<Format>(sums, describe_rows(left) + 2 * slice,
                                    describe_rows(right) + 2 * slice);
    }
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

#endif
