/* Hopper's instructions: clusters of blocks, and products by four warps from shared memory. */
#pragma once

#include <cuda_fp8.h>

#include "backend/cuda/common/tensor_core.cuh"

/* A barrier for the blocks of a cluster, which also orders their shared memory. */
__device__ inline void sync_cluster() {
#if __CUDA_ARCH__ >= 900
    asm volatile("barrier.cluster.arrive;\nbarrier.cluster.wait;" ::: "memory");
#endif
}

#if __CUDA_ARCH__ >= 900

/* A phase ends once all parties have arrived and all announced bytes have come. */
struct Barrier {
    uint64_t state;

    __device__ void set_up(int parties) {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)),
                     "r"(parties)
                     : "memory");
    }

    __device__ void arrive() {
        asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this))
                     : "memory");
    }

    __device__ void arrive_and_announce(int bytes) {
        asm volatile(
            "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)),
            "r"(bytes)
            : "memory");
    }

    /* Waits for the end of a phase, which is the current one or the one before. Only the parity
     * of its number counts, so phase -1 has ended from the start. */
    __device__ void await(int phase) {
        asm volatile("{\n"
                     ".reg .pred ended;\n"
                     "again:\n"
                     "mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1;\n"
                     "@!ended bra again;\n"
                     "}" ::"r"(shared_address(this)),
                     "r"(phase & 1)
                     : "memory");
    }
};

/* Shows the barriers that this thread set up to the TMA unit, and to its cluster. */
__device__ inline void publish_barriers() {
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

/* As sync_cluster, but far quicker, since it orders no stores. */
__device__ inline void meet_cluster() {
    asm volatile("barrier.cluster.arrive.relaxed;\nbarrier.cluster.wait;" ::: "memory");
}

/* Where something in shared memory lies in a block of the cluster. */
__device__ inline uint32_t address_in_block(int block, const void *own) {
    uint32_t address;
    asm("mapa.shared::cluster.u32 %0, %1, %2;"
        : "=r"(address)
        : "r"(shared_address(own)), "r"(block));
    return address;
}

/* Sends two floats to a block of the cluster, whose barrier counts their bytes. */
__device__ inline void send_pair(int block, float *to, Barrier &barrier, float first,
                                 float second) {
    asm volatile(
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v2.f32 [%0], {%1, %2}, [%3];" ::
            "r"(address_in_block(block, to)),
        "f"(first), "f"(second), "r"(address_in_block(block, &barrier))
        : "memory");
}

#endif

/* As send_pair, but for sync_cluster to order. */
__device__ inline void store_in_block(int block, float *to, float first, float second) {
#if __CUDA_ARCH__ >= 900
    asm volatile("st.shared::cluster.v2.f32 [%0], {%1, %2};" ::"r"(address_in_block(block, to)),
                 "f"(first), "f"(second)
                 : "memory");
#endif
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

/* Lets warpgroups and the TMA unit see, after a barrier, what this thread wrote to shared
 * memory. */
__device__ inline void publish_stores() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

/* The reverse of load_matrices. */
__device__ inline void store_matrices(void *row, const uint32_t (&matrices)[4]) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                     shared_address(row)),
                 "r"(matrices[0]), "r"(matrices[1]), "r"(matrices[2]), "r"(matrices[3])
                 : "memory");
}

/* Describes rows of 128 bytes whose vectors are swizzled within groups of 1024 bytes. */
__device__ inline uint64_t describe_rows(const void *first) {
    return (shared_address(first) & 0x3ffffU) >> 4 | uint64_t(1) << 16 | uint64_t(1024 >> 4) << 32 |
           uint64_t(1) << 62;
}

#define HELD_4(as, at) as(sums[at][0]), as(sums[at][1]), as(sums[at][2]), as(sums[at][3])
#define HELD_8(as, at) HELD_4(as, at), HELD_4(as, (at) + 1)
#define HELD_16(as, at) HELD_8(as, at), HELD_8(as, (at) + 2)
#define HELD_32(as, at) HELD_16(as, at), HELD_16(as, (at) + 4)
#define HELD_60(as, at)                                                                            \
    HELD_32(as, at), HELD_16(as, (at) + 8), HELD_8(as, (at) + 12), HELD_4(as, (at) + 14)
#define HELD_64(as, at) HELD_32(as, at), HELD_32(as, (at) + 8)
#define SUMS_4(at) HELD_4("+f", at)
#define SUMS_8(at) HELD_8("+f", at)
#define SUMS_16(at) HELD_16("+f", at)
#define SUMS_32(at) HELD_32("+f", at)
#define SUMS_64(at) HELD_64("+f", at)
#define NAMES_8 "%0, %1, %2, %3, %4, %5, %6, %7"
#define NAMES_16 NAMES_8 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define NAMES_32                                                                                   \
    NAMES_16 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define NAMES_60                                                                                   \
    NAMES_32 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, "  \
             "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59"
#define NAMES_64 NAMES_60 ", %60, %61, %62, %63"

/* As the type of a product: int8 on the left, and uint8 on the right. */
struct UnsignedOnRight;

/* Only 16-bit operands could be transposed, so only their instruction says that they are not. */
#define MULTIPLY_AS(types, held, columns, count, factors)                                          \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns types " {" NAMES_##count             \
                 "}, " factors ";"                                                                 \
                 : HELD_##count(held, 0)                                                           \
                 : "l"(left), "l"(right)                                                           \
                 : "memory")

#define MULTIPLY(columns, count, factors)                                                          \
    if constexpr (Fragments * 8 != (columns)) {                                                    \
    } else if constexpr (std::is_same_v<T, __half>) {                                              \
        MULTIPLY_AS("k16.f32.f16.f16", "+f", columns, count, factors ", 1, 1, 1, 0, 0");           \
    } else if constexpr (std::is_same_v<T, float>) {                                               \
        MULTIPLY_AS("k8.f32.tf32.tf32", "+f", columns, count, factors ", 1, 1, 1");                \
    } else if constexpr (std::is_same_v<T, __nv_fp8_e4m3>) {                                       \
        MULTIPLY_AS("k32.f32.e4m3.e4m3", "+f", columns, count, factors ", 1, 1, 1");               \
    } else if constexpr (std::is_same_v<T, int8_t>) {                                              \
        MULTIPLY_AS("k32.s32.s8.s8", "+r", columns, count, factors ", 1");                         \
    } else if constexpr (std::is_same_v<T, UnsignedOnRight>) {                                     \
        MULTIPLY_AS("k32.s32.s8.u8", "+r", columns, count, factors ", 1");                         \
    } else if constexpr (std::is_same_v<T, uint8_t>) {                                             \
        MULTIPLY_AS("k32.s32.u8.s8", "+r", columns, count, factors ", 1");                         \
    } else {                                                                                       \
        MULTIPLY_AS("k16.f32.bf16.bf16", "+f", columns, count, factors ", 1, 1, 1, 0, 0");         \
    }

/* A slice is 32 bytes of each row. Integers on the left meet int8 on the right, and their sums are
 * words of int32. */
template <typename T, typename Sum, int Fragments>
__device__ inline void multiply_slice(Sum (&sums)[Fragments][4], uint64_t left, uint64_t right) {
    static_assert(Fragments == 2 || Fragments == 4 || Fragments == 8 || Fragments == 15 ||
                  Fragments == 16);
    MULTIPLY(16, 8, "%8, %9")
    MULTIPLY(32, 16, "%16, %17")
    MULTIPLY(64, 32, "%32, %33")
    MULTIPLY(120, 60, "%60, %61")
    MULTIPLY(128, 64, "%64, %65")
}

#undef MULTIPLY
#undef MULTIPLY_AS

/* Keeps the compiler from moving a use of the sums across the instructions around it. */
template <typename Sum, int Fragments> __device__ inline void pin(Sum (&sums)[Fragments][4]) {
    UNROLLED_FOR(fragment, Fragments) {
        if constexpr (std::is_same_v<Sum, float>) {
            asm volatile("" : HELD_4("+f", fragment)::"memory");
        } else {
            asm volatile("" : HELD_4("+r", fragment)::"memory");
        }
    }
}

/* Starts to add the product of 64 rows at `left` and 8 * Fragments rows at `right`, each of 128
 * bytes. Each of the four warps has 16 rows of the sums, laid out as for multiply_fragments. */
template <typename T, typename Sum, int Fragments>
__device__ inline void start_warpgroup(Sum (&sums)[Fragments][4], const void *left,
                                       const void *right) {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    UNROLLED_FOR(slice, 4) {
        multiply_slice<T>(sums, describe_rows(left) + 2 * slice, describe_rows(right) + 2 * slice);
    }
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/* Waits for all that was started but the latest few. */
template <int Pending> __device__ inline void await_warpgroup() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

template <typename Sum, int Fragments>
__device__ inline void finish_warpgroup(Sum (&sums)[Fragments][4]) {
    await_warpgroup<0>();
    pin(sums);
}

#endif
