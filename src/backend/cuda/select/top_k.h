/* TopK, and the selection of the best elements of each row, which NMS uses too. */
#pragma once

#include "backend/cuda/common/items.h"
#include "ops/select/elements.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Finds the first `keep` elements of each row, in order, as records: a key in the high half and
 * an index in the low. Elements have at most 32 bits, and are fewer than SN_CUDA_MAX_ITEMS / 2. */
typedef struct sn_cuda_selection {
    sn_tensor input; /* rows lie along the last axis */
    int64_t rows;
    int64_t length;
    int64_t keep;
    bool descending;
    bool filters; /* scores that fail `rule` come last, as records of all ones */
    sn_suppression rule;
} sn_cuda_selection;

size_t sn_cuda_selection_bytes(const sn_cuda_selection *selection);

/* The records, [rows, keep], lie in the workspace. */
snug_status sn_cuda_select_top(snug_stream stream, const sn_cuda_selection *selection,
                               void *workspace, const uint64_t **records);

/* `args` has no order. */
snug_status sn_cuda_top_k(snug_stream stream, const sn_cuda_selection *selection,
                          const sn_top_k_args *args, void *workspace);

#ifdef __cplusplus
}
#endif
