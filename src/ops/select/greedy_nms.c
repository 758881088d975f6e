/* GreedyNms: from a detector's boxes and scores to its detections, with results of fixed size. It
 * is the core of the NMS plug-ins, and needs no wait for the host. */
#include <inttypes.h>

#include "ops/elements.h"
#include "ops/expect.h"

static snug_status greedy_dtypes(const sn_infer *infer) {
    for (int i = 0; i < infer->node->input_count; i++) {
        SN_TRY(sn_expect_reals(infer, i));
    }
    for (int i = 0; i < infer->node->output_count; i++) {
        bool is_real = i == SN_GREEDY_KEPT_BOXES || i == SN_GREEDY_KEPT_SCORES;
        infer->outputs[i].dtype = is_real ? SNUG_FLOAT32 : SNUG_INT32;
    }
    return SNUG_OK;
}

/* The size that an axis must have, if it may also have 1. */
static sn_dim one_or(const sn_type *type, int axis, sn_dim size) {
    bool may_be_one = axis < type->rank && !sn_dim_conflict(type->dims[axis], 1);
    return may_be_one ? type->dims[axis] : size;
}

static snug_status check_boxes(const sn_infer *infer, const sn_dim *scores) {
    const sn_type *boxes = &infer->inputs[SN_GREEDY_BOXES].type;
    SN_TRY(boxes->rank == 4 ? SN_EXPECT(infer, SN_GREEDY_BOXES, "boxes", scores[0], scores[1],
                                        one_or(boxes, 2, scores[2]), 4)
                            : SN_EXPECT(infer, SN_GREEDY_BOXES, "boxes", scores[0], scores[1], 4));
    if (sn_node_input(infer->node, SN_GREEDY_ANCHORS) == NULL) {
        return SNUG_OK;
    }
    sn_dim batch = one_or(&infer->inputs[SN_GREEDY_ANCHORS].type, 0, scores[0]);
    return SN_EXPECT(infer, SN_GREEDY_ANCHORS, "anchors", batch, scores[1], 4);
}

static snug_status greedy_shapes(const sn_infer *infer) {
    SN_TRY(sn_expect_rank(infer, SN_GREEDY_SCORES, "scores", 3));
    const sn_type *scores = &infer->inputs[SN_GREEDY_SCORES].type;
    SN_TRY(check_boxes(infer, scores->dims));
    sn_dim count = sn_dim_product(infer->dims, scores->dims, 3);
    if (sn_dim_known(count) && count > INT32_MAX) {
        return sn_reject("the scores have shape %s, expected fewer than 2^31 in all",
                         SN_SHAPE_OF(scores));
    }
    int64_t limit = sn_node_int(infer->node, "limit", 0);
    if (limit < 1 || limit > INT32_MAX) {
        return sn_reject("it may keep %" PRId64 " boxes, expected from 1 to below 2^31", limit);
    }
    sn_dim parts = sn_node_int(infer->node, "by_class", 0) != 0 ? scores->dims[2] : 1;
    sn_dim kept = sn_dim_product(infer->dims, (sn_dim[]){parts, limit}, 2);
    SN_SHAPE(infer, SN_GREEDY_COUNTS, scores->dims[0], parts);
    SN_SHAPE(infer, SN_GREEDY_KEPT_BOXES, scores->dims[0], kept, 4);
    for (int i = SN_GREEDY_KEPT_SCORES; i < SN_GREEDY_OUTPUTS; i++) {
        SN_SHAPE(infer, i, scores->dims[0], kept);
    }
    return SNUG_OK;
}

static sn_tensor with_sets(sn_tensor boxes) {
    if (boxes.rank == 3) {
        boxes.rank = 4;
        boxes.dims[3] = boxes.dims[2];
        boxes.strides[3] = boxes.strides[2];
        boxes.dims[2] = 1;
    }
    return boxes;
}

sn_greedy_nms_args sn_greedy_nms_arguments(const sn_node *node, const sn_tensor *inputs,
                                           const sn_tensor *outputs) {
    sn_greedy_nms_args args = {
        .boxes = with_sets(inputs[SN_GREEDY_BOXES]),
        .scores = inputs[SN_GREEDY_SCORES],
        .anchors = inputs[SN_GREEDY_ANCHORS],
        .counts = outputs[SN_GREEDY_COUNTS],
        .kept_boxes = outputs[SN_GREEDY_KEPT_BOXES],
        .kept_scores = outputs[SN_GREEDY_KEPT_SCORES],
        .kept_classes = outputs[SN_GREEDY_KEPT_CLASSES],
        .kept_numbers = outputs[SN_GREEDY_KEPT_NUMBERS],
        .rows = sn_tensor_count(&outputs[SN_GREEDY_COUNTS]),
        .limit = sn_node_int(node, "limit", 0),
        .background = sn_node_int(node, "background", -1),
        .score_threshold = sn_node_float(node, "score_threshold", 0),
        .iou_threshold = sn_node_float(node, "iou_threshold", 0),
        .pixel = sn_node_int(node, "adds_pixel", 0) != 0 ? 1 : 0,
        .inclusive = sn_node_int(node, "inclusive", 0) != 0,
        .by_class = sn_node_int(node, "by_class", 0) != 0,
        .ignores_class = sn_node_int(node, "ignores_class", 0) != 0,
        .is_centred = sn_node_int(node, "is_centred", 0) != 0,
        .has_logits = sn_node_int(node, "has_logits", 0) != 0,
    };
    if (args.anchors.dims[0] == 1) {
        args.anchors.strides[0] = 0;
    }
    args.length = args.scores.dims[1] * (args.by_class ? 1 : args.scores.dims[2]);
    args.considered = SN_MIN(args.length, SN_MAX(sn_node_int(node, "considered", 0), 0));
    return args;
}

static sn_greedy_nms_args describe(const sn_call *call) {
    sn_tensor inputs[SN_GREEDY_INPUTS];
    sn_tensor outputs[SN_GREEDY_OUTPUTS];
    for (int i = 0; i < SN_GREEDY_INPUTS; i++) {
        inputs[i] = sn_input_or_absent(call, i);
    }
    for (int i = 0; i < SN_GREEDY_OUTPUTS; i++) {
        outputs[i] = sn_output_or_absent(call, i);
    }
    return sn_greedy_nms_arguments(call->node, inputs, outputs);
}

static size_t greedy_workspace(const sn_call *call) {
    const sn_greedy_nms_args args = describe(call);
    return sn_workspace_bytes(args.rows * args.considered,
                              sizeof(uint64_t) + sizeof(sn_nms_candidate));
}

static snug_status run_greedy(const sn_call *call) {
    sn_greedy_nms_args args = describe(call);
    args.workspace = call->workspace;
    return SN_LAUNCH(call, greedy_nms, &args, args.rows);
}

const sn_op sn_greedy_nms_op = {
    .name = "GreedyNms",
    .attributes = "adds_pixel:i background:i by_class:i considered:i has_logits:i ignores_class:i "
                  "inclusive:i iou_threshold:f is_centred:i limit:i score_threshold:f",
    .min_inputs = 2,
    .max_inputs = SN_GREEDY_INPUTS,
    .max_outputs = SN_GREEDY_OUTPUTS,
    .flags = SN_OP_INTERNAL,
    .position_inputs = SN_INPUT(SN_GREEDY_BOXES) | SN_INPUT(SN_GREEDY_ANCHORS),
    .mask_inputs = SN_INPUT(SN_GREEDY_SCORES),
    .rows = sn_rows_all_per_sample,
    .rereads = sn_rereads_unbounded,
    .infer_dtypes = greedy_dtypes,
    .infer_shapes = greedy_shapes,
    .run = run_greedy,
    .workspace = greedy_workspace,
};
