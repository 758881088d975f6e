/* Numbering the work items of a launch. In the common subset of C and CUDA. */
#pragma once

#include <stdint.h>

#include "backend/divide.h"

/* Kernels number their work items, and divide them, below this. Offsets have 64 bits. */
#define SN_CUDA_MAX_ITEMS ((int64_t)1 << 31)

/* For n below SN_CUDA_MAX_ITEMS, n / value is (n + the high word of n * multiplier) >> shift.
 * A macro, because generated kernels take the same declaration as text. */
#define SN_DIVISOR_TYPE                                                                            \
    typedef struct sn_divisor {                                                                    \
        uint32_t value;                                                                            \
        uint32_t multiplier;                                                                       \
        uint32_t shift;                                                                            \
    } sn_divisor;

SN_DIVISOR_TYPE

/* `value` is from 1 to SN_CUDA_MAX_ITEMS. */
static inline sn_divisor sn_divisor_of(int64_t value) {
    sn_divisor divisor = {(uint32_t)value, 0, 0};
    if (value > 1) {
        divisor.shift = 64 - (uint32_t)__builtin_clzll((uint64_t)value - 1);
    }
    uint64_t excess = ((uint64_t)1 << divisor.shift) - (uint64_t)value;
    divisor.multiplier = (uint32_t)((excess << 32) / (uint64_t)value + 1);
    return divisor;
}

/* For a thread per item: at most 256, and few enough to reach every multiprocessor. */
static inline int sn_threads_per_block(int64_t items, int multiprocessors) {
    int threads = 256;
    while (threads > 64 && items < (int64_t)2 * multiprocessors * threads) {
        threads /= 2;
    }
    return threads;
}
