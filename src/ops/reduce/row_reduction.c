/* Takes tensors apart into rows, and decides how finely rows are split. */
#include "ops/reduce/row_reduction.h"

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

sn_row_reduction sn_row_reduction_of(const sn_tensor *input, unsigned axes, sn_summary_kind kind) {
    sn_row_reduction reduction = {.input = sn_rows_of(input, axes), .kind = kind};
    reduction.rows = sn_tensor_count(&reduction.input.starts);
    reduction.length = sn_tensor_count(&reduction.input.row);
    reduction.parts = count_parts(reduction.rows, reduction.length);
    reduction.part_length = reduction.length / reduction.parts;
    return reduction;
}

size_t sn_row_reduction_workspace(const sn_row_reduction *reduction) {
    return reduction->parts > 1 ? (size_t)(reduction->rows * reduction->parts) * sizeof(sn_summary)
                                : 0;
}

snug_status sn_row_reduction_start(const sn_call *call, sn_row_reduction *reduction) {
    if (reduction->parts == 1) {
        return SNUG_OK;
    }
    reduction->partials = call->workspace;
    return SN_LAUNCH(call, summarize_parts, reduction, reduction->rows * reduction->parts);
}
