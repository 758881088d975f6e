/* GreedyNms: suppression among boxes that are sorted already, with a result of fixed size. It is
 * the core of the NMS plug-ins, and needs no wait for the host. */
#include <inttypes.h>

#include "ops/elements.h"
#include "ops/expect.h"

static snug_status greedy_dtypes(const sn_infer *infer) {
    SN_TRY(sn_expect_reals(infer, 0));
    infer->outputs[0].dtype = SNUG_INT64;
    return sn_check_integers(infer, 1, "groups");
}

static snug_status greedy_shapes(const sn_infer *infer) {
    SN_TRY(sn_expect_rank(infer, 1, "scores", 2));
    const sn_dim *dims = infer->inputs[1].type.dims;
    SN_TRY(SN_EXPECT(infer, 0, "boxes", dims[0], dims[1], 4));
    int64_t limit = sn_node_int(infer->node, "limit", 0);
    if (limit < 1) {
        return sn_reject("it may keep %" PRId64 " boxes, expected 1 or more", limit);
    }
    SN_SHAPE(infer, 0, dims[0], limit);
    return SNUG_OK;
}

sn_greedy_nms_args sn_greedy_nms_arguments(const sn_node *node, const sn_tensor *boxes,
                                           const sn_tensor *groups, const sn_tensor *kept) {
    return (sn_greedy_nms_args){
        .kept = *kept,
        .boxes = *boxes,
        .groups = *groups,
        .threshold = sn_node_float(node, "iou_threshold", 0),
        .pixel = sn_node_int(node, "adds_pixel", 0) != 0 ? 1 : 0,
        .inclusive = sn_node_int(node, "inclusive", 0) != 0,
    };
}

static snug_status run_greedy(const sn_call *call) {
    sn_greedy_nms_args args =
        sn_greedy_nms_arguments(call->node, &call->inputs[0], &call->inputs[1], &call->outputs[0]);
    return SN_LAUNCH(call, greedy_nms, &args, args.kept.dims[0]);
}

const sn_op sn_greedy_nms_op = {
    .name = "GreedyNms",
    .attributes = "adds_pixel:i inclusive:i iou_threshold:f limit:i",
    .min_inputs = 2,
    .max_inputs = 2,
    .max_outputs = 1,
    .flags = SN_OP_INTERNAL,
    .position_inputs = SN_INPUT(0),
    .rows = sn_rows_all_per_sample,
    .rereads = sn_rereads_unbounded,
    .infer_dtypes = greedy_dtypes,
    .infer_shapes = greedy_shapes,
    .run = run_greedy,
};
