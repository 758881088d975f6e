/* Operators that slide a window over one to three spatial axes, with a thread for each element of
 * the output. Each function does the work of the reference kernel with the same arguments. */
#pragma once

#include "ops/pool/elements.h"
#include "ops/spatial/elements.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum sn_cuda_pool_kind {
    SN_CUDA_MAX_POOL,
    SN_CUDA_AVERAGE_POOL,
    SN_CUDA_LP_POOL, /* of power 1 or 2 */
} sn_cuda_pool_kind;

snug_status sn_cuda_volume_pool(snug_stream stream, const sn_pool_args *args,
                                sn_cuda_pool_kind kind);

snug_status sn_cuda_col2im(snug_stream stream, const sn_column_args *args);

#ifdef __cplusplus
}
#endif
