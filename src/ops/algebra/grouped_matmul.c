/* GroupedMatMul. */
#include "ops/elements.h"
#include "ops/expect.h"
#include "ops/walk.h"

enum {
    ROWS,
    WEIGHTS,
    GROUPS,
    BIAS
};

static snug_status grouped_dtypes(const sn_infer *infer) {
    SN_TRY(sn_check_integers(infer, GROUPS, "group_indices"));
    return sn_dtypes_real_but(infer, SN_INPUT(GROUPS));
}

static int depth_axis(const sn_node *node) {
    return sn_node_int(node, "transB", 0) != 0 ? 2 : 1;
}

static snug_status grouped_shapes(const sn_infer *infer) {
    SN_TRY(sn_expect_rank(infer, WEIGHTS, "weights", 3));
    SN_TRY(sn_expect_rank(infer, GROUPS, "group_indices", 2));
    const sn_dim *weights = infer->inputs[WEIGHTS].type.dims;
    const sn_dim *groups = infer->inputs[GROUPS].type.dims;
    sn_dim columns = weights[3 - depth_axis(infer->node)];
    SN_TRY(SN_EXPECT(infer, ROWS, "input", groups[0], weights[depth_axis(infer->node)]));
    SN_TRY(SN_EXPECT(infer, BIAS, "bias", weights[0], columns));
    SN_SHAPE(infer, 0, groups[0], groups[1], columns);
    return SNUG_OK;
}

static snug_status run_grouped(const sn_call *call) {
    const int order[SN_MAX_RANK] = {0, depth_axis(call->node), 3 - depth_axis(call->node)};
    sn_grouped_product_args args = {
        .output = call->outputs[0],
        .input = call->inputs[ROWS],
        .weights = sn_tensor_permute(&call->inputs[WEIGHTS], order),
        .groups = call->inputs[GROUPS],
        .bias = sn_input_or_absent(call, BIAS),
        .fault = call->fault,
    };
    return SN_LAUNCH(call, grouped_product, &args, sn_tensor_count(&args.output));
}

const sn_op sn_grouped_matmul_op = {
    .name = "GroupedMatMul",
    .attributes = "transB:i",
    .min_inputs = 3,
    .max_inputs = 4,
    .max_outputs = 1,
    .flags = SN_OP_CAN_FAULT,
    .infer_dtypes = grouped_dtypes,
    .infer_shapes = grouped_shapes,
    .run = run_grouped,
};
