/* Unique along an axis, as groups of equal items. All NaNs are one value, the largest. */
#include "ops/elements.h"
#include "ops/select/select.h"

static snug_status unique_shapes(const sn_infer *infer) {
    const sn_type *input = &infer->inputs[0].type;
    int axis = 0;
    SN_TRY(sn_resolve_axis(sn_node_int(infer->node, "axis", 0), input->rank, &axis));
    for (int i = 0; i < SN_UNIQUE_OUTPUTS; i++) {
        infer->outputs[i].rank = 1;
        infer->outputs[i].dims[0] = i == SN_UNIQUE_COUNT ? 1 : input->dims[axis];
    }
    return SNUG_OK;
}

static sn_sort sort_of(const sn_call *call) {
    const sn_tensor *input = &call->inputs[0];
    sn_sort sort = {.rows = 1};
    sort.input = sn_tensor_with_axis_at(input, sn_node_axis(call->node, 0, input->rank), 0);
    sort.length = sort.input.dims[0];
    sort.width = sort.length > 0 ? sn_tensor_count(input) / sort.length : 0;
    return sort;
}

static size_t unique_workspace(const sn_call *call) {
    const sn_sort sort = sort_of(call);
    return sn_sort_workspace(&sort);
}

static int64_t *list_or_null(const sn_call *call, int index) {
    return sn_call_output(call, index) != NULL ? call->outputs[index].data : NULL;
}

static snug_status unique_run(const sn_call *call) {
    sn_sort sort = sort_of(call);
    if (sort.length == 0) {
        return sn_launch_total(call, NULL, 0);
    }
    SN_TRY(sn_launch_sort(call, &sort));
    bool sorted = sn_node_int(call->node, "sorted", 1) != 0;
    sn_describe_groups_args args = {
        .groups = {sort.keys, sort.order, sort.length, sort.width, sorted, sort.spare},
        .leaders = list_or_null(call, SN_UNIQUE_LEADERS),
        .numbers = list_or_null(call, SN_UNIQUE_NUMBERS),
        .sizes = list_or_null(call, SN_UNIQUE_SIZES),
    };
    SN_TRY(SN_LAUNCH(call, find_groups, &args.groups, sort.length));
    SN_TRY(sn_launch_total(call, sort.spare, sort.length));
    return SN_LAUNCH(call, describe_groups, &args, sort.length);
}

const sn_op sn_unique_op = {
    .name = "Unique",
    .attributes = "axis:i sorted:i",
    .min_inputs = 1,
    .max_inputs = 1,
    .max_outputs = SN_UNIQUE_OUTPUTS,
    .infer_dtypes = sn_dtypes_int64,
    .infer_shapes = unique_shapes,
    .run = unique_run,
    .workspace = unique_workspace,
};
