/* Sorting and summing with reference kernels. */
#include "ops/elements.h"
#include "ops/select/select.h"
#include "ops/walk.h"

sn_tensor sn_tensor_with_axis_at(const sn_tensor *tensor, int axis, int to) {
    int order[SN_MAX_RANK] = {0};
    for (int place = 0; place < tensor->rank; place++) {
        int other = place - (place > to);
        order[place] = place == to ? axis : other + (other >= axis);
    }
    return sn_tensor_permute(tensor, order);
}

size_t sn_sort_workspace(const sn_sort *sort) {
    return (size_t)(sort->rows * sort->length * (sort->width + 2)) * sizeof(int64_t);
}

snug_status sn_launch_sort(const sn_call *call, sn_sort *sort) {
    int64_t items = sort->rows * sort->length;
    sort->order = call->workspace;
    sort->spare = sort->order + items;
    sort->keys = (uint64_t *)(sort->spare + items);
    sn_sort_keys_args keys = {sort->input, sort->keys, sort->descending ? UINT64_MAX : 0};
    SN_TRY(SN_LAUNCH(call, sort_keys, &keys, items * sort->width));
    sn_sort_merge_args merge = {.keys = sort->keys, .length = sort->length, .width = sort->width};
    for (merge.run = 1; merge.run == 1 || merge.run < sort->length; merge.run *= 2) {
        merge.to = sort->spare;
        SN_TRY(SN_LAUNCH(call, sort_merge, &merge, items));
        sort->spare = sort->order;
        sort->order = merge.to;
        merge.from = merge.to;
    }
    return SNUG_OK;
}

snug_status sn_launch_total(const sn_call *call, int64_t *counts, int64_t length) {
    sn_running_total_args args = {.length = length, .total = call->outputs[0].data};
    args.counts = counts;
    return SN_LAUNCH(call, running_total, &args, 1);
}
