/* ScaledAttention: Softmax(scale * queries * transposed keys + mask) * values.
 *
 * With input 4 the keys form a grid, and the mask is a sum: input 3 has a term for each of the
 * grid's rows, and input 4 for each column.
 *
 * With the attribute `fp8_scale` the output is bytes, as EncodeFp8 would give with that scale. */
#include "ops/elements.h"
#include "ops/expect.h"
#include "ops/linalg/batch.h"

static sn_dim rows_of(const sn_type *type) {
    return type->dims[type->rank - 2];
}

static sn_dim columns_of(const sn_type *type) {
    return type->dims[type->rank - 1];
}

static snug_status check_mask_terms(const sn_infer *infer, const sn_fact *rows,
                                    const sn_fact *columns, sn_type scores) {
    if (rows == NULL || rows->type.rank < 1 || columns->type.rank < 1 ||
        sn_dim_conflict(
            sn_dim_mul(infer->dims, columns_of(&rows->type), columns_of(&columns->type)),
            columns_of(&scores))) {
        return sn_reject("the mask's terms do not cover the keys");
    }
    scores.dims[scores.rank - 1] = columns_of(&rows->type);
    SN_TRY(sn_check_stretches(&rows->type, &scores));
    scores.dims[scores.rank - 1] = columns_of(&columns->type);
    return sn_check_stretches(&columns->type, &scores);
}

static sn_coding output_coding(const sn_node *node) {
    float scale = sn_node_float(node, "fp8_scale", 0);
    return (sn_coding){scale > 0 ? SN_FORMAT_FP8 : SN_FORMAT_NONE, scale, 0};
}

static snug_status attention_dtypes(const sn_infer *infer) {
    SN_TRY(sn_dtypes_real(infer));
    if (output_coding(infer->node).format == SN_FORMAT_FP8) {
        infer->outputs[0].dtype = SNUG_UINT8;
    }
    return SNUG_OK;
}

static snug_status attention_shapes(const sn_infer *infer) {
    const sn_type *queries = &infer->inputs[0].type;
    const sn_type *keys = &infer->inputs[1].type;
    const sn_type *values = &infer->inputs[2].type;
    if (queries->rank < 2 || keys->rank < 2 || values->rank < 2 ||
        sn_dim_conflict(columns_of(queries), columns_of(keys)) ||
        sn_dim_conflict(rows_of(keys), rows_of(values))) {
        return sn_reject("the queries %s, keys %s and values %s do not fit together",
                         SN_SHAPE_OF(queries), SN_SHAPE_OF(keys), SN_SHAPE_OF(values));
    }
    sn_type *output = &infer->outputs[0];
    output->rank = 0;
    for (int index = 0; index < 3; index++) {
        SN_TRY(sn_broadcast_batch(infer->dims, output, &infer->inputs[index].type));
    }
    output->dims[output->rank++] = rows_of(queries);
    sn_type scores = *output;
    scores.dims[scores.rank++] = rows_of(keys);
    output->dims[output->rank++] = columns_of(values);

    const sn_fact *mask = sn_infer_input(infer, 3);
    const sn_fact *columns = sn_infer_input(infer, 4);
    if (columns != NULL) {
        return check_mask_terms(infer, mask, columns, scores);
    }
    if (mask != NULL) {
        SN_TRY_IN(sn_check_stretches(&mask->type, &scores), "mask");
    }
    return SNUG_OK;
}

/* An input with the output's leading dims and its own matrix. */
static sn_tensor stretch_batch(const sn_call *call, int index) {
    const sn_tensor *input = &call->inputs[index];
    sn_tensor target = call->outputs[0];
    target.dims[target.rank - 2] = input->dims[input->rank - 2];
    target.dims[target.rank - 1] = input->dims[input->rank - 1];
    return sn_tensor_broadcast(input, &target);
}

static size_t attention_workspace(const sn_call *call) {
    return (size_t)sn_tensor_count(&call->outputs[0]) * sizeof(double);
}

static snug_status run_attention(const sn_call *call) {
    sn_attend_args args = {
        .output = call->outputs[0],
        .queries = stretch_batch(call, 0),
        .keys = stretch_batch(call, 1),
        .values = stretch_batch(call, 2),
        .scale = sn_node_float(call->node, "scale", 1),
        .zero_if_hidden = sn_node_int(call->node, "zero_if_hidden", 0) != 0,
        .zero_if_nan = sn_node_int(call->node, "zero_if_nan", 0) != 0,
        .mask_replaces = sn_node_int(call->node, "mask_replaces", 0) != 0,
        .coding = output_coding(call->node),
        .sums = call->workspace,
    };
    int last = args.output.rank - 1;
    sn_tensor scores = args.output;
    scores.dims[last] = args.keys.dims[last - 1];
    const sn_tensor columns = sn_input_or_absent(call, 4);
    if (columns.dtype != SNUG_DTYPE_NONE) {
        scores.dims[last] = columns.dims[columns.rank - 1];
        args.column_mask = sn_stretch_input(call, 4, &scores);
        scores.dims[last] = call->inputs[3].dims[call->inputs[3].rank - 1];
    }
    args.mask = sn_stretch_input(call, 3, &scores);
    return SN_LAUNCH(call, attend, &args, sn_tensor_count(&args.output) / args.output.dims[last]);
}

static int attention_rows(const sn_node *node, int axis, int input) {
    bool leading = axis < node->outputs[0]->type.rank - 2;
    return leading ? sn_rows_broadcast(node, axis, input) : SN_ROWS_MIXED;
}

const sn_op sn_scaled_attention_op = {
    .name = "ScaledAttention",
    .attributes = "scale:f zero_if_hidden:i zero_if_nan:i mask_replaces:i fp8_scale:f",
    .min_inputs = 3,
    .max_inputs = 5,
    .max_outputs = 1,
    .flags = SN_OP_INTERNAL,
    .precision = SN_PRECISION_ATTENTION,
    .mask_inputs = SN_INPUT(3) | SN_INPUT(4),
    .rows = attention_rows,
    .infer_dtypes = attention_dtypes,
    .infer_shapes = attention_shapes,
    .run = run_attention,
    .workspace = attention_workspace,
};
