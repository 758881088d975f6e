/* The instructions behind products on tensor cores, from Turing on.
 *
 * An 8 x 8 matrix of 16-bit elements is spread over a warp: thread t has a word with row t / 4 and
 * columns 2 * (t % 4) and the next. Sums lie likewise, as pairs of floats. */
#pragma once

#include "backend/cuda/common/vector_types.cuh"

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

/* sums (16 x 8; upper half, lower half) += left (16 x 16; upper left, lower left, upper right,
 * lower right) times the transpose of right (8 x 16; left, right). For float, a word is one
 * element, of which the low 13 bits are ignored, and the depth is 8. */
template <typename T>
__device__ inline void multiply_fragments(float (&sums)[4], const uint32_t (&left)[4],
                                          uint32_t right_first, uint32_t right_second) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
    /* Turing takes half the depth at once. It has neither bf16 nor tf32, and the compiler gives it
     * no layers in those. */
    if constexpr (!std::is_same_v<T, __half>) {
        __trap();
    }
    UNROLLED_FOR(part, 2) {
        multiply_half<__half>(sums, left[2 * part], left[2 * part + 1],
                              part == 0 ? right_first : right_second);
    }
#else
#define MULTIPLY(depth, type)                                                                      \
    asm("mma.sync.aligned.m16n8" depth ".row.col.f32." type "." type ".f32 "                       \
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                          \
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                               \
        : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right_first),                \
          "r"(right_second))
    if constexpr (std::is_same_v<T, __half>) {
        MULTIPLY("k16", "f16");
    } else if constexpr (std::is_same_v<T, __nv_bfloat16>) {
        MULTIPLY("k16", "bf16");
    } else {
        MULTIPLY("k8", "tf32");
    }
#undef MULTIPLY
#endif
}

/* Adds half of the last place that counts. The conversion instruction is several times slower. */
__device__ inline uint32_t round_to_tf32(uint32_t bits) {
    float value = __uint_as_float(bits);
    return __float_as_uint(fmaf(__uint_as_float(bits & 0xff800000U), 0x1p-11F, value));
}

__device__ inline uint32_t shared_address(const void *pointer) {
    return uint32_t(__cvta_generic_to_shared(pointer));
}

/* Reads four matrices from shared memory. Thread t points at row t % 8 of matrix t / 8. */
template <bool Transposed>
__device__ inline void load_matrices(uint32_t (&matrices)[4], const void *row) {
#define LOAD(option)                                                                               \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" option ".shared.b16 {%0, %1, %2, %3}, [%4];"      \
                 : "=r"(matrices[0]), "=r"(matrices[1]), "=r"(matrices[2]), "=r"(matrices[3])      \
                 : "r"(shared_address(row))                                                        \
                 : "memory")
    if constexpr (Transposed) {
        LOAD(".trans");
    } else {
        LOAD("");
    }
#undef LOAD
}

/* The same for an operand of T. Tensor cores would cut a float short, which shrinks every result a
 * little, so those are rounded. */
template <typename T> __device__ inline void load_operand(uint32_t (&words)[4], const void *row) {
    load_matrices<false>(words, row);
    UNROLLED_FOR(at, sizeof(T) == 4 ? 4 : 0) {
        words[at] = round_to_tf32(words[at]);
    }
}

/* Starts to bring 16 bytes into shared memory, or zeros if they do not exist. Turing has finished
 * when this returns, and has nothing to wait for below. */
__device__ inline void start_copy(void *to, const void *from, bool exists) {
#if __CUDA_ARCH__ < 800
    *static_cast<uint4 *>(to) = exists ? *static_cast<const uint4 *>(from) : uint4{};
#else
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :
                 : "r"(shared_address(to)), "l"(from), "r"(exists ? 16 : 0)
                 : "memory");
#endif
}

/* Waits for this thread's copies. */
__device__ inline void finish_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

/* Closes a batch of this thread's copies. */
__device__ inline void batch_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

/* Waits for all batches but the latest few. */
template <int Pending> __device__ inline void finish_batches() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
#endif
}

/* The block's dynamic shared memory, from some bytes on. */
template <typename T> __device__ inline T *shared_memory(int bytes = 0) {
    extern __shared__ __align__(1024) uint4 vectors[];
    return reinterpret_cast<T *>(vectors + bytes / 16);
}
