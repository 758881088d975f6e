/* Groups of threads for rows that are not split among blocks. */
#pragma once

#include "backend/cuda/common/block_reduce.cuh"

/* A row has `steps` pieces of work. If it is not contiguous, neighbouring rows are taken to be. */
inline BlockReducer reducer_for_rows(int64_t rows, int64_t steps, bool is_contiguous,
                                     size_t element_bytes) {
    if (!is_contiguous) {
        return reducer_for_columns(rows, element_bytes, 1, steps);
    }
    int least = SN_MIN(bits_to_hold(steps), warp_bits);
    return BlockReducer::along_memory(reducer_bits(rows, steps, least, block_bits));
}
