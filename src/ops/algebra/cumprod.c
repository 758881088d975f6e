/* CumProd and LogCumSumExp. */
#include "ops/elements.h"
#include "ops/expect.h"
#include "ops/walk.h"

/* CumProd has its axis as an input, and LogCumSumExp as an attribute. */
static snug_status running_shapes(const sn_infer *infer) {
    sn_dim given = sn_dim_number(sn_node_int(infer->node, "axis", 0));
    int axis = 0;
    SN_TRY(sn_read_size(infer, 1, "axis", -SN_MAX_RANK, &given));
    if (sn_dim_known(given)) {
        SN_TRY(sn_resolve_axis(given, infer->inputs[0].type.rank, &axis));
    }
    return sn_shapes_like_input(infer);
}

static snug_status run_running(const sn_call *call) {
    const sn_tensor *input = &call->inputs[0];
    const sn_tensor *output = &call->outputs[0];
    int64_t given = sn_call_int(call, 1, sn_node_int(call->node, "axis", 0));
    int axis = (int)(given + input->rank) % input->rank;
    sn_running_args args = {
        .output = sn_tensor_window(output, axis, 0, 1),
        .input = sn_tensor_window(input, axis, 0, 1),
        .length = input->dims[axis],
        .output_step = output->strides[axis],
        .input_step = input->strides[axis],
        .exclusive = sn_node_int(call->node, "exclusive", 0) != 0,
        .reverse = sn_node_int(call->node, "reverse", 0) != 0,
        .log_sum_exp = sn_node_is(call->node, "LogCumSumExp"),
    };
    return SN_LAUNCH(call, running, &args, sn_tensor_count(&args.output));
}

const sn_op sn_cumprod_op = {
    .name = "CumProd",
    .attributes = "exclusive:i reverse:i",
    .min_inputs = 2,
    .max_inputs = 2,
    .max_outputs = 1,
    .host_inputs = SN_INPUT(1),
    .infer_dtypes = sn_dtypes_of_first,
    .infer_shapes = running_shapes,
    .run = run_running,
};

const sn_op sn_log_cumsum_exp_op = {
    .name = "LogCumSumExp",
    .attributes = "axis:i",
    .min_inputs = 1,
    .max_inputs = 1,
    .max_outputs = 1,
    .infer_dtypes = sn_dtypes_real,
    .infer_shapes = running_shapes,
    .run = run_running,
};
