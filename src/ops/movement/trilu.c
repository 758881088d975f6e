/* Trilu: one triangle of each matrix, with zeros in the other. */
#include "ops/elements.h"
#include "ops/operands.h"
#include "ops/walk.h"

static snug_status trilu_dtypes(const sn_infer *infer) {
    SN_TRY(sn_check_integers(infer, 1, "k"));
    return sn_dtypes_of_first(infer);
}

static snug_status trilu_shapes(const sn_infer *infer) {
    SN_TRY(sn_check_least_rank(infer, 0, 2));
    SN_TRY(sn_check_count(infer, 1, 1, "k"));
    return sn_shapes_like_input(infer);
}

static snug_status trilu_run(const sn_call *call) {
    sn_trilu_args args = {
        .output = call->outputs[0],
        .input = call->inputs[0],
        .diagonals = sn_tensor_diagonals(&call->outputs[0]),
        .upper = sn_node_int(call->node, "upper", 1) != 0,
    };
    if (sn_call_input(call, 1) != NULL) {
        args.boundary = call->inputs[1];
    }
    SN_WALK_TOGETHER(&args.output, &args.input, &args.diagonals);
    return SN_LAUNCH(call, trilu, &args, sn_tensor_count(&args.output));
}

static int trilu_rows(const sn_node *node, int axis, int input) {
    bool leading = axis < node->outputs[0]->type.rank - 2;
    return !leading ? SN_ROWS_MIXED : input == 0 ? axis : SN_ROWS_SHARED;
}

const sn_op sn_trilu_op = {
    .name = "Trilu",
    .attributes = "upper:i",
    .min_inputs = 1,
    .max_inputs = 2,
    .max_outputs = 1,
    .rows = trilu_rows,
    .infer_dtypes = trilu_dtypes,
    .infer_shapes = trilu_shapes,
    .run = trilu_run,
};
