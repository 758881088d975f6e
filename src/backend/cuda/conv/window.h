/* The sliding window of a pool or a direct convolution, as kernels take it. */
#pragma once

#include "ir/strided.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Pairs are vertical, then horizontal. Every coordinate that a window touches fits in an int. */
typedef struct sn_cuda_window {
    int kernel[2];
    int strides[2];
    int dilations[2];
    int pads_begin[2];
    int pads_end[2];
} sn_cuda_window;

#ifdef __cplusplus
}
#endif
