/* Takes tensors apart into rows, and decides how finely rows are split. */
#include "ops/reduce/fold.h"

#include "ir/op.h"
#include "ops/elements.h"

/* Rows are split until there are about this many parts in all, enough to occupy a GPU. */
#define ENOUGH_PARTS 32768
#define SHORTEST_PART 64

static sn_tensor select_axes(const sn_tensor *tensor, unsigned axes) {
    sn_tensor half = {.data = tensor->data, .dtype = tensor->dtype, .rank = 1, .dims = {1}};
    for (int axis = 0; axis < tensor->rank; axis++) {
        int64_t size = tensor->dims[axis];
        if ((axes >> axis & 1) == 0 || size == 1) {
            continue;
        }
        int last = half.rank - 1;
        if (half.dims[last] == 1 || half.strides[last] == size * tensor->strides[axis]) {
            half.dims[last] *= size;
        } else {
            last = half.rank++;
            half.dims[last] = size;
        }
        half.strides[last] = tensor->strides[axis];
    }
    return half;
}

sn_rows sn_rows_of(const sn_tensor *tensor, unsigned axes) {
    return (sn_rows){.starts = select_axes(tensor, ~axes), .row = select_axes(tensor, axes)};
}

/* Parts beyond the square root of the length would only make combining them the slower half. */
static int64_t count_parts(int64_t rows, int64_t length) {
    int64_t useful = SN_MIN(length / SHORTEST_PART, (int64_t)sqrt((double)length));
    int64_t wanted = ENOUGH_PARTS / SN_MAX(rows, 1);
    return SN_MAX(SN_MIN(useful, wanted), 1);
}

sn_fold sn_fold_of(const sn_tensor *input, unsigned axes, sn_fold_kind kind) {
    sn_fold fold = {.input = sn_rows_of(input, axes), .kind = kind};
    fold.rows = sn_tensor_count(&fold.input.starts);
    fold.length = sn_tensor_count(&fold.input.row);
    fold.parts = count_parts(fold.rows, fold.length);
    fold.part_length = fold.length / fold.parts;
    return fold;
}

size_t sn_fold_workspace(const sn_fold *fold) {
    return fold->parts > 1 ? (size_t)(fold->rows * fold->parts) * sizeof(sn_summary) : 0;
}

snug_status sn_fold_start(const sn_call *call, sn_fold *fold) {
    if (fold->parts == 1) {
        return SNUG_OK;
    }
    fold->partials = call->workspace;
    return SN_LAUNCH(call, fold_parts, fold, fold->rows * fold->parts);
}
