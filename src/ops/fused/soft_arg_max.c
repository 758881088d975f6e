/* SoftArgMax. */
#include "ops/elements.h"
#include "ops/fused/fused.h"
#include "ops/operands.h"

static bool keeps_axis(const sn_node *node) {
    return sn_node_int(node, "keepdims", 1) != 0;
}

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
    sn_type *output = &infer->outputs[0];
    output->rank = 0;
    for (int i = 0; i < input->rank; i++) {
        if (i != axis || keeps_axis(infer->node)) {
            output->dims[output->rank++] = i == axis ? 1 : input->dims[i];
        }
    }
    return SNUG_OK;
}

static snug_status run_soft(const sn_call *call) {
    const sn_tensor *output = &call->outputs[0];
    sn_soft_arg_max_args args = {
        .output = *output,
        .input = call->inputs[0],
        .bins = call->inputs[SN_SOFT_BINS],
        .axis = sn_node_axis(call->node, 0, call->inputs[0].rank),
    };
    args.output.rank = args.input.rank;
    for (int i = args.axis; !keeps_axis(call->node) && i < args.input.rank; i++) {
        args.output.dims[i] = i == args.axis ? 1 : output->dims[i - 1];
        args.output.strides[i] = i == args.axis ? 0 : output->strides[i - 1];
    }
    return SN_LAUNCH(call, soft_arg_max, &args, sn_tensor_count(output));
}

static int soft_rows(const sn_node *node, int axis, int input) {
    int summed = sn_node_axis(node, 0, node->inputs[0]->type.rank);
    return sn_rows_beside(summed, axis + (!keeps_axis(node) && axis >= summed), input);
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
    .rows = soft_rows,
    .infer_dtypes = soft_dtypes,
    .infer_shapes = soft_shapes,
    .run = run_soft,
};
