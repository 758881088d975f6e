/* Sending the sums of a product to another block of the cluster. */
#pragma once

#include "backend/cuda/common/hopper.cuh"

#if __CUDA_ARCH__ >= 900

/* As send_pair, for a fragment's four sums. */
__device__ inline void send_fragment(int block, float4 *to, Barrier &barrier,
                                     const float (&sums)[4]) {
    asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 "
                 "[%0], {%1, %2, %3, %4}, [%5];" ::"r"(address_in_block(block, to)),
                 "f"(sums[0]), "f"(sums[1]), "f"(sums[2]), "f"(sums[3]),
                 "r"(address_in_block(block, &barrier))
                 : "memory");
}

#endif
