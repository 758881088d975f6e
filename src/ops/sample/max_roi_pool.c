/* MaxRoiPool. */
#include "ops/elements.h"
#include "ops/expect.h"

static snug_status max_roi_pool_shapes(const sn_infer *infer) {
    SN_TRY(sn_expect_rank(infer, 0, "X", 4));
    SN_TRY(sn_expect_rank(infer, 1, "rois", 2));
    sn_dim regions = infer->inputs[1].type.dims[0];
    SN_TRY(SN_EXPECT(infer, 1, "rois", regions, 5));
    size_t count = 0;
    const int64_t *bins = sn_node_ints(infer->node, "pooled_shape", &count);
    if (count != 2 || bins[0] < 1 || bins[1] < 1) {
        return sn_reject("'pooled_shape' must hold a positive height and width");
    }
    SN_SHAPE(infer, 0, regions, infer->inputs[0].type.dims[1], bins[0], bins[1]);
    return SNUG_OK;
}

static snug_status run_max_roi_pool(const sn_call *call) {
    sn_max_roi_pool_args args = {
        .output = call->outputs[0],
        .input = call->inputs[0],
        .regions = call->inputs[1],
        .scale = sn_node_float(call->node, "spatial_scale", 1),
        .fault = call->fault,
    };
    return SN_LAUNCH(call, max_roi_pool, &args, sn_tensor_count(&args.output));
}

const sn_op sn_max_roi_pool_op = {
    .name = "MaxRoiPool",
    .attributes = "pooled_shape:I spatial_scale:f",
    .min_inputs = 2,
    .max_inputs = 2,
    .max_outputs = 1,
    .flags = SN_OP_CAN_FAULT,
    .position_inputs = SN_INPUT(1),
    .rereads = sn_rereads_unbounded,
    .infer_dtypes = sn_dtypes_real,
    .infer_shapes = max_roi_pool_shapes,
    .run = run_max_roi_pool,
};
