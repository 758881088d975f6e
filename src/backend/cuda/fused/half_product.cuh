/* The smallest product on tensor cores. */
#pragma once

#include "backend/cuda/common/tensor_core.cuh"

/* Half of multiply_fragments: a depth of 8. */
template <typename T>
__device__ void multiply_half(float (&sums)[4], uint32_t upper, uint32_t lower, uint32_t right) {
#define MULTIPLY(type)                                                                             \
    asm("mma.sync.aligned.m16n8k8.row.col.f32." type "." type ".f32 "                              \
        "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"                                      \
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                               \
        : "r"(upper), "r"(lower), "r"(right))
    if constexpr (std::is_same_v<T, __half>) {
        MULTIPLY("f16");
    } else if constexpr (is_turing) {
        __trap();
    } else {
        MULTIPLY("bf16");
    }
#undef MULTIPLY
}
