/* The two products of attention as wgmma instructions, on tiles that the TMA unit has brought. */
#pragma once

#include "backend/cuda/common/tensor_map.cuh"
#include "backend/cuda/common/tma.cuh"

constexpr int group_queries = 64;
constexpr int tile_keys = 128;

/* Rows of a head that is padded with zeros to Size, as boxes side by side. */
template <int Size, int Rows> struct Boxes {
    uint4 vectors[Size / box_columns][Rows][box_columns / 8];
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

/* A thread's part of 64 x 128 scores, and the same as 16-bit left operands. */
using Scores = float[tile_keys / 8][4];
using Weights = uint32_t[tile_keys / 16][4];

#define SCORE_AS(type)                                                                             \
    asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32." type "." type " {" NAMES_64        \
                 "}, %64, %65, %66, 1, 1, 0, 0;"                                                   \
                 : SUMS_64(0)                                                                      \
                 : "l"(left), "l"(right), "n"(int(Adds))                                           \
                 : "memory")

template <typename T, bool Adds>
__device__ inline void score_slice(Scores &sums, uint64_t left, uint64_t right) {
    if constexpr (std::is_same_v<T, __half>) {
        SCORE_AS("f16");
    } else {
        SCORE_AS("bf16");
    }
}

/* The last operand says that the values' rows are the summed axis. */
#define ADD_VALUES_AS(type, columns, count, operands)                                              \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns "k16.f32." type "." type             \
                 " {" NAMES_##count "}, " operands ", 1, 1, 1, 1;"                                 \
                 : SUMS_##count(0)                                                                 \
                 : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "l"(right)              \
                 : "memory")

#define ADD_VALUES(columns, count, operands)                                                       \
    if constexpr (Fragments * 8 == (columns) && std::is_same_v<T, __half>) {                       \
        ADD_VALUES_AS("f16", columns, count, operands);                                            \
    } else if constexpr (Fragments * 8 == (columns)) {                                             \
        ADD_VALUES_AS("bf16", columns, count, operands);                                           \
    }

template <typename T, int Fragments>
__device__ inline void add_values_slice(float (&sums)[Fragments][4], const uint32_t (&left)[4],
                                        uint64_t right) {
    ADD_VALUES(64, 32, "{%32, %33, %34, %35}, %36")
    ADD_VALUES(128, 64, "{%64, %65, %66, %67}, %68")
}

#undef SCORE_AS
#undef ADD_VALUES
#undef ADD_VALUES_AS

/* Starts scores = queries x keys^T, as one batch. A descriptor counts in units of 16 bytes. */
template <typename T, int Size>
__device__ inline void start_scores(Scores &scores, const Boxes<Size, group_queries> &queries,
                                    const Boxes<Size, tile_keys> &keys) {
    uint64_t left = describe_rows(&queries);
    uint64_t right = describe_rows(&keys);
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    score_slice<T, false>(scores, left, right);
#pragma unroll
    for (int slice = 1; slice < Size / 16; slice++) {
        score_slice<T, true>(scores, left + slice / 4 * group_queries * 8 + slice % 4 * 2,
                             right + slice / 4 * tile_keys * 8 + slice % 4 * 2);
    }
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/* Starts sums += weights x values, as one batch. */
template <typename T, int Size>
__device__ inline void start_sums(float (&sums)[Size / 8][4], const Weights &weights,
                                  const Boxes<Size, tile_keys> &values) {
    constexpr uint64_t between_boxes = sizeof values.vectors[0] / 16;
    uint64_t right = describe_rows(&values) + ((between_boxes - 1) << 16);
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    UNROLLED_FOR(slice, tile_keys / 16) {
        add_values_slice<T>(sums, weights[slice], right + slice * 16 * 8);
    }
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

__device__ inline void pin(Weights &weights) {
    UNROLLED_FOR(word, tile_keys / 4) {
        asm volatile("" : "+r"(weights[word / 4][word % 4])::"memory");
    }
}

#endif
