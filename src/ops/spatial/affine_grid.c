/* AffineGrid. */
#include "ops/elements.h"
#include "ops/expect.h"

static snug_status affine_grid_shapes(const sn_infer *infer) {
    sn_type size = {.rank = SN_UNKNOWN_RANK};
    SN_TRY(sn_read_shape(infer, 1, &size));
    if (size.rank == SN_UNKNOWN_RANK) {
        return SNUG_OK;
    }
    if (size.rank != 4 && size.rank != 5) {
        return sn_reject("'size' has %d entries, expected 4 or 5", size.rank);
    }
    int spatial = size.rank - 2;
    SN_TRY(SN_EXPECT(infer, 0, "theta", size.dims[0], spatial, spatial + 1));
    memmove(size.dims + 1, size.dims + 2, (size_t)spatial * sizeof(sn_dim));
    size.dims[0] = infer->inputs[0].type.dims[0];
    size.dims[spatial + 1] = spatial;
    sn_copy_shape(&infer->outputs[0], &size);
    return SNUG_OK;
}

static snug_status run_affine_grid(const sn_call *call) {
    sn_affine_grid_args args = {call->outputs[0], call->inputs[0],
                                sn_node_int(call->node, "align_corners", 0) != 0};
    return SN_LAUNCH(call, affine_grid, &args, sn_tensor_count(&args.output));
}

const sn_op sn_affine_grid_op = {
    .name = "AffineGrid",
    .attributes = "align_corners:i",
    .min_inputs = 2,
    .max_inputs = 2,
    .max_outputs = 1,
    .host_inputs = SN_INPUT(1),
    .infer_dtypes = sn_dtypes_real,
    .infer_shapes = affine_grid_shapes,
    .run = run_affine_grid,
};
