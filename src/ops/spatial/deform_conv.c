/* DeformConv. */
#include "ops/conv/geometry.h"
#include "ops/elements.h"
#include "ops/expect.h"

enum {
    WEIGHTS = 1,
    OFFSETS,
    BIAS,
    MASK
};

static snug_status deform_shapes(const sn_infer *infer) {
    const sn_type *weights = &infer->inputs[WEIGHTS].type;
    SN_TRY(sn_infer_window(infer, weights));
    sn_type expected = infer->inputs[0].type;
    sn_dim groups = sn_node_int(infer->node, "group", 1);
    sn_dim offset_groups = sn_dim_number(sn_node_int(infer->node, "offset_group", 1));
    sn_dim share = 0;
    expected.dims[1] = sn_dim_mul(infer->dims, weights->dims[1], groups);
    SN_TRY(sn_expect_dims(infer, 0, "X", expected.rank, expected.dims));
    SN_TRY(sn_divide_evenly(infer, weights->dims[0], groups, "group", &share));
    SN_TRY(sn_divide_evenly(infer, expected.dims[1], offset_groups, "offset_group", &share));
    SN_TRY(SN_EXPECT(infer, BIAS, "B", weights->dims[0]));
    infer->outputs[0].dims[1] = weights->dims[0];

    int spatial = weights->rank - 2;
    expected = infer->outputs[0];
    sn_dim taps = sn_dim_product(infer->dims, weights->dims + 2, spatial);
    expected.dims[1] = sn_dim_mul(infer->dims, offset_groups, taps);
    SN_TRY(sn_expect_dims(infer, MASK, "mask", expected.rank, expected.dims));
    expected.dims[1] = sn_dim_mul(infer->dims, expected.dims[1], spatial);
    return sn_expect_dims(infer, OFFSETS, "offset", expected.rank, expected.dims);
}

static snug_status run_deform(const sn_call *call) {
    sn_deform_args args = {
        .output = call->outputs[0],
        .input = call->inputs[0],
        .weights = call->inputs[WEIGHTS],
        .offsets = call->inputs[OFFSETS],
        .bias = sn_input_or_absent(call, BIAS),
        .mask = sn_input_or_absent(call, MASK),
        .window = sn_node_window(call->node, &call->inputs[0], &call->inputs[WEIGHTS]),
        .offset_groups = sn_node_int(call->node, "offset_group", 1),
    };
    return SN_LAUNCH(call, deform, &args, sn_tensor_count(&args.output));
}

static int deform_rows(const sn_node *node, int axis, int input) {
    return sn_rows_per_sample(node, axis, input == OFFSETS || input == MASK ? 0 : input);
}

const sn_op sn_deform_conv_op = {
    .name = "DeformConv",
    .attributes = "dilations:I group:i kernel_shape:I offset_group:i pads:I strides:I",
    .min_inputs = 3,
    .max_inputs = 5,
    .max_outputs = 1,
    .rows = deform_rows,
    .infer_dtypes = sn_dtypes_real,
    .infer_shapes = deform_shapes,
    .run = run_deform,
};
