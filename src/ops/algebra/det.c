/* Det. */
#include "ops/elements.h"
#include "ops/expect.h"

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

const sn_op sn_det_op = {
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
