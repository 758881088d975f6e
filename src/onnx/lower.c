/* Operators that Snug spells with simpler ones, which the passes then fuse as they would anyway. */
#include "onnx/compose.h"
#include "ops/element.h"

static sn_value *transposed_if(sn_onnx_draft *draft, sn_value *matrix, const char *flag) {
    static const int64_t swapped[] = {1, 0};
    if (sn_draft_take_int(draft, flag, 0) == 0) {
        return matrix;
    }
    return sn_draft_transpose(draft, matrix, swapped, SN_COUNT_OF(swapped));
}

/* For any rank, which is not known yet: the value passes through a stack of matrices. A vector
 * comes out as it went in. */
static sn_value *last_axes_swapped(sn_onnx_draft *draft, sn_value *value) {
    static const int64_t swapped[] = {0, 2, 1};
    sn_value *leading = sn_draft_sizes(draft, value, 0, -2);
    sn_value *rows = sn_draft_sizes(draft, value, -2, -1);
    sn_value *columns = sn_draft_sizes(draft, value, -1, SN_MAX_RANK);
    sn_value *matrix =
        sn_draft_join(draft, sn_draft_apply(draft, "ReduceProd", rows, NULL), columns);
    sn_value *count = sn_draft_apply(draft, "ReduceProd", leading, NULL);
    sn_value *stack = sn_draft_reshape(draft, value, sn_draft_join(draft, count, matrix));
    sn_value *turned = sn_draft_transpose(draft, stack, swapped, SN_COUNT_OF(swapped));
    return sn_draft_reshape(draft, turned,
                            sn_draft_join(draft, leading, sn_draft_join(draft, columns, rows)));
}

/* From opset 29, A may have any rank. */
static sn_value *gemm_left(sn_onnx_draft *draft) {
    sn_value *left = draft->node->inputs[0];
    if (draft->opset < 29) {
        return transposed_if(draft, left, "transA");
    }
    return sn_draft_take_int(draft, "transA", 0) != 0 ? last_axes_swapped(draft, left) : left;
}

sn_value *sn_draft_gemm(sn_onnx_draft *draft) {
    sn_value *left = gemm_left(draft);
    sn_value *right = transposed_if(draft, draft->node->inputs[1], "transB");
    sn_value *addend = sn_node_input(draft->node, 2);
    float alpha = sn_draft_take_float(draft, "alpha", 1);
    float beta = sn_draft_take_float(draft, "beta", 1);
    sn_value *result = sn_draft_scaled(draft, sn_draft_apply(draft, "MatMul", left, right), alpha);
    bool adds = addend != NULL && beta != 0;
    return sn_draft_plus(draft, result, adds ? sn_draft_scaled(draft, addend, beta) : NULL);
}

snug_status sn_lower_gemm(sn_onnx_draft *draft) {
    SN_TRY(sn_draft_expect_inputs(draft, 2, 3));
    draft->results[0] = sn_draft_gemm(draft);
    return sn_draft_discard(draft, 1);
}

static bool is_constant_zero(const sn_value *value) {
    if (value == NULL || !value->is_constant || sn_type_count(&value->type) != 1) {
        return false;
    }
    sn_tensor tensor = {.data = value->data->data, .dtype = value->type.dtype};
    return sn_load_real(&tensor, 0) == 0;
}

/* Until opset 10 the mask has the data's type. */
static sn_value *full_mask(sn_onnx_draft *draft, sn_value *data) {
    static const uint8_t truth = 1;
    sn_value *fill = draft->opset < 10 ? sn_draft_real_like(draft, 1, data)
                                       : sn_draft_constant(draft, SNUG_BOOL, 0, &truth, 1);
    return sn_draft_apply(draft, "Expand", fill, sn_draft_apply(draft, "Shape", data, NULL));
}

snug_status sn_lower_dropout(sn_onnx_draft *draft) {
    SN_TRY(sn_draft_expect_inputs(draft, 1, 3));
    const sn_value *training = sn_node_input(draft->node, 2);
    if (training != NULL && !is_constant_zero(training) &&
        !is_constant_zero(sn_node_input(draft->node, 1))) {
        return sn_fail(SNUG_UNSUPPORTED, "training mode is not supported");
    }
    sn_node_remove_attribute(draft->node, "ratio");
    sn_node_remove_attribute(draft->node, "seed");
    sn_value *data = draft->node->inputs[0];
    draft->results[0] = sn_draft_apply(draft, "Identity", data, NULL);
    if (draft->result_count > 1) {
        draft->results[1] = full_mask(draft, data);
    }
    return sn_draft_discard(draft, 2);
}

/* Folds the inputs from the left with the draft's own binary operator. */
static snug_status fold_inputs(sn_onnx_draft *draft) {
    const sn_node *node = draft->node;
    SN_TRY(sn_draft_expect_inputs(draft, SN_MAX(node->input_count, 1), SN_VARIADIC));
    sn_value *result = node->inputs[0];
    if (node->input_count == 1) {
        result = sn_draft_apply(draft, "Identity", result, NULL);
    }
    for (int i = 1; i < node->input_count; i++) {
        result = sn_draft_apply(draft, node->op->name, result, node->inputs[i]);
    }
    draft->results[0] = result;
    return draft->status;
}

snug_status sn_lower_chain(sn_onnx_draft *draft) {
    SN_TRY(fold_inputs(draft));
    return sn_draft_discard(draft, 1);
}

snug_status sn_lower_mean(sn_onnx_draft *draft) {
    SN_TRY(fold_inputs(draft));
    sn_value *sum = draft->results[0];
    sn_value *count = sn_draft_real_like(draft, (float)draft->node->input_count, sum);
    draft->results[0] = sn_draft_apply(draft, "Div", sum, count);
    return sn_draft_discard(draft, 1);
}

/* Adds axes of size 1 at the end, so that the parameter's first axis meets the data's channels. */
static sn_value *from_channels_on(sn_onnx_draft *draft, sn_value *parameter, sn_value *data) {
    int64_t ones[SN_MAX_RANK];
    for (int axis = 0; axis < SN_MAX_RANK; axis++) {
        ones[axis] = 1;
    }
    sn_value *padded = sn_draft_join(draft, SN_APPLY(draft, "Shape", parameter),
                                     sn_draft_ints(draft, ones, SN_MAX_RANK));
    sn_value *rank = SN_APPLY(draft, "Shape", sn_draft_sizes(draft, data, 1, SN_MAX_RANK));
    return sn_draft_reshape(draft, parameter,
                            SN_APPLY(draft, "Slice", padded, sn_draft_int(draft, 0), rank));
}

/* With spatial=0 the statistics have the shape of one sample, or of its first axes. */
snug_status sn_lower_batch_norm_per_element(sn_onnx_draft *draft) {
    enum {
        DATA,
        SCALE,
        BIAS,
        MEAN,
        VARIANCE,
        INPUT_COUNT
    };
    SN_TRY(sn_draft_expect_inputs(draft, INPUT_COUNT, INPUT_COUNT));
    sn_value *inputs[INPUT_COUNT] = {draft->node->inputs[DATA]};
    for (int i = SCALE; i < INPUT_COUNT; i++) {
        inputs[i] = from_channels_on(draft, draft->node->inputs[i], inputs[DATA]);
    }
    sn_value *epsilon =
        sn_draft_real_like(draft, sn_draft_take_float(draft, "epsilon", 1e-5f), inputs[VARIANCE]);
    sn_value *variance = sn_draft_apply(draft, "Add", inputs[VARIANCE], epsilon);
    sn_value *deviation = sn_draft_apply(draft, "Sqrt", variance, NULL);
    sn_value *factor = sn_draft_apply(draft, "Div", inputs[SCALE], deviation);
    sn_value *centred = sn_draft_apply(draft, "Sub", inputs[DATA], inputs[MEAN]);
    sn_value *stretched = sn_draft_apply(draft, "Mul", centred, factor);
    draft->results[0] = sn_draft_apply(draft, "Add", stretched, inputs[BIAS]);
    return sn_draft_discard(draft, 1);
}

/* running * momentum + current * (1 - momentum), with an element for each channel. */
static sn_value *updated(sn_onnx_draft *draft, sn_value *running, sn_value *current,
                         float momentum) {
    current = SN_APPLY(draft, "CastLike",
                       SN_APPLY(draft, "Reshape", current, sn_draft_int(draft, -1)), running);
    return SN_APPLY(draft, "Add", sn_draft_scaled(draft, running, momentum),
                    sn_draft_scaled(draft, current, 1 - momentum));
}

/* In training mode the statistics are the batch's own. Weight standardisation is exported so. */
snug_status sn_lower_batch_norm_in_training(sn_onnx_draft *draft) {
    enum {
        DATA,
        SCALE,
        BIAS,
        MEAN,
        VARIANCE,
        INPUT_COUNT
    };
    SN_TRY(sn_draft_expect_inputs(draft, INPUT_COUNT, INPUT_COUNT));
    sn_value *const *inputs = draft->node->inputs;
    sn_value *data = inputs[DATA];
    sn_value *planes = SN_RESHAPE(
        draft, sn_draft_cast(draft, data, SNUG_FLOAT32), sn_draft_sizes(draft, data, 0, 2),
        SN_APPLY(draft, "ReduceProd", sn_draft_sizes(draft, data, 2, SN_MAX_RANK)));
    sn_value *axes = SN_INTS(draft, 0, 2);
    sn_value *mean = SN_APPLY(draft, "ReduceMean", planes, axes);
    sn_value *gaps = SN_APPLY(draft, "Sub", planes, mean);
    sn_value *variance = SN_APPLY(draft, "ReduceMean", SN_APPLY(draft, "Mul", gaps, gaps), axes);
    sn_value *flat = sn_draft_int(draft, -1);
    sn_value *result = SN_APPLY(draft, "BatchNormalization", data, inputs[SCALE], inputs[BIAS],
                                SN_APPLY(draft, "Reshape", mean, flat),
                                SN_APPLY(draft, "Reshape", variance, flat));
    sn_draft_with_float(draft, result, "epsilon", sn_draft_take_float(draft, "epsilon", 1e-5f));
    float momentum = sn_draft_take_float(draft, "momentum", 0.9f);
    /* Until opset 14 there were two more outputs, for the gradient. */
    return SN_FINISH(draft, result, updated(draft, inputs[MEAN], mean, momentum),
                     updated(draft, inputs[VARIANCE], variance, momentum),
                     updated(draft, inputs[MEAN], mean, 0),
                     updated(draft, inputs[VARIANCE], variance, 0));
}
