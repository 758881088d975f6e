/* The table of rewrites that give every opset the newest meaning. */
#include "onnx/rewrite.h"

#include <string.h>

#include "onnx/compose.h"
#include "onnx/document.h"
#include "ops/elementwise/pointwise.h"
#include "ops/registry.h"

/* ---- Attributes that became inputs ---- */

static void ints_to_input(sn_onnx_draft *draft, const char *name, int index) {
    const sn_attribute *list = sn_draft_take(draft, name, SN_ATTRIBUTE_INTS);
    if (list != NULL) {
        sn_draft_set_input(draft, index, sn_draft_ints(draft, list->data, list->count));
    }
}

static void float_to_input(sn_onnx_draft *draft, const char *name, int index) {
    const sn_attribute *number = sn_draft_take(draft, name, SN_ATTRIBUTE_FLOAT);
    if (number != NULL) {
        sn_draft_set_input(
            draft, index,
            sn_draft_real_like(draft, *(const float *)number->data, draft->node->inputs[0]));
    }
}

static bool is_empty_constant(const sn_value *value) {
    return value != NULL && value->is_constant && sn_type_count(&value->type) == 0;
}

static void omit_if_empty(sn_onnx_draft *draft, int index) {
    if (is_empty_constant(sn_node_input(draft->node, index))) {
        sn_draft_set_input(draft, index, NULL);
    }
}

static snug_status upgrade_axes(sn_onnx_draft *draft) {
    SN_TRY(sn_draft_expect_inputs(draft, 1, 1));
    ints_to_input(draft, "axes", 1);
    if (!sn_node_is(draft->node, "Unsqueeze")) {
        omit_if_empty(draft, 1);
    }
    return draft->status;
}

static snug_status upgrade_clip(sn_onnx_draft *draft) {
    SN_TRY(sn_draft_expect_inputs(draft, 1, 1));
    float_to_input(draft, "min", 1);
    float_to_input(draft, "max", 2);
    return draft->status;
}

static snug_status upgrade_pad(sn_onnx_draft *draft) {
    SN_TRY(sn_draft_expect_inputs(draft, 1, 1));
    ints_to_input(draft, "pads", 1);
    float_to_input(draft, "value", 2);
    return draft->status;
}

static snug_status upgrade_slice(sn_onnx_draft *draft) {
    SN_TRY(sn_draft_expect_inputs(draft, 1, 1));
    ints_to_input(draft, "starts", 1);
    ints_to_input(draft, "ends", 2);
    ints_to_input(draft, "axes", 3);
    return draft->status;
}

static snug_status upgrade_split(sn_onnx_draft *draft) {
    if (draft->opset < 13) {
        SN_TRY(sn_draft_expect_inputs(draft, 1, 1));
        ints_to_input(draft, "split", 1);
    }
    omit_if_empty(draft, 1);
    SN_TRY(draft->status);
    if (sn_node_input(draft->node, 1) != NULL) {
        return SNUG_OK;
    }
    return sn_node_set_int(draft->node, "num_outputs", draft->result_count);
}

static snug_status upgrade_top_k(sn_onnx_draft *draft) {
    SN_TRY(sn_draft_expect_inputs(draft, 1, 1));
    const sn_attribute *k = sn_draft_take(draft, "k", SN_ATTRIBUTE_INT);
    if (k != NULL) {
        sn_draft_set_input(draft, 1, sn_draft_constant(draft, SNUG_INT64, 1, k->data, 1));
    }
    return draft->status;
}

static snug_status upgrade_dft(sn_onnx_draft *draft) {
    SN_TRY(sn_draft_expect_inputs(draft, 1, 2));
    int64_t axis = sn_draft_take_int(draft, "axis", 1);
    sn_draft_set_input(draft, 2, sn_draft_scalar(draft, axis));
    return draft->status;
}

static snug_status move_fill_value(sn_onnx_draft *draft) {
    static const float zero = 0;
    SN_TRY(sn_draft_expect_inputs(draft, 1, 1));
    const sn_value *given = draft->tensor;
    if (given != NULL && sn_type_count(&given->type) != 1) {
        return sn_fail(SNUG_INVALID_MODEL, "attribute 'value' must hold one element");
    }
    sn_draft_set_input(draft, 1,
                       given != NULL
                           ? sn_draft_constant(draft, given->type.dtype, 0, given->data->data, 1)
                           : sn_draft_constant(draft, SNUG_FLOAT32, 0, &zero, 1));
    return draft->status;
}

/* ---- Meanings that changed ---- */

static snug_status rename_mode(sn_node *node, const char *old_name, const char *new_name) {
    const sn_attribute *mode = sn_node_attribute(node, "mode");
    if (mode == NULL || mode->kind != SN_ATTRIBUTE_STRING || strcmp(mode->data, old_name) != 0) {
        return SNUG_OK;
    }
    return sn_node_set_string(node, "mode", new_name);
}

static snug_status upgrade_grid_sample(sn_onnx_draft *draft) {
    SN_TRY(rename_mode(draft->node, "bilinear", "linear"));
    return rename_mode(draft->node, "bicubic", "cubic");
}

static snug_status upgrade_roi_align(sn_onnx_draft *draft) {
    return sn_node_set_string(draft->node, "coordinate_transformation_mode", "output_half_pixel");
}

static snug_status upgrade_hamming(sn_onnx_draft *draft) {
    SN_TRY(sn_node_set_float(draft->node, "alpha", 25.0f / 46));
    return sn_node_set_float(draft->node, "beta", 21.0f / 46);
}

static snug_status upgrade_softmax(sn_onnx_draft *draft) {
    int64_t axis = sn_draft_take_int(draft, "axis", 1);
    SN_TRY(draft->status);
    SN_TRY(sn_node_set_int(draft->node, "axis", axis));
    return sn_node_set_int(draft->node, "flatten_from_axis", 1);
}

static snug_status make_asymmetric(sn_node *node, sn_value *scales, const char *rounding) {
    SN_TRY(sn_node_set_input(node, 1, NULL));
    SN_TRY(sn_node_set_input(node, 2, scales));
    SN_TRY(sn_node_set_string(node, "coordinate_transformation_mode", "asymmetric"));
    return sn_node_set_string(node, "nearest_mode", rounding);
}

static snug_status upgrade_upsample(sn_onnx_draft *draft) {
    const sn_attribute *scales =
        draft->opset < 9 ? sn_draft_take(draft, "scales", SN_ATTRIBUTE_FLOATS) : NULL;
    if (scales != NULL) {
        sn_draft_set_input(draft, 1,
                           sn_draft_constant(draft, SNUG_FLOAT32, 1, scales->data, scales->count));
    }
    SN_TRY(draft->status);
    SN_TRY(sn_draft_expect_inputs(draft, 2, 2));
    SN_TRY(rename_mode(draft->node, "bilinear", "linear"));
    return make_asymmetric(draft->node, draft->node->inputs[1], "floor");
}

static bool may_shrink(const sn_value *scales) {
    if (!scales->is_constant || scales->type.dtype != SNUG_FLOAT32) {
        return true;
    }
    const float *items = scales->data->data;
    for (int64_t i = 0; i < sn_type_count(&scales->type); i++) {
        if (items[i] < 1) {
            return true;
        }
    }
    return false;
}

/* Resize-10 takes the nearest element by rounding up along axes that shrink and down along those
 * that grow. No newer mode does both, so the shrinking becomes a node of its own. */
static snug_status upgrade_resize_10(sn_onnx_draft *draft) {
    SN_TRY(sn_draft_expect_inputs(draft, 2, 2));
    sn_node *node = draft->node;
    sn_value *scales = node->inputs[1];
    const sn_attribute *mode = sn_node_attribute(node, "mode");
    bool nearest =
        mode == NULL || (mode->kind == SN_ATTRIBUTE_STRING && strcmp(mode->data, "nearest") == 0);
    if (nearest && may_shrink(scales)) {
        sn_value *one = sn_draft_real_like(draft, 1, scales);
        sn_value *shrinking = sn_draft_apply(draft, "Min", scales, one);
        sn_value *shrunk = sn_draft_apply(draft, "Resize", node->inputs[0], NULL);
        scales = sn_draft_apply(draft, "Max", scales, one);
        sn_draft_set_input(draft, 0, shrunk);
        SN_TRY(draft->status);
        SN_TRY(make_asymmetric(shrunk->producer, shrinking, "ceil"));
    }
    return make_asymmetric(node, scales, "floor");
}

/* Opset 11 has no way to omit roi and scales but an empty tensor, and exporters kept the habit. */
static snug_status omit_empty_resize_inputs(sn_onnx_draft *draft) {
    for (int index = 1; index <= 3; index++) {
        omit_if_empty(draft, index);
    }
    return draft->status;
}

static snug_status upgrade_batch_norm(sn_onnx_draft *draft) {
    if (sn_draft_take_int(draft, "training_mode", 0) != 0 || draft->result_count > 1) {
        sn_node_remove_attribute(draft->node, "spatial");
        return sn_lower_batch_norm_in_training(draft);
    }
    sn_node_remove_attribute(draft->node, "momentum");
    if (draft->opset < 9 && sn_draft_take_int(draft, "spatial", 1) == 0) {
        return sn_lower_batch_norm_per_element(draft);
    }
    sn_node_remove_attribute(draft->node, "spatial");
    return draft->status;
}

/* Until opset 21, scale and bias have an element per group, not per channel. */
static snug_status upgrade_group_norm(sn_onnx_draft *draft) {
    SN_TRY(sn_draft_expect_inputs(draft, 3, 3));
    sn_node *node = draft->node;
    int64_t groups = sn_draft_take_int(draft, "num_groups", 0);
    SN_TRY(draft->status);
    if (groups <= 0) {
        return sn_fail(SNUG_INVALID_MODEL, "attribute 'num_groups' must be positive");
    }
    SN_TRY(sn_node_set_int(node, "num_groups", groups));
    sn_value *channels = sn_draft_sizes(draft, node->inputs[0], 1, 2);
    sn_value *per_group = sn_draft_apply(draft, "Div", channels, sn_draft_int(draft, groups));
    for (int index = 1; index <= 2; index++) {
        sn_value *column =
            sn_draft_apply(draft, "Unsqueeze", node->inputs[index], sn_draft_int(draft, 1));
        sn_value *repeated = sn_draft_apply(draft, "Expand", column, per_group);
        sn_draft_set_input(draft, index,
                           sn_draft_apply(draft, "Reshape", repeated, sn_draft_int(draft, -1)));
    }
    return draft->status;
}

/* ONNX is silent on a window that is larger than its padded input. Files expect what ONNX Runtime
 * does, which is to give one output if less than a stride is missing. */
static snug_status allow_overhang(sn_onnx_draft *draft) {
    return sn_node_set_int(draft->node, "may_overhang", 1);
}

/* ---- Other checks ---- */

/* Both attributes concern small reals alone, which are lowered by now or else refused. */
static snug_status simplify_cast(sn_onnx_draft *draft) {
    sn_node_remove_attribute(draft->node, "saturate");
    sn_node_remove_attribute(draft->node, "round_mode");
    const sn_attribute *to = sn_node_attribute(draft->node, "to");
    if (to == NULL || to->kind != SN_ATTRIBUTE_INT) {
        return SNUG_OK;
    }
    snug_dtype dtype;
    return sn_onnx_dtype(*(const uint64_t *)to->data, &dtype);
}

/* The fourth input, a residual, is for passes to set. */
static snug_status refuse_residual(sn_onnx_draft *draft) {
    return sn_draft_expect_inputs(draft, 2, 3);
}

static snug_status require_scale(sn_onnx_draft *draft) {
    return sn_draft_expect_inputs(draft, 2, 3);
}

/* ---- The table ---- */

#define ALWAYS (SN_ONNX_NEWEST_OPSET + 1)

typedef struct rule {
    const char *op_type;
    int before_opset; /* the first row that suits the file's opset applies */
    snug_status (*rewrite)(sn_onnx_draft *draft);
    const char *starts_as; /* for an operator that Snug lacks */
} rule;

static const rule rules[] = {
    {"AveragePool", ALWAYS, allow_overhang, NULL},
    {"BatchNormalization", ALWAYS, upgrade_batch_norm, NULL},
    {"Cast", ALWAYS, simplify_cast, NULL},
    {"CastLike", ALWAYS, simplify_cast, NULL},
    {"Clip", 11, upgrade_clip, NULL},
    {"Compress", ALWAYS, sn_lower_compress, "Gather"},
    {"ConstantOfShape", ALWAYS, move_fill_value, NULL},
    {"Conv", ALWAYS, refuse_residual, NULL},
    {"ConvInteger", ALWAYS, sn_lower_conv_integer, "Conv"},
    {"ConvTranspose", ALWAYS, refuse_residual, NULL},
    {"DequantizeLinear", ALWAYS, sn_lower_quantization, NULL},
    {"DFT", 20, upgrade_dft, NULL},
    {"Dropout", ALWAYS, sn_lower_dropout, "Identity"},
    {"DynamicQuantizeLinear", ALWAYS, sn_lower_dynamic_quantize, "QuantizeLinear"},
    {"Einsum", ALWAYS, sn_lower_einsum, NULL},
    {"Gemm", ALWAYS, sn_lower_gemm, "MatMul"},
    {"GridSample", 20, upgrade_grid_sample, NULL},
    {"GroupNormalization", 21, upgrade_group_norm, NULL},
    {"GRU", ALWAYS, sn_lower_gru, "Recurrence"},
    {"HammingWindow", 29, upgrade_hamming, NULL},
    {"Hardmax", 13, upgrade_softmax, NULL},
    {"LayerNormalization", ALWAYS, require_scale, NULL},
    {"LogSoftmax", 13, upgrade_softmax, NULL},
    {"LpPool", ALWAYS, allow_overhang, NULL},
    {"LSTM", ALWAYS, sn_lower_lstm, "Recurrence"},
    {"MatMulInteger", ALWAYS, sn_lower_matmul_integer, "MatMul"},
    {"Max", ALWAYS, sn_lower_chain, NULL},
    {"MaxPool", ALWAYS, allow_overhang, NULL},
    {"MaxUnpool", ALWAYS, sn_lower_max_unpool, "ScatterElements"},
    {"Mean", ALWAYS, sn_lower_mean, "Add"},
    {"Min", ALWAYS, sn_lower_chain, NULL},
    {"NegativeLogLikelihoodLoss", ALWAYS, sn_lower_likelihood_loss, "GatherElements"},
    {"NonMaxSuppression", ALWAYS, sn_lower_suppression, NULL},
    {"NonZero", ALWAYS, sn_lower_nonzero, NULL},
    {"Optional", ALWAYS, NULL, "Identity"},
    {"OptionalGetElement", ALWAYS, NULL, "Identity"},
    {"OptionalHasElement", ALWAYS, sn_lower_has_element, "Identity"},
    {"Pad", 11, upgrade_pad, NULL},
    {"QLinearConv", ALWAYS, sn_lower_qlinear_conv, "Conv"},
    {"QLinearMatMul", ALWAYS, sn_lower_qlinear_matmul, "MatMul"},
    {"QuantizeLinear", ALWAYS, sn_lower_quantization, NULL},
    {"RandomNormal", ALWAYS, sn_lower_random_normal, "Identity"},
    {"RandomNormalLike", ALWAYS, sn_lower_random_normal, "Identity"},
    {"RandomUniform", ALWAYS, sn_lower_random_uniform, "Identity"},
    {"RandomUniformLike", ALWAYS, sn_lower_random_uniform, "Identity"},
    {"ReduceL1", 18, upgrade_axes, NULL},
    {"ReduceL2", 18, upgrade_axes, NULL},
    {"ReduceLogSum", 18, upgrade_axes, NULL},
    {"ReduceLogSumExp", 18, upgrade_axes, NULL},
    {"ReduceMax", 18, upgrade_axes, NULL},
    {"ReduceMean", 18, upgrade_axes, NULL},
    {"ReduceMin", 18, upgrade_axes, NULL},
    {"ReduceProd", 18, upgrade_axes, NULL},
    {"ReduceSum", 13, upgrade_axes, NULL},
    {"ReduceSumSquare", 18, upgrade_axes, NULL},
    {"Resize", 11, upgrade_resize_10, NULL},
    {"Resize", ALWAYS, omit_empty_resize_inputs, NULL},
    {"RNN", ALWAYS, sn_lower_rnn, "Recurrence"},
    {"RoiAlign", 16, upgrade_roi_align, NULL},
    {"Scan", ALWAYS, NULL, "Loop"},
    {"Scatter", ALWAYS, NULL, "ScatterElements"},
    {"SequenceMap", ALWAYS, NULL, "Loop"},
    {"Slice", 10, upgrade_slice, NULL},
    {"Softmax", 13, upgrade_softmax, NULL},
    {"SoftmaxCrossEntropyLoss", ALWAYS, sn_lower_cross_entropy, "LogSoftmax"},
    {"Split", 18, upgrade_split, NULL},
    {"Squeeze", 13, upgrade_axes, NULL},
    {"Sum", ALWAYS, sn_lower_chain, "Add"},
    {"TfIdfVectorizer", ALWAYS, sn_lower_vectorizer, "Identity"},
    {"TopK", 10, upgrade_top_k, NULL},
    {"Unique", ALWAYS, sn_lower_unique, NULL},
    {"Unsqueeze", 13, upgrade_axes, NULL},
    {"Upsample", ALWAYS, upgrade_upsample, "Resize"},
};

static const rule *find_rule(sn_bytes op_type, int64_t opset) {
    for (size_t i = 0; i < SN_COUNT_OF(rules); i++) {
        if (opset < rules[i].before_opset && sn_bytes_are(op_type, rules[i].op_type)) {
            return &rules[i];
        }
    }
    return NULL;
}

const sn_op *sn_onnx_op(sn_bytes domain, sn_bytes op_type) {
    const rule *found = domain.size == 0 ? find_rule(op_type, SN_ONNX_NEWEST_OPSET) : NULL;
    if (found != NULL && found->starts_as != NULL) {
        return sn_op_find(found->starts_as);
    }
    const sn_op *op;
    for (size_t i = 0; (op = sn_op_at(i)) != NULL; i++) {
        if (sn_bytes_are(op_type, op->name) && sn_bytes_are(domain, op->domain ? op->domain : "")) {
            return op->flags & SN_OP_INTERNAL ? NULL : op;
        }
    }
    return NULL;
}

const char *sn_onnx_op_name(size_t index) {
    if (index < SN_COUNT_OF(rules)) {
        return rules[index].op_type;
    }
    const sn_op *op = sn_op_at(index - SN_COUNT_OF(rules));
    return op != NULL ? op->name : NULL;
}

static bool is_internal_attribute(const sn_node *node, const char *name) {
    static const char *const names[] = {"first_to_rows", "flatten_from_axis", "last_axes",
                                        "margin_value",  "residual_use",      "result_dtype",
                                        "small_type",    "swap_last"};
    for (size_t i = 0; i < SN_COUNT_OF(names); i++) {
        if (strcmp(name, names[i]) == 0) {
            return true;
        }
    }
    bool has_epilogue = strstr(node->op->attributes, SN_ACTIVATION_ATTRIBUTES) != NULL;
    return has_epilogue && strncmp(name, "activation", strlen("activation")) == 0;
}

snug_status sn_screen_attributes(sn_node *node) {
    /* From before opset 7, and left in by some converters. Neither changes a result. */
    sn_node_remove_attribute(node, "consumed_inputs");
    sn_node_remove_attribute(node, "is_test");
    for (const sn_attribute *attribute = node->attributes; attribute; attribute = attribute->next) {
        if (is_internal_attribute(node, attribute->name)) {
            return sn_fail(SNUG_UNSUPPORTED, "attribute '%.200s' is not ONNX's", attribute->name);
        }
    }
    return SNUG_OK;
}

snug_status sn_onnx_rewrite(sn_bytes op_type, sn_onnx_draft *draft) {
    sn_graph *graph = draft->node->graph;
    const sn_node *earlier = draft->node->previous;
    SN_TRY(sn_screen_attributes(draft->node));
    const rule *found = find_rule(op_type, draft->opset);
    if (found != NULL && found->rewrite != NULL) {
        SN_TRY(found->rewrite(draft));
    }
    return sn_check_nodes_after(graph, earlier);
}

snug_status sn_check_nodes_after(const sn_graph *graph, const sn_node *earlier) {
    for (const sn_node *node = earlier ? earlier->next : graph->first; node; node = node->next) {
        SN_TRY(sn_node_check(node));
    }
    return SNUG_OK;
}
