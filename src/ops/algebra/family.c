/* Det, CumProd, LogCumSumExp and GroupedMatMul. Einsum is in einsum.c. */
#include "ops/elements.h"
#include "ops/expect.h"
#include "ops/registry.h"
#include "ops/walk.h"

extern const sn_op sn_einsum_op;

static snug_status determinant_shapes(const sn_infer *infer) {
    SN_TRY(sn_check_least_rank(infer, 0, 2));
    sn_type square = infer->inputs[0].type;
    square.dims[square.rank - 1] = square.dims[square.rank - 2];
    SN_TRY(sn_expect_dims(infer, 0, "X", square.rank, square.dims));
    sn_set_dims(infer, 0, square.rank - 2, square.dims);
    return SNUG_OK;
}

static size_t determinant_workspace(const sn_call *call) {
    return sn_workspace_bytes(sn_tensor_count(&call->inputs[0]), sizeof(double));
}

static snug_status run_determinant(const sn_call *call) {
    sn_determinant_args args = {call->outputs[0], call->inputs[0], call->workspace};
    return SN_LAUNCH(call, determinant, &args, sn_tensor_count(&args.output));
}

static const sn_op determinant = {
    .name = "Det",
    .attributes = "",
    .min_inputs = 1,
    .max_inputs = 1,
    .max_outputs = 1,
    .rereads = sn_rereads_unbounded,
    .infer_dtypes = sn_dtypes_real,
    .infer_shapes = determinant_shapes,
    .run = run_determinant,
    .workspace = determinant_workspace,
};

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

static const sn_op cumulative_product = {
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

static const sn_op cumulative_log_sum_exp = {
    .name = "LogCumSumExp",
    .attributes = "axis:i",
    .min_inputs = 1,
    .max_inputs = 1,
    .max_outputs = 1,
    .infer_dtypes = sn_dtypes_real,
    .infer_shapes = running_shapes,
    .run = run_running,
};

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

static const sn_op grouped_matmul = {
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

const sn_op *const sn_algebra_ops[] = {
    &cumulative_log_sum_exp, &cumulative_product, &determinant,
    &grouped_matmul,         &sn_einsum_op,       NULL,
};
