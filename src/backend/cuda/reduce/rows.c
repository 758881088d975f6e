/* Finds the rows of a tensor, and decides how many blocks share each. */
#include "backend/cuda/reduce/rows.h"

#include "backend/cuda/common/operands.h"

#define MOST_PARTS 256

/* Roughly, the fewest rows that a block takes, and what it reads in one trip to memory. */
#define ROWS_PER_BLOCK 16
#define ELEMENTS_PER_TURN ((int64_t)1 << 14)

sn_tensor sn_cuda_keep_axes(sn_tensor tensor, unsigned axes) {
    for (int axis = 0; axis < tensor.rank; axis++) {
        tensor.dims[axis] = (axes >> axis & 1) != 0 ? tensor.dims[axis] : 1;
    }
    return tensor;
}

bool sn_cuda_find_rows(const sn_tensor *output, const sn_tensor *input, unsigned axes,
                       sn_cuda_rows *rows) {
    sn_tensor along[] = {sn_cuda_keep_axes(*input, axes), sn_cuda_keep_axes(*output, axes)};
    sn_tensor across[] = {sn_cuda_keep_axes(*input, ~axes), sn_cuda_keep_axes(*output, ~axes)};
    sn_tensors_collapse(along, 2);
    sn_tensors_collapse(across, 2);
    rows->count = sn_tensor_count(&across[0]);
    rows->length = along[0].dims[0];
    if (along[0].rank > 1 || across[0].rank == SN_MAX_RANK ||
        SN_MAX(rows->count, rows->length) >= SN_CUDA_MAX_ITEMS / 2) {
        return false;
    }
    for (int i = 0; i < 2; i++) {
        across[i].dims[across[i].rank] = rows->length;
        across[i].strides[across[i].rank++] = along[i].strides[0];
    }
    rows->input = across[0];
    rows->output = across[1];
    return true;
}

bool sn_cuda_suits_whole_rows(int64_t rows, int64_t length) {
    return sn_cuda_is_small(rows) && sn_cuda_is_small(length) &&
           (length <= 4 * ELEMENTS_PER_TURN || rows >= 2 * ROWS_PER_BLOCK);
}

/* Rows are split when they are too few to fill the chip, and so long that a second launch pays. */
int sn_cuda_row_parts(const sn_step *step, int64_t rows, int64_t length) {
    int64_t blocks = sn_divide_up(rows, ROWS_PER_BLOCK);
    int64_t wanted = 4 * (int64_t)sn_cuda(step->kernel->device)->multiprocessors / blocks;
    int64_t per_block = length * SN_MIN(rows, ROWS_PER_BLOCK);
    int64_t worthwhile = per_block > 4 * ELEMENTS_PER_TURN ? per_block / ELEMENTS_PER_TURN : 1;
    return (int)SN_MAX(SN_MIN(SN_MIN(wanted, worthwhile), MOST_PARTS), 1);
}
