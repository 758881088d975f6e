/* NonMaxSuppression. Of two boxes with one score, the earlier wins. */
#include <inttypes.h>

#include "ops/elements.h"
#include "ops/operands.h"
#include "ops/select/select.h"

static snug_status suppression_dtypes(const sn_infer *infer) {
    SN_TRY(sn_dtypes_real(infer));
    if (infer->inputs[SN_NMS_SCORES].type.dtype == SNUG_FLOAT64) {
        return sn_reject("'scores' is float64, expected float32");
    }
    SN_TRY(sn_check_integers(infer, SN_NMS_LIMIT, "max_output_boxes_per_class"));
    return sn_dtypes_int64(infer);
}

static snug_status check_settings(const sn_infer *infer) {
    SN_TRY(sn_check_count(infer, SN_NMS_LIMIT, 1, "max_output_boxes_per_class"));
    SN_TRY(sn_check_count(infer, SN_NMS_OVERLAP, 1, "iou_threshold"));
    SN_TRY(sn_check_count(infer, SN_NMS_SCORE, 1, "score_threshold"));
    int64_t centred = sn_node_int(infer->node, "center_point_box", 0);
    if (centred != 0 && centred != 1) {
        return sn_reject("'center_point_box' is %" PRId64 ", expected 0 or 1", centred);
    }
    const sn_fact *overlap = sn_infer_input(infer, SN_NMS_OVERLAP);
    if (overlap != NULL && overlap->data != NULL) {
        const sn_tensor scalar = {.data = (void *)overlap->data, .dtype = overlap->type.dtype};
        double threshold = sn_load_real(&scalar, 0);
        if (!(threshold >= 0 && threshold <= 1)) {
            return sn_reject("'iou_threshold' is %g, expected 0 to 1", threshold);
        }
    }
    return SNUG_OK;
}

static snug_status suppression_shapes(const sn_infer *infer) {
    const sn_type *boxes = &infer->inputs[SN_NMS_BOXES].type;
    const sn_type *scores = &infer->inputs[SN_NMS_SCORES].type;
    if (boxes->rank != 3 || scores->rank != 3 || sn_dim_conflict(boxes->dims[2], 4) ||
        sn_dim_conflict(boxes->dims[0], scores->dims[0]) ||
        sn_dim_conflict(boxes->dims[1], scores->dims[2])) {
        return sn_reject("'boxes' is %s and 'scores' is %s, expected [batch, box, 4] and "
                         "[batch, class, box]",
                         SN_SHAPE_OF(boxes), SN_SHAPE_OF(scores));
    }
    SN_TRY(check_settings(infer));
    sn_list given;
    SN_TRY(sn_infer_list(infer, SN_NMS_LIMIT, &given));
    sn_dims *dims = infer->dims;
    sn_dim limit = given.count < 0 ? sn_dim_unknown(dims) : given.items[0];
    bool unlimited = sn_dim_known(limit) && limit >= (int64_t)SN_MAX_BYTES;
    limit =
        unlimited ? scores->dims[2] : sn_dim_min(dims, sn_dim_max(dims, limit, 0), scores->dims[2]);
    sn_dim lines = sn_dim_mul(dims, sn_dim_product(dims, scores->dims, 2), limit);
    infer->outputs[0] = (sn_type){SNUG_INT64, 1, {1}};
    infer->outputs[1] = (sn_type){SNUG_INT64, 2, {lines, 3}};
    return SNUG_OK;
}

static bool is_given(const sn_node *node, int input) {
    return sn_node_input(node, input) != NULL;
}

sn_suppression sn_read_suppression(const sn_node *node, const sn_tensor *inputs) {
    sn_suppression rule = {
        .has_score_threshold = is_given(node, SN_NMS_SCORE),
        .centred = sn_node_int(node, "center_point_box", 0) != 0,
    };
    if (is_given(node, SN_NMS_LIMIT)) {
        int64_t limit = sn_load_int(&inputs[SN_NMS_LIMIT], 0);
        rule.limit = SN_MIN(SN_MAX(limit, 0), inputs[SN_NMS_SCORES].dims[2]);
    }
    if (is_given(node, SN_NMS_OVERLAP)) {
        rule.overlap_threshold = (float)sn_load_real(&inputs[SN_NMS_OVERLAP], 0);
    }
    if (rule.has_score_threshold) {
        rule.score_threshold = (float)sn_load_real(&inputs[SN_NMS_SCORE], 0);
    }
    return rule;
}

static sn_sort sort_of(const sn_call *call) {
    const sn_tensor *scores = &call->inputs[SN_NMS_SCORES];
    return (sn_sort){
        .input = *scores,
        .rows = scores->dims[0] * scores->dims[1],
        .length = scores->dims[2],
        .width = 1,
        .descending = true,
    };
}

static size_t suppression_workspace(const sn_call *call) {
    const sn_sort sort = sort_of(call);
    return sn_sort_workspace(&sort);
}

static snug_status suppression_run(const sn_call *call) {
    const sn_suppression rule = sn_read_suppression(call->node, call->inputs);
    sn_sort sort = sort_of(call);
    if (rule.limit == 0 || sort.rows == 0) {
        return sn_launch_total(call, NULL, 0);
    }
    SN_TRY(sn_launch_sort(call, &sort));
    sn_suppress_args args = {call->inputs[SN_NMS_BOXES], sort.input, rule, sort.order, sort.spare};
    SN_TRY(SN_LAUNCH(call, suppress, &args, sort.rows));
    SN_TRY(sn_launch_total(call, args.counts, sort.rows));
    if (sn_call_output(call, 1) == NULL) {
        return SNUG_OK;
    }
    sn_list_kept_args list = {
        .output = call->outputs[1],
        .kept = sort.order,
        .starts = args.counts,
        .total = call->outputs[0].data,
        .rows = sort.rows,
        .classes = sort.input.dims[1],
        .limit = rule.limit,
        .pitch = sort.length,
    };
    return SN_LAUNCH(call, list_kept, &list, sort.rows * rule.limit);
}

const sn_op sn_nms_op = {
    .name = "NonMaxSuppression",
    .attributes = "center_point_box:i",
    .min_inputs = 2,
    .max_inputs = SN_NMS_INPUTS,
    .max_outputs = 2,
    .host_inputs = SN_INPUT(SN_NMS_LIMIT) | SN_INPUT(SN_NMS_OVERLAP) | SN_INPUT(SN_NMS_SCORE),
    .position_inputs = ~0u,
    .infer_dtypes = suppression_dtypes,
    .infer_shapes = suppression_shapes,
    .run = suppression_run,
    .workspace = suppression_workspace,
};
