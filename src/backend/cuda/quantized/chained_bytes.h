/* Neighbouring layers on bytes as one kernel, on Hopper. In the common subset of C and CUDA. */
#pragma once

#include "backend/cuda/quantized/byte_gemm.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
    SN_SHORTCUT_LAYER,
    SN_WIDENING_LAYER,
    SN_NARROWING_LAYER,
    SN_CHAINED_LAYERS,
};

/* The layer that ends a residual block, and the one that begins the next from its result. The
 * shortcut's result is the first one's residual, and is not stored. All are pointwise. */
typedef struct sn_cuda_byte_chain {
    sn_cuda_byte_layer layers[SN_CHAINED_LAYERS];
    int first; /* of those that exist */
} sn_cuda_byte_chain;

/* True if the kernel can run the chain, and is likely to beat its layers. */
bool sn_cuda_byte_chain_pays(const sn_cuda_byte_chain *chain);

snug_status sn_cuda_run_byte_chain(snug_stream stream, const sn_cuda_byte_chain *chain);

#ifdef __cplusplus
}
#endif
