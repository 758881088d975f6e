/* GridSample. */
#include "ops/elements.h"
#include "ops/expect.h"

static const char *const grid_modes[] = {"linear", "nearest", "cubic", NULL};
static const char *const paddings[] = {"zeros", "border", "reflection", NULL};

static snug_status grid_sample_dtypes(const sn_infer *infer) {
    if (!sn_dtype_is_real(infer->inputs[1].type.dtype)) {
        return sn_reject("'grid' is %s, expected a floating-point type",
                         snug_dtype_name(infer->inputs[1].type.dtype));
    }
    return SNUG_OK;
}

static snug_status grid_sample_shapes(const sn_infer *infer) {
    const sn_type *input = &infer->inputs[0].type;
    const sn_type *grid = &infer->inputs[1].type;
    SN_TRY(sn_check_least_rank(infer, 0, 3));
    if (grid->rank != input->rank || sn_dim_conflict(grid->dims[0], input->dims[0]) ||
        sn_dim_conflict(grid->dims[grid->rank - 1], input->rank - 2)) {
        return sn_reject("a grid of the shape %s does not suit an input of the shape %s",
                         SN_SHAPE_OF(grid), SN_SHAPE_OF(input));
    }
    SN_TRY(sn_check_word(infer->node, "mode", grid_modes));
    SN_TRY(sn_check_word(infer->node, "padding_mode", paddings));
    sn_copy_shape(&infer->outputs[0], input);
    for (int axis = 2; axis < input->rank; axis++) {
        infer->outputs[0].dims[axis] = grid->dims[axis - 1];
    }
    return SNUG_OK;
}

static snug_status grid_sample_run(const sn_call *call) {
    int mode = sn_node_word(call->node, "mode", grid_modes);
    sn_grid_sample_args args = {
        .output = call->outputs[0],
        .input = call->inputs[0],
        .grid = call->inputs[1],
        .tap_bits = mode == 2 ? 2 : mode == 0,
        .padding = (sn_grid_padding)sn_node_word(call->node, "padding_mode", paddings),
        .align_corners = sn_node_int(call->node, "align_corners", 0) != 0,
    };
    return SN_LAUNCH(call, grid_sample, &args, sn_tensor_count(&args.output));
}

const sn_op sn_grid_sample_op = {
    .name = "GridSample",
    .attributes = "align_corners:i mode:s padding_mode:s",
    .min_inputs = 2,
    .max_inputs = 2,
    .max_outputs = 1,
    .rereads = sn_rereads_unbounded,
    .position_inputs = SN_INPUT(1),
    .rows = sn_rows_all_per_sample,
    .infer_dtypes = grid_sample_dtypes,
    .infer_shapes = grid_sample_shapes,
    .run = grid_sample_run,
};
