/* TopK. The result is always sorted, equal elements keep their order, and NaN is the largest. */
#include <inttypes.h>

#include "ops/elements.h"
#include "ops/operands.h"
#include "ops/select/select.h"

static snug_status top_k_dtypes(const sn_infer *infer) {
    if (infer->node->output_count > 1) {
        infer->outputs[1].dtype = SNUG_INT64;
    }
    return SNUG_OK;
}

static snug_status top_k_shapes(const sn_infer *infer) {
    const sn_type *input = &infer->inputs[0].type;
    int axis = 0;
    sn_list list;
    SN_TRY(sn_resolve_axis(sn_node_int(infer->node, "axis", -1), input->rank, &axis));
    SN_TRY(sn_check_count(infer, 1, 1, "K"));
    SN_TRY(sn_infer_list(infer, 1, &list));
    sn_dim k = list.count == 1 ? list.items[0] : sn_dim_unknown(infer->dims);
    if (sn_dim_known(k) && k < 0) {
        return sn_reject("'K' is %" PRId64 ", expected a count", k);
    }
    if (sn_dim_known(k) && sn_dim_known(input->dims[axis]) && k > input->dims[axis]) {
        return sn_reject("'K' is %" PRId64 ", but axis %d of the shape %s is shorter", k, axis,
                         SN_SHAPE_OF(input));
    }
    for (int i = 0; i < infer->node->output_count; i++) {
        sn_copy_shape(&infer->outputs[i], input);
        infer->outputs[i].dims[axis] = k;
    }
    return SNUG_OK;
}

static sn_tensor with_axis_last(const sn_node *node, const sn_tensor *tensor) {
    return sn_tensor_with_axis_at(tensor, sn_node_axis(node, -1, tensor->rank), tensor->rank - 1);
}

sn_top_k_args sn_top_k_tensors(const sn_node *node, const sn_tensor *input, const sn_tensor *values,
                               const sn_tensor *indices) {
    sn_top_k_args args = {.values = with_axis_last(node, values),
                          .input = with_axis_last(node, input)};
    if (indices != NULL && indices->dtype != SNUG_DTYPE_NONE) {
        args.indices = with_axis_last(node, indices);
    }
    return args;
}

static sn_sort sort_of(const sn_call *call) {
    sn_sort sort = {
        .input = with_axis_last(call->node, &call->inputs[0]),
        .width = 1,
        .descending = sn_node_int(call->node, "largest", 1) != 0,
    };
    sort.length = sort.input.dims[sort.input.rank - 1];
    sort.rows = sn_tensor_count(&sort.input) / sort.length;
    return sort;
}

static size_t top_k_workspace(const sn_call *call) {
    const sn_sort sort = sort_of(call);
    return sn_sort_workspace(&sort);
}

static snug_status top_k_run(const sn_call *call) {
    sn_sort sort = sort_of(call);
    SN_TRY(sn_launch_sort(call, &sort));
    sn_top_k_args args =
        sn_top_k_tensors(call->node, call->inputs, call->outputs, sn_call_output(call, 1));
    args.order = sort.order;
    return SN_LAUNCH(call, top_k, &args, sn_tensor_count(&args.values));
}

static int top_k_rows(const sn_node *node, int axis, int input) {
    return sn_rows_beside(sn_node_axis(node, -1, node->inputs[0]->type.rank), axis, input);
}

const sn_op sn_topk_op = {
    .name = "TopK",
    .attributes = "axis:i largest:i sorted:i",
    .min_inputs = 2,
    .max_inputs = 2,
    .max_outputs = 2,
    .host_inputs = SN_INPUT(1),
    .rows = top_k_rows,
    .infer_dtypes = top_k_dtypes,
    .infer_shapes = top_k_shapes,
    .run = top_k_run,
    .workspace = top_k_workspace,
};
