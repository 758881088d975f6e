/* The NMS plug-ins of TensorRT and mmdeploy. Each becomes GreedyNms or RotatedNms, and perhaps TopK
 * and gathers. All have fixed sizes, so that a run never waits for the host. */
#include <math.h>

#include "onnx/foreign/foreign.h"
#include "ops/select/greedy_nms.h"

/* EfficientNMS_TRT looks at no more of a picture's pairs of a box and a class. */
#define MOST_CANDIDATES 5000

/* Scores are [batch, places], from the best down; each place has an index into some list. */
typedef struct ranking {
    sn_value *scores;
    sn_value *indices;
} ranking;

/* The best of each row, but no more than `most`. */
static ranking best_of(sn_onnx_draft *draft, sn_value *scores, int64_t most) {
    sn_value *count =
        SN_APPLY(draft, "Min", sn_draft_sizes(draft, scores, 1, 2), sn_draft_int(draft, most));
    sn_node *node = sn_draft_node_with_outputs(draft, "TopK", (sn_value *[]){scores, count}, 2, 2);
    return node != NULL ? (ranking){node->outputs[0], node->outputs[1]} : (ranking){0};
}

static sn_value *pick(sn_onnx_draft *draft, sn_value *rows, sn_value *places) {
    return sn_draft_with_int(draft, SN_APPLY(draft, "GatherElements", rows, places), "axis", 1);
}

static sn_value *with_last_axis(sn_onnx_draft *draft, sn_value *value) {
    return SN_APPLY(draft, "Unsqueeze", value, sn_draft_int(draft, -1));
}

/* As a list of one: 4, or 5 for rotated boxes. */
static sn_value *numbers_per_box(sn_onnx_draft *draft, sn_value *boxes) {
    return sn_draft_sizes(draft, boxes, -1, SN_MAX_RANK);
}

/* From [batch, boxes, 4 or 5], by places of [batch, count]. */
static sn_value *pick_boxes(sn_onnx_draft *draft, sn_value *boxes, sn_value *places) {
    return pick(
        draft, boxes,
        SN_APPLY(draft, "Expand", with_last_axis(draft, places), numbers_per_box(draft, boxes)));
}

/* Adds a row of zeros to a list of [batch, count, ...], which the index -1 then picks. */
static sn_value *with_blank(sn_onnx_draft *draft, sn_value *list) {
    return SN_APPLY(draft, "Pad", list, SN_INTS(draft, 0, 1), NULL, sn_draft_int(draft, 1));
}

static sn_value *has_passed(sn_onnx_draft *draft, sn_value *scores) {
    return SN_APPLY(draft, "Greater", scores, sn_draft_float(draft, -INFINITY));
}

typedef struct nms_options {
    int64_t background;
    int64_t considered; /* of the candidates of a picture, or in the batched plug-ins of a class */
    int64_t keep;
    float score_threshold;
    float iou_threshold;
    /* The rest is for the batched plug-ins. */
    int64_t class_count;
    bool adds_pixel;
    bool clips;
    bool is_rotated;
} nms_options;

/* Sets the outputs of GreedyNms, unless the draft fails. Its further attributes may follow. */
static void greedy_nms(sn_onnx_draft *draft, const nms_options *options, sn_value *scores,
                       sn_value **outputs) {
    sn_value *inputs[] = {draft->node->inputs[0], scores, sn_node_input(draft->node, 2)};
    sn_node *node =
        sn_draft_node_with_outputs(draft, "GreedyNms", inputs, SN_GREEDY_INPUTS, SN_GREEDY_OUTPUTS);
    for (int i = 0; i < SN_GREEDY_OUTPUTS; i++) {
        outputs[i] = node != NULL ? node->outputs[i] : NULL;
    }
    sn_draft_with_int(draft, outputs[0], "background", options->background);
    sn_draft_with_int(draft, outputs[0], "considered", options->considered);
    sn_draft_with_int(draft, outputs[0], "limit", options->keep);
    sn_draft_with_float(draft, outputs[0], "score_threshold", options->score_threshold);
    sn_draft_with_float(draft, outputs[0], "iou_threshold", options->iou_threshold);
}

/* As [batch, 1], or with `rank` 1 as [batch]. Sums of reals have the faster kernel. */
static sn_value *count_true(sn_onnx_draft *draft, sn_value *flags, int rank) {
    sn_value *sums = SN_APPLY(draft, "ReduceSum", sn_draft_cast(draft, flags, SNUG_FLOAT32),
                              sn_draft_int(draft, 1));
    return sn_draft_cast(draft, sn_draft_with_int(draft, sums, "keepdims", rank == 2), SNUG_INT32);
}

/* EfficientNMS_TRT. */

static float logit(float chance) {
    return chance <= 0 ? -INFINITY : chance >= 1 ? INFINITY : logf(chance / (1 - chance));
}

static snug_status lower_efficient_nms(sn_onnx_draft *draft) {
    sn_value *const *inputs = draft->node->inputs;
    SN_TRY(SN_REQUIRE_ATTRIBUTES(draft, "score_threshold", "iou_threshold", "max_output_boxes"));
    bool has_logits = sn_draft_take_int(draft, "score_activation", 0) != 0;
    float threshold = sn_draft_take_float(draft, "score_threshold", 0);
    const nms_options options = {
        .background = sn_draft_take_int(draft, "background_class", -1),
        .considered = MOST_CANDIDATES,
        .keep = sn_draft_take_int(draft, "max_output_boxes", 0),
        .score_threshold = has_logits ? logit(threshold) : threshold,
        .iou_threshold = sn_draft_take_float(draft, "iou_threshold", 0),
    };
    sn_value *found[SN_GREEDY_OUTPUTS];
    greedy_nms(draft, &options, inputs[1], found);
    sn_value *counts = found[SN_GREEDY_COUNTS];
    sn_draft_with_int(draft, counts, "inclusive", 1);
    sn_draft_with_int(draft, counts, "has_logits", has_logits);
    sn_draft_with_int(draft, counts, "is_centred", sn_draft_take_int(draft, "box_coding", 0));
    sn_draft_with_int(draft, counts, "ignores_class",
                      sn_draft_take_int(draft, "class_agnostic", 0));
    return SN_FINISH(draft, counts,
                     SN_APPLY(draft, "CastLike", found[SN_GREEDY_KEPT_BOXES], inputs[0]),
                     SN_APPLY(draft, "CastLike", found[SN_GREEDY_KEPT_SCORES], inputs[0]),
                     found[SN_GREEDY_KEPT_CLASSES]);
}

/* The batched plug-ins, which suppress within each class and then merge the classes. */

/* Each is [batch, classes * keep, ...]. An unused row has a score of minus infinity. */
typedef struct survivors {
    sn_value *boxes, *scores, *numbers;
} survivors;

/* Each is [batch, keep, ...]. Unused rows have zeros, and -1 for their class and box's number. */
typedef struct detections {
    sn_value *found, *boxes, *scores, *classes, *numbers;
} detections;

static sn_value *score_if_used(sn_onnx_draft *draft, sn_value *places, sn_value *scores) {
    sn_value *is_used = SN_APPLY(draft, "GreaterOrEqual", sn_draft_cast(draft, places, SNUG_INT64),
                                 sn_draft_scalar(draft, 0));
    return SN_APPLY(draft, "Where", is_used, scores, sn_draft_float(draft, -INFINITY));
}

static survivors suppress_upright(sn_onnx_draft *draft, const nms_options *options,
                                  sn_value *scores) {
    sn_value *found[SN_GREEDY_OUTPUTS];
    greedy_nms(draft, options, scores, found);
    sn_draft_with_int(draft, found[SN_GREEDY_COUNTS], "by_class", 1);
    sn_draft_with_int(draft, found[SN_GREEDY_COUNTS], "adds_pixel", options->adds_pixel);
    sn_value *numbers = found[SN_GREEDY_KEPT_NUMBERS];
    return (survivors){found[SN_GREEDY_KEPT_BOXES],
                       score_if_used(draft, numbers, found[SN_GREEDY_KEPT_SCORES]), numbers};
}

/* The scores in float32, with minus infinity where they do not pass. */
static sn_value *screened(sn_onnx_draft *draft, const nms_options *options, sn_value *scores) {
    scores = sn_draft_cast(draft, scores, SNUG_FLOAT32);
    sn_value *classes = sn_draft_range(draft, sn_draft_int(draft, options->class_count));
    sn_value *is_background =
        SN_APPLY(draft, "Equal", classes, sn_draft_scalar(draft, options->background));
    sn_value *is_high =
        SN_APPLY(draft, "Greater", scores, sn_draft_float(draft, options->score_threshold));
    sn_value *passes = SN_APPLY(draft, "And", is_high, SN_APPLY(draft, "Not", is_background));
    return SN_APPLY(draft, "Where", passes, scores, sn_draft_float(draft, -INFINITY));
}

/* The rotated box of each pair of a box's number and a class. The plug-in is given one set of
 * boxes, or one for each class. */
static sn_value *rotated_boxes_of(sn_onnx_draft *draft, sn_value *numbers, sn_value *classes) {
    sn_value *given = sn_draft_cast(draft, draft->node->inputs[0], SNUG_FLOAT32);
    sn_value *sets = SN_APPLY(draft, "ReduceProd", sn_draft_sizes(draft, given, 2, -1));
    sn_value *length = SN_APPLY(draft, "Mul", sn_draft_sizes(draft, given, 1, 2), sets);
    sn_value *list = SN_RESHAPE(draft, given, sn_draft_sizes(draft, given, 0, 1), length,
                                sn_draft_int(draft, 5));
    sn_value *set =
        SN_APPLY(draft, "Min", classes, SN_APPLY(draft, "Sub", sets, sn_draft_int(draft, 1)));
    return pick_boxes(draft, list,
                      SN_APPLY(draft, "Add", SN_APPLY(draft, "Mul", numbers, sets), set));
}

static survivors suppress_rotated(sn_onnx_draft *draft, const nms_options *options,
                                  sn_value *scores) {
    sn_value *batch = sn_draft_sizes(draft, scores, 0, 1);
    sn_value *length = sn_draft_sizes(draft, scores, 1, 2);
    sn_value *class_count = sn_draft_int(draft, options->class_count);
    sn_value *rows = SN_APPLY(draft, "Mul", batch, class_count);
    scores = SN_TRANSPOSE(draft, screened(draft, options, scores), 0, 2, 1);
    const ranking best =
        best_of(draft, SN_RESHAPE(draft, scores, rows, length), options->considered);

    sn_value *depth = sn_draft_sizes(draft, best.indices, 1, 2);
    sn_value *all = SN_APPLY(draft, "Mul", class_count, depth);
    sn_value *classes = SN_APPLY(draft, "Div", sn_draft_range(draft, all), depth);
    sn_value *boxes = rotated_boxes_of(draft, SN_RESHAPE(draft, best.indices, batch, all), classes);
    boxes = SN_RESHAPE(draft, boxes, rows, depth, sn_draft_int(draft, 5));
    sn_value *kept = SN_APPLY(draft, "RotatedNms", boxes, has_passed(draft, best.scores));
    sn_draft_with_int(draft, kept, "limit", options->keep);
    sn_draft_with_float(draft, kept, "iou_threshold", options->iou_threshold);

    boxes = pick_boxes(draft, with_blank(draft, boxes), kept);
    scores = score_if_used(draft, kept, pick(draft, with_blank(draft, best.scores), kept));
    sn_value *numbers = pick(draft, with_blank(draft, best.indices), kept);
    sn_value *width = SN_APPLY(draft, "Mul", class_count, sn_draft_int(draft, options->keep));
    return (survivors){SN_RESHAPE(draft, boxes, batch, width, sn_draft_int(draft, 5)),
                       SN_RESHAPE(draft, scores, batch, width),
                       SN_RESHAPE(draft, numbers, batch, width)};
}

static snug_status detect(sn_onnx_draft *draft, const nms_options *options, detections *result) {
    SN_TRY(draft->status);
    if (options->class_count < 1 || options->keep < 1 || options->considered < 1) {
        return sn_fail(SNUG_INVALID_MODEL,
                       "the counts of classes and of boxes to keep must be positive");
    }
    sn_value *given = draft->node->inputs[0];
    sn_value *scores = SN_RESHAPE(draft, draft->node->inputs[1], sn_draft_sizes(draft, given, 0, 2),
                                  sn_draft_int(draft, options->class_count));
    const survivors left = options->is_rotated ? suppress_rotated(draft, options, scores)
                                               : suppress_upright(draft, options, scores);
    const ranking best = best_of(draft, left.scores, options->keep);
    sn_value *found = has_passed(draft, best.scores);
    sn_value *numbers = sn_draft_cast(draft, pick(draft, left.numbers, best.indices), SNUG_INT64);
    sn_value *classes = SN_APPLY(draft, "Div", best.indices, sn_draft_scalar(draft, options->keep));
    sn_value *zero = sn_draft_float(draft, 0);
    sn_value *none = sn_draft_scalar(draft, -1);
    sn_value *boxes = pick_boxes(draft, left.boxes, best.indices);
    boxes = options->clips ? SN_APPLY(draft, "Clip", boxes, zero, sn_draft_float(draft, 1)) : boxes;
    *result = (detections){
        .found = found,
        .boxes =
            SN_APPLY(draft, "CastLike",
                     SN_APPLY(draft, "Where", with_last_axis(draft, found), boxes, zero), given),
        .scores =
            SN_APPLY(draft, "CastLike", SN_APPLY(draft, "Where", found, best.scores, zero), given),
        .classes = SN_APPLY(draft, "Where", found, classes, none),
        .numbers = SN_APPLY(draft, "Where", found, numbers, none),
    };
    return draft->status;
}

static snug_status lower_batched_nms_of_rank(sn_onnx_draft *draft, int count_rank) {
    SN_TRY(SN_REQUIRE_ATTRIBUTES(draft, "numClasses", "topK", "keepTopK", "scoreThreshold",
                                 "iouThreshold"));
    bool in_pixels = sn_draft_take_int(draft, "isNormalized", 1) == 0;
    const nms_options options = {
        .class_count = sn_draft_take_int(draft, "numClasses", 0),
        .background = sn_draft_take_int(draft, "backgroundLabelId", -1),
        .considered = sn_draft_take_int(draft, "topK", 0),
        .keep = sn_draft_take_int(draft, "keepTopK", 0),
        .score_threshold = sn_draft_take_float(draft, "scoreThreshold", 0),
        .iou_threshold = sn_draft_take_float(draft, "iouThreshold", 0),
        .adds_pixel = sn_draft_take_int(draft, "caffeSemantics", 1) != 0 && in_pixels,
        .clips = sn_draft_take_int(draft, "clipBoxes", 1) != 0,
    };
    /* The boxes' shape shows the first, and the second only trades precision for speed. */
    sn_node_remove_attribute(draft->node, "shareLocation");
    sn_node_remove_attribute(draft->node, "scoreBits");
    detections result;
    SN_TRY(detect(draft, &options, &result));
    sn_value *count = count_true(draft, result.found, count_rank);
    return SN_FINISH(draft, count, result.boxes, result.scores,
                     SN_APPLY(draft, "CastLike", result.classes, result.scores));
}

static snug_status lower_batched_nms(sn_onnx_draft *draft) {
    return lower_batched_nms_of_rank(draft, 1);
}

static snug_status lower_dynamic_batched_nms(sn_onnx_draft *draft) {
    return lower_batched_nms_of_rank(draft, 2);
}

static snug_status lower_mmdeploy_nms_of_kind(sn_onnx_draft *draft, bool is_rotated) {
    SN_TRY(SN_REQUIRE_ATTRIBUTES(draft, "num_classes", "keep_topk", "score_threshold",
                                 "iou_threshold"));
    int64_t per_class = sn_draft_take_int(draft, "topk", -1);
    const nms_options options = {
        .class_count = sn_draft_take_int(draft, "num_classes", 0),
        .background = sn_draft_take_int(draft, "background_label_id", -1),
        .considered = per_class > 0 ? per_class : INT64_MAX,
        .keep = sn_draft_take_int(draft, "keep_topk", 0),
        .score_threshold = sn_draft_take_float(draft, "score_threshold", 0),
        .iou_threshold = sn_draft_take_float(draft, "iou_threshold", 0),
        .clips = sn_draft_take_int(draft, "clip_boxes", 0) != 0,
        .is_rotated = is_rotated,
    };
    sn_node_remove_attribute(draft->node, "is_normalized");
    sn_node_remove_attribute(draft->node, "return_index");
    detections result;
    SN_TRY(detect(draft, &options, &result));
    sn_value *scored =
        SN_APPLY(draft, "Concat", result.boxes, with_last_axis(draft, result.scores));
    return SN_FINISH(draft, sn_draft_with_int(draft, scored, "axis", 2),
                     sn_draft_cast(draft, result.classes, SNUG_INT32),
                     sn_draft_cast(draft, result.numbers, SNUG_INT32));
}

static snug_status lower_mmdeploy_nms(sn_onnx_draft *draft) {
    return lower_mmdeploy_nms_of_kind(draft, false);
}

static snug_status lower_rotated_nms(sn_onnx_draft *draft) {
    return lower_mmdeploy_nms_of_kind(draft, true);
}

const sn_foreign_op sn_nms_plugins[] = {
    {"BatchedNMS_TRT", lower_batched_nms, 2, 2},
    {"BatchedNMSDynamic_TRT", lower_dynamic_batched_nms, 2, 2},
    {"EfficientNMS_TRT", lower_efficient_nms, 2, 3},
    {"TRTBatchedNMS", lower_mmdeploy_nms, 2, 2},
    {"TRTBatchedRotatedNMS", lower_rotated_nms, 2, 2},
    {0},
};
