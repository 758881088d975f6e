/* The NMS plug-ins of TensorRT and mmdeploy. Each becomes TopK, GreedyNms and gathers, all of fixed
 * size, so that a run never waits for the host. */
#include <math.h>

#include "onnx/foreign/foreign.h"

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

/* Scores of [batch, boxes, classes] in float32, with minus infinity where they do not pass. */
static sn_value *screened(sn_onnx_draft *draft, sn_value *scores, const char *test, float threshold,
                          int64_t background) {
    scores = sn_draft_cast(draft, scores, SNUG_FLOAT32);
    sn_value *passes = SN_APPLY(draft, test, scores, sn_draft_float(draft, threshold));
    if (background >= 0) {
        sn_value *classes = sn_draft_range(draft, sn_draft_sizes(draft, scores, 2, 3));
        sn_value *is_background =
            SN_APPLY(draft, "Equal", classes, sn_draft_scalar(draft, background));
        passes = SN_APPLY(draft, "And", passes, SN_APPLY(draft, "Not", is_background));
    }
    return SN_APPLY(draft, "Where", passes, scores, sn_draft_float(draft, -INFINITY));
}

static sn_value *has_passed(sn_onnx_draft *draft, sn_value *scores) {
    return SN_APPLY(draft, "Greater", scores, sn_draft_float(draft, -INFINITY));
}

/* [batch, boxes, width] or [batch, boxes, sets, width] as the latter, in float32. */
static sn_value *box_sets(sn_onnx_draft *draft, sn_value *boxes, int64_t width) {
    sn_value *sets = SN_APPLY(draft, "ReduceProd", sn_draft_sizes(draft, boxes, 2, -1));
    return SN_RESHAPE(draft, sn_draft_cast(draft, boxes, SNUG_FLOAT32),
                      sn_draft_sizes(draft, boxes, 0, 2), sets, sn_draft_int(draft, width));
}

/* The box of each pair of a box's number and a class. `sets` has one set, or one for each class. */
static sn_value *boxes_of(sn_onnx_draft *draft, sn_value *sets, sn_value *numbers,
                          sn_value *classes) {
    sn_value *set_count = sn_draft_sizes(draft, sets, 2, 3);
    sn_value *length = SN_APPLY(draft, "Mul", sn_draft_sizes(draft, sets, 1, 2), set_count);
    sn_value *list = SN_RESHAPE(draft, sets, sn_draft_sizes(draft, sets, 0, 1), length,
                                numbers_per_box(draft, sets));
    sn_value *set =
        SN_APPLY(draft, "Min", classes, SN_APPLY(draft, "Sub", set_count, sn_draft_int(draft, 1)));
    return pick_boxes(draft, list,
                      SN_APPLY(draft, "Add", SN_APPLY(draft, "Mul", numbers, set_count), set));
}

static sn_value *greedy_nms(sn_onnx_draft *draft, sn_value *boxes, sn_value *scores,
                            sn_value *groups, int64_t limit, float threshold) {
    groups =
        SN_APPLY(draft, "Where", has_passed(draft, scores), groups, sn_draft_scalar(draft, -1));
    sn_value *kept =
        sn_draft_with_int(draft, SN_APPLY(draft, "GreedyNms", boxes, groups), "limit", limit);
    return sn_draft_with_float(draft, kept, "iou_threshold", threshold);
}

/* As [batch, 1], or with `rank` 1 as [batch]. Sums of reals have the faster kernel. */
static sn_value *count_true(sn_onnx_draft *draft, sn_value *flags, int rank) {
    sn_value *sums = SN_APPLY(draft, "ReduceSum", sn_draft_cast(draft, flags, SNUG_FLOAT32),
                              sn_draft_int(draft, 1));
    return sn_draft_cast(draft, sn_draft_with_int(draft, sums, "keepdims", rank == 2), SNUG_INT32);
}

/* EfficientNMS_TRT. */

static sn_value *half_of(sn_onnx_draft *draft, sn_value *boxes, int64_t first) {
    return SN_APPLY(draft, "Slice", boxes, sn_draft_int(draft, first),
                    sn_draft_int(draft, first + 2), sn_draft_int(draft, 2));
}

static sn_value *from_halves(sn_onnx_draft *draft, sn_value *first, sn_value *second) {
    return sn_draft_with_int(draft, SN_APPLY(draft, "Concat", first, second), "axis", 2);
}

static sn_value *ordered(sn_onnx_draft *draft, sn_value *boxes) {
    sn_value *first = half_of(draft, boxes, 0);
    sn_value *second = half_of(draft, boxes, 2);
    return from_halves(draft, SN_APPLY(draft, "Min", first, second),
                       SN_APPLY(draft, "Max", first, second));
}

/* Gives corners. `anchors` has one for each box, or is NULL. */
static sn_value *decoded(sn_onnx_draft *draft, sn_value *boxes, sn_value *anchors,
                         bool is_centred) {
    if (!is_centred) {
        return anchors != NULL
                   ? SN_APPLY(draft, "Add", ordered(draft, boxes), ordered(draft, anchors))
                   : boxes;
    }
    sn_value *centre = half_of(draft, boxes, 0);
    sn_value *size = half_of(draft, boxes, 2);
    if (anchors != NULL) {
        sn_value *unit = half_of(draft, anchors, 2);
        centre = SN_APPLY(draft, "Add", SN_APPLY(draft, "Mul", centre, unit),
                          half_of(draft, anchors, 0));
        size = SN_APPLY(draft, "Mul", unit, SN_APPLY(draft, "Exp", size));
    }
    sn_value *reach = sn_draft_scaled(draft, size, 0.5f);
    return from_halves(draft, SN_APPLY(draft, "Sub", centre, reach),
                       SN_APPLY(draft, "Add", centre, reach));
}

static sn_value *anchors_of(sn_onnx_draft *draft, sn_value *numbers) {
    sn_value *anchors = sn_node_input(draft->node, 2);
    if (anchors == NULL) {
        return NULL;
    }
    sn_value *shape =
        sn_draft_join(draft, sn_draft_sizes(draft, numbers, 0, 1), SN_INTS(draft, 1, 1));
    return pick_boxes(draft,
                      SN_APPLY(draft, "Expand", sn_draft_cast(draft, anchors, SNUG_FLOAT32), shape),
                      numbers);
}

static snug_status lower_efficient_nms(sn_onnx_draft *draft) {
    sn_value *const *inputs = draft->node->inputs;
    SN_TRY(SN_REQUIRE_ATTRIBUTES(draft, "score_threshold", "iou_threshold", "max_output_boxes"));
    bool has_logits = sn_draft_take_int(draft, "score_activation", 0) != 0;
    float threshold = sn_draft_take_float(draft, "score_threshold", 0);
    if (has_logits) {
        threshold = threshold <= 0   ? -INFINITY
                    : threshold >= 1 ? INFINITY
                                     : logf(threshold / (1 - threshold));
    }
    sn_value *scores = screened(draft, inputs[1], "GreaterOrEqual", threshold,
                                sn_draft_take_int(draft, "background_class", -1));
    const ranking best = best_of(draft, SN_APPLY(draft, "Flatten", scores), MOST_CANDIDATES);
    sn_value *class_count = sn_draft_sizes(draft, scores, 2, 3);
    sn_value *numbers = SN_APPLY(draft, "Div", best.indices, class_count);
    sn_value *classes =
        SN_APPLY(draft, "Sub", best.indices, SN_APPLY(draft, "Mul", numbers, class_count));
    sn_value *boxes =
        decoded(draft, boxes_of(draft, box_sets(draft, inputs[0], 4), numbers, classes),
                anchors_of(draft, numbers), sn_draft_take_int(draft, "box_coding", 0) != 0);

    sn_value *groups =
        sn_draft_take_int(draft, "class_agnostic", 0) != 0 ? sn_draft_scalar(draft, 0) : classes;
    sn_value *kept = greedy_nms(draft, boxes, best.scores, groups,
                                sn_draft_take_int(draft, "max_output_boxes", 0),
                                sn_draft_take_float(draft, "iou_threshold", 0));
    sn_draft_with_int(draft, kept, "inclusive", 1);

    scores = has_logits ? SN_APPLY(draft, "Sigmoid", best.scores) : best.scores;
    return SN_FINISH(
        draft,
        count_true(draft, SN_APPLY(draft, "GreaterOrEqual", kept, sn_draft_scalar(draft, 0)), 2),
        SN_APPLY(draft, "CastLike", pick_boxes(draft, with_blank(draft, boxes), kept), inputs[0]),
        SN_APPLY(draft, "CastLike", pick(draft, with_blank(draft, scores), kept), inputs[0]),
        sn_draft_cast(draft, pick(draft, with_blank(draft, classes), kept), SNUG_INT32));
}

/* The batched plug-ins, which suppress within each class and then merge the classes. */

typedef struct batched_options {
    int64_t class_count;
    int64_t background;
    int64_t per_class; /* the candidates of each class */
    int64_t keep;
    float score_threshold;
    float iou_threshold;
    bool adds_pixel;
    bool clips;
    bool is_rotated;
} batched_options;

/* Each is [batch, keep, ...]. Unused rows have zeros, and -1 for their class and box's number. */
typedef struct detections {
    sn_value *found, *boxes, *scores, *classes, *numbers;
} detections;

static sn_value *suppress_in_rows(sn_onnx_draft *draft, const batched_options *options,
                                  sn_value *boxes, sn_value *scores) {
    if (options->is_rotated) {
        sn_value *kept = SN_APPLY(draft, "RotatedNms", boxes, has_passed(draft, scores));
        sn_draft_with_int(draft, kept, "limit", options->keep);
        return sn_draft_with_float(draft, kept, "iou_threshold", options->iou_threshold);
    }
    sn_value *kept = greedy_nms(draft, boxes, scores, sn_draft_scalar(draft, 0), options->keep,
                                options->iou_threshold);
    return sn_draft_with_int(draft, kept, "adds_pixel", options->adds_pixel);
}

/* Gives the scores and the boxes' numbers of each class's survivors, as [batch, classes * keep]. */
static ranking suppress_in_classes(sn_onnx_draft *draft, const batched_options *options,
                                   sn_value *sets) {
    sn_value *batch = sn_draft_sizes(draft, sets, 0, 1);
    sn_value *length = sn_draft_sizes(draft, sets, 1, 2);
    sn_value *class_count = sn_draft_int(draft, options->class_count);
    sn_value *rows = SN_APPLY(draft, "Mul", batch, class_count);
    sn_value *scores =
        screened(draft, SN_RESHAPE(draft, draft->node->inputs[1], batch, length, class_count),
                 "Greater", options->score_threshold, options->background);
    const ranking best =
        best_of(draft, SN_RESHAPE(draft, SN_TRANSPOSE(draft, scores, 0, 2, 1), rows, length),
                options->per_class);

    sn_value *depth = sn_draft_sizes(draft, best.indices, 1, 2);
    sn_value *all = SN_APPLY(draft, "Mul", class_count, depth);
    sn_value *classes = SN_APPLY(draft, "Div", sn_draft_range(draft, all), depth);
    sn_value *boxes = boxes_of(draft, sets, SN_RESHAPE(draft, best.indices, batch, all), classes);
    boxes = SN_RESHAPE(draft, boxes, rows, depth, numbers_per_box(draft, sets));
    sn_value *kept = suppress_in_rows(draft, options, boxes, best.scores);

    sn_value *exists = SN_APPLY(draft, "GreaterOrEqual", kept, sn_draft_scalar(draft, 0));
    scores = SN_APPLY(draft, "Where", exists, pick(draft, with_blank(draft, best.scores), kept),
                      sn_draft_float(draft, -INFINITY));
    sn_value *width = SN_APPLY(draft, "Mul", class_count, sn_draft_int(draft, options->keep));
    return (ranking){
        SN_RESHAPE(draft, scores, batch, width),
        SN_RESHAPE(draft, pick(draft, with_blank(draft, best.indices), kept), batch, width)};
}

static snug_status detect(sn_onnx_draft *draft, const batched_options *options,
                          detections *result) {
    SN_TRY(draft->status);
    if (options->class_count < 1 || options->keep < 1 || options->per_class < 1) {
        return sn_fail(SNUG_INVALID_MODEL,
                       "the counts of classes and of boxes to keep must be positive");
    }
    sn_value *given = draft->node->inputs[0];
    sn_value *sets = box_sets(draft, given, options->is_rotated ? 5 : 4);
    const ranking survivors = suppress_in_classes(draft, options, sets);
    const ranking best = best_of(draft, survivors.scores, options->keep);
    sn_value *found = has_passed(draft, best.scores);
    sn_value *numbers = pick(draft, survivors.indices, best.indices);
    sn_value *classes = SN_APPLY(draft, "Div", best.indices, sn_draft_scalar(draft, options->keep));
    sn_value *zero = sn_draft_float(draft, 0);
    sn_value *none = sn_draft_scalar(draft, -1);
    /* Unused rows pick box 0, which must exist even if the picture has none. */
    sn_value *boxes = boxes_of(draft, with_blank(draft, sets), numbers, classes);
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
    const batched_options options = {
        .class_count = sn_draft_take_int(draft, "numClasses", 0),
        .background = sn_draft_take_int(draft, "backgroundLabelId", -1),
        .per_class = sn_draft_take_int(draft, "topK", 0),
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
    const batched_options options = {
        .class_count = sn_draft_take_int(draft, "num_classes", 0),
        .background = sn_draft_take_int(draft, "background_label_id", -1),
        .per_class = per_class > 0 ? per_class : INT64_MAX,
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
    return SN_FINISH(draft, from_halves(draft, result.boxes, with_last_axis(draft, result.scores)),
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
