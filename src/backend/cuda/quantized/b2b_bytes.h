/* Layers on bytes back to back (B2B) in one kernel, on Hopper. In the subset of C and CUDA. */
#pragma once

#include "backend/cuda/quantized/byte_gemm.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
    SN_SHORTCUT_LAYER,
    SN_WIDENING_LAYER,
    SN_NARROWING_LAYER,
    SN_B2B_LAYERS,
};

/* The layer that ends a residual block, and the one that begins the next from its result. The
 * shortcut's result is the first one's residual, and is not stored. All are pointwise. */
typedef struct sn_cuda_byte_b2b {
    sn_cuda_byte_layer layers[SN_B2B_LAYERS];
    int first; /* of those that exist */
} sn_cuda_byte_b2b;

/* True if the kernel can run the layers together, and is likely to beat them apart. */
bool sn_cuda_byte_b2b_pays(const sn_cuda_byte_b2b *b2b);

snug_status sn_cuda_run_byte_b2b(snug_stream stream, const sn_cuda_byte_b2b *b2b);

#ifdef __cplusplus
}
#endif
