/* Gathers the numbers that a tensor takes over many requests, and chooses the range to quantise. */
#pragma once

#include "base/memory.h"

/* A number's bin is its sign, its exponent and the first bits of its mantissa. So the bins are 3%
 * wide at any size, and one pass over the data will do. */
#define SN_BIN_SHIFT 18
#define SN_BINS_PER_SIGN (1 << (31 - SN_BIN_SHIFT))

/* Zero is an empty one. */
typedef struct sn_histogram {
    uint64_t bins[2][SN_BINS_PER_SIGN]; /* positive, then negative */
    uint32_t peaks[256];                /* requests, by the exponent of their largest size */
    float extremes[2];                  /* the largest size of each sign */
} sn_histogram;

/* Adds one request's dense host tensor of reals. False if it holds NaN or an infinity. */
bool sn_histogram_add(sn_histogram *histogram, const snug_tensor *tensor);

/* The range includes zero, and has no width if all numbers were zero. */
void sn_histogram_range(const sn_histogram *histogram, snug_precision precision, float *low,
                        float *high);
