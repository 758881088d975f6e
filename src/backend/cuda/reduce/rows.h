/* Tensors seen as rows, along which reductions, norms and softmax work. */
#pragma once

#include "ir/strided.h"

#ifdef __cplusplus
extern "C" {
#endif

struct sn_step;

/* Rows of equally spaced elements, in one real dtype. The tensors have one shape: their last axis
 * runs along a row, and the others are collapsed. Both counts are below SN_CUDA_MAX_ITEMS / 2. */
typedef struct sn_cuda_rows {
    sn_tensor output; /* for a reduction, with stride 0 along a row */
    sn_tensor input;
    int64_t count;
    int64_t length;
} sn_cuda_rows;

/* Takes tensors of one shape. False unless the chosen axes merge into one in both. */
bool sn_cuda_find_rows(const sn_tensor *output, const sn_tensor *input, unsigned axes,
                       sn_cuda_rows *rows);

/* The tensor with size 1 on all but these axes. */
sn_tensor sn_cuda_keep_axes(sn_tensor tensor, unsigned axes);

/* For kernels that give a row to one block at most: false if a few long rows would leave most of
 * the chip idle. */
bool sn_cuda_suits_whole_rows(int64_t rows, int64_t length);

/* Among how many blocks to split each row. */
int sn_cuda_row_parts(const struct sn_step *step, int64_t rows, int64_t length);

#ifdef __cplusplus
}
#endif
