/* RotatedNms: suppression among rotated boxes that are sorted already, with a result of fixed size.
 */
#include "ops/elements.h"
#include "ops/expect.h"

#define PAIRS_PER_BLOCK (SN_ROTATED_BLOCK * SN_ROTATED_BLOCK)

static snug_status rotated_dtypes(const sn_infer *infer) {
    infer->outputs[0].dtype = SNUG_INT64;
    return sn_expect_reals(infer, 0);
}

static snug_status rotated_shapes(const sn_infer *infer) {
    SN_TRY(sn_expect_rank(infer, 1, "scores", 2));
    const sn_dim *dims = infer->inputs[1].type.dims;
    SN_TRY(SN_EXPECT(infer, 0, "boxes", dims[0], dims[1], 5));
    SN_SHAPE(infer, 0, dims[0], sn_node_int(infer->node, "limit", 0));
    return SNUG_OK;
}

static size_t rotated_workspace(const sn_call *call) {
    return (size_t)call->outputs[0].dims[0] * (sizeof(int64_t) + PAIRS_PER_BLOCK);
}

static snug_status run_rotated(const sn_call *call) {
    int64_t rows = call->outputs[0].dims[0];
    sn_compare_rotated_args args = {
        .kept = call->outputs[0],
        .boxes = call->inputs[0],
        .passes = call->inputs[1],
        .counts = call->workspace,
        .clashes = (uint8_t *)((int64_t *)call->workspace + rows),
        .threshold = sn_node_float(call->node, "iou_threshold", 0),
    };
    do {
        SN_TRY(SN_LAUNCH(call, compare_rotated, &args, rows * PAIRS_PER_BLOCK));
        SN_TRY(SN_LAUNCH(call, keep_rotated, &args, rows));
        args.first += SN_ROTATED_BLOCK;
    } while (args.first < args.boxes.dims[1]);
    return SNUG_OK;
}

const sn_op sn_rotated_nms_op = {
    .name = "RotatedNms",
    .attributes = "iou_threshold:f limit:i",
    .min_inputs = 2,
    .max_inputs = 2,
    .max_outputs = 1,
    .flags = SN_OP_INTERNAL,
    .position_inputs = SN_INPUT(0),
    .rows = sn_rows_all_per_sample,
    .rereads = sn_rereads_unbounded,
    .infer_dtypes = rotated_dtypes,
    .infer_shapes = rotated_shapes,
    .run = run_rotated,
    .workspace = rotated_workspace,
};
