/* Counting the pieces that work is cut into. In the common subset of C and CUDA. */
#pragma once

#include <stdint.h>

/* How many pieces of `size` items it takes to hold `count`. */
static inline int64_t sn_divide_up(int64_t count, int64_t size) {
    return (count + size - 1) / size;
}
