/* SoftArgMax. */
#include "ops/elements.h"
#include "ops/fused/fused.h"
#include "ops/operands.h"
#include "ops/reduce/reduce.h"

static snug_status soft_dtypes(const sn_infer *infer) {
    SN_TRY(sn_dtypes_real(infer));
    return sn_read_dtype(infer->node, "result_dtype", SNUG_DTYPE_NONE, &infer->outputs[0].dtype);
}

static snug_status soft_shapes(const sn_infer *infer) {
    const sn_type *input = &infer->inputs[0].type;
    int axis = 0;
    SN_TRY(sn_resolve_axis(sn_node_int(infer->node, "axis", 0), input->rank, &axis));
    if (!sn_fact_has_length(&infer->inputs[SN_SOFT_BINS], input->dims[axis])) {
        return sn_reject("the input %s does not suit the bins %s", SN_SHAPE_OF(input),
                         SN_SHAPE_OF(&infer->inputs[SN_SOFT_BINS].type));
    }
    sn_set_reduced_shape(infer, 1U << axis);
    return SNUG_OK;
}

static snug_status run_soft(const sn_call *call) {
    const sn_tensor *input = &call->inputs[0];
    int axis = sn_node_axis(call->node, 0, input->rank);
    const sn_soft_arg_max_args args = {
        .output = sn_reduce_keep_axes(&call->outputs[0], input->rank, 1U << axis),
        .input = *input,
        .bins = call->inputs[SN_SOFT_BINS],
        .axis = axis,
    };
    return SN_LAUNCH(call, soft_arg_max, &args, sn_tensor_count(&args.output));
}

const sn_op sn_soft_arg_max_op = {
    .name = "SoftArgMax",
    .attributes = "axis:i keepdims:i result_dtype:i",
    .min_inputs = 2,
    .max_inputs = 2,
    .max_outputs = 1,
    .flags = SN_OP_INTERNAL,
    .precision = SN_PRECISION_SUM,
    .mask_inputs = SN_INPUT(0),
    .rows = sn_rows_reducing_axis,
    .infer_dtypes = soft_dtypes,
    .infer_shapes = soft_shapes,
    .run = run_soft,
};
