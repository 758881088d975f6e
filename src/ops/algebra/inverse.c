/* Inverse, of each matrix of a batch. A singular one gives infinities or NaN. */
#include "ops/elements.h"
#include "ops/expect.h"

static snug_status inverse_shapes(const sn_infer *infer) {
    SN_TRY(sn_check_least_rank(infer, 0, 2));
    sn_type square = infer->inputs[0].type;
    square.dims[square.rank - 1] = square.dims[square.rank - 2];
    SN_TRY(sn_expect_dims(infer, 0, "X", square.rank, square.dims));
    return sn_shapes_like_input(infer);
}

static size_t inverse_workspace(const sn_call *call) {
    return sn_workspace_bytes(sn_tensor_count(&call->inputs[0]), 2 * sizeof(double));
}

static snug_status run_inverse(const sn_call *call) {
    sn_inverse_args args = {call->outputs[0], call->inputs[0], call->workspace};
    int64_t size = args.input.dims[args.input.rank - 1];
    return SN_LAUNCH(call, inverse, &args, sn_tensor_count(&args.output) / (size * size));
}

static int inverse_rows(const sn_node *node, int axis, int input) {
    return axis < node->inputs[input]->type.rank - 2 ? axis : SN_ROWS_MIXED;
}

const sn_op sn_inverse_op = {
    .name = "Inverse",
    .domain = "com.microsoft",
    .attributes = "",
    .min_inputs = 1,
    .max_inputs = 1,
    .max_outputs = 1,
    .precision = SN_PRECISION_BITS,
    .rows = inverse_rows,
    .rereads = sn_rereads_unbounded,
    .infer_dtypes = sn_dtypes_real,
    .infer_shapes = inverse_shapes,
    .run = run_inverse,
    .workspace = inverse_workspace,
};
