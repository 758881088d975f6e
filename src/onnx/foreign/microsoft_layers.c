/* The fused layers, activations and norms that ONNX Runtime's optimisers write. */
#include <string.h>

#include "onnx/foreign/foreign.h"

/* Activations. */

static sn_value *biased_input(sn_onnx_draft *draft) {
    return sn_draft_plus(draft, draft->node->inputs[0], sn_node_input(draft->node, 1));
}

static snug_status lower_gelu(sn_onnx_draft *draft) {
    return SN_FINISH(draft, SN_APPLY(draft, "Gelu", biased_input(draft)));
}

static snug_status lower_fast_gelu(sn_onnx_draft *draft) {
    sn_value *result = SN_APPLY(draft, "Gelu", biased_input(draft));
    return SN_FINISH(draft, sn_draft_with_string(draft, result, "approximate", "tanh"));
}

static snug_status lower_quick_gelu(sn_onnx_draft *draft) {
    sn_value *result = SN_APPLY(draft, "Swish", draft->node->inputs[0]);
    float alpha = sn_draft_take_float(draft, "alpha", 1.702f);
    return SN_FINISH(draft, sn_draft_with_float(draft, result, "alpha", alpha));
}

static snug_status lower_split_gelu(sn_onnx_draft *draft) {
    sn_value *x = biased_input(draft);
    sn_value *width = sn_draft_sizes(draft, x, -1, SN_MAX_RANK);
    sn_value *half = SN_APPLY(draft, "Div", width, sn_draft_int(draft, 2));
    sn_value *last = sn_draft_int(draft, -1);
    sn_value *first = SN_APPLY(draft, "Slice", x, sn_draft_int(draft, 0), half, last);
    sn_value *second = SN_APPLY(draft, "Slice", x, half, width, last);
    return SN_FINISH(draft, SN_APPLY(draft, "Mul", first, SN_APPLY(draft, "Gelu", second)));
}

static snug_status lower_bias_add(sn_onnx_draft *draft) {
    return SN_FINISH(draft, SN_APPLY(draft, "Add", biased_input(draft), draft->node->inputs[2]));
}

/* Layers. */

/* An activation by its ONNX name, with the values of its attributes or further inputs in order. */
typedef struct named_activation {
    const char *name;
    float parameters[2];
    size_t count;
} named_activation;

static snug_status finish_activated(sn_onnx_draft *draft, sn_value *x, named_activation given) {
    static const char *const known[] = {
        "Clip", "Elu",     "HardSigmoid", "HardSwish", "LeakyRelu", "Relu",
        "Selu", "Sigmoid", "Softplus",    "Softsign",  "Tanh",      "ThresholdedRelu",
    };
    size_t found = 0;
    while (found < SN_COUNT_OF(known) && strcmp(given.name, known[found]) != 0) {
        found++;
    }
    if (found == SN_COUNT_OF(known)) {
        return given.name[0] == '\0'
                   ? SN_FINISH(draft, x)
                   : sn_fail(SNUG_UNSUPPORTED, "the activation '%.100s' is not supported",
                             given.name);
    }
    if (strcmp(given.name, "Clip") == 0) {
        sn_value *bounds[2] = {NULL};
        for (size_t i = 0; i < given.count; i++) {
            bounds[i] = sn_draft_real_like(draft, given.parameters[i], x);
        }
        return SN_FINISH(draft, SN_APPLY(draft, "Clip", x, bounds[0], bounds[1]));
    }
    const char *names[] = {"alpha", strcmp(given.name, "Selu") == 0 ? "gamma" : "beta"};
    sn_value *result = SN_APPLY(draft, given.name, x);
    for (size_t i = 0; i < given.count; i++) {
        sn_draft_with_float(draft, result, names[i], given.parameters[i]);
    }
    return SN_FINISH(draft, result);
}

static named_activation take_activation(sn_onnx_draft *draft) {
    const sn_attribute *name = sn_draft_take(draft, "activation", SN_ATTRIBUTE_STRING);
    return (named_activation){.name = name != NULL ? name->data : ""};
}

/* The attributes that remain are the convolution's own, which may name no epilogue of Snug's. */
static sn_value *convolution(sn_onnx_draft *draft, sn_value *x, sn_value *weights) {
    sn_value *result = SN_APPLY(draft, "Conv", x, weights, sn_node_input(draft->node, 2));
    if (sn_draft_with_rest(draft, result) != NULL) {
        draft->status = sn_screen_attributes(result->producer);
    }
    return result;
}

static snug_status lower_fused_conv(sn_onnx_draft *draft) {
    named_activation activation = take_activation(draft);
    const sn_attribute *list = sn_draft_take(draft, "activation_params", SN_ATTRIBUTE_FLOATS);
    for (; list != NULL && activation.count < SN_MIN(list->count, 2); activation.count++) {
        activation.parameters[activation.count] = ((const float *)list->data)[activation.count];
    }
    sn_value *result = convolution(draft, draft->node->inputs[0], draft->node->inputs[1]);
    return finish_activated(draft, sn_draft_plus(draft, result, sn_node_input(draft->node, 3)),
                            activation);
}

static snug_status lower_nhwc_conv(sn_onnx_draft *draft) {
    sn_value *const *inputs = draft->node->inputs;
    sn_value *result = convolution(draft, SN_TRANSPOSE(draft, inputs[0], 0, 3, 1, 2),
                                   SN_TRANSPOSE(draft, inputs[1], 0, 3, 1, 2));
    return SN_FINISH(draft, SN_TRANSPOSE(draft, result, 0, 2, 3, 1));
}

static snug_status lower_fused_gemm(sn_onnx_draft *draft) {
    static const char *const names[] = {"activation_alpha", "activation_beta", "activation_gamma"};
    named_activation activation = take_activation(draft);
    for (size_t i = 0; i < SN_COUNT_OF(names) && activation.count < 2; i++) {
        if (sn_node_attribute(draft->node, names[i]) != NULL) {
            activation.parameters[activation.count++] = sn_draft_take_float(draft, names[i], 0);
        }
    }
    return finish_activated(draft, sn_draft_gemm(draft), activation);
}

/* With transBatch, the first axis is the matrices' rows, and moves behind the batch axes. */
static sn_value *matmul_operand(sn_onnx_draft *draft, int input, const char *transposed,
                                const char *batch_transposed) {
    sn_value *value = draft->node->inputs[input];
    bool moves_rows = sn_draft_take_int(draft, batch_transposed, 0) != 0;
    bool swaps = sn_draft_take_int(draft, transposed, 0) != 0;
    if (moves_rows || swaps) {
        value = sn_draft_with_int(draft, SN_APPLY(draft, "Transpose", value), "swap_last", swaps);
        sn_draft_with_int(draft, value, "first_to_rows", moves_rows);
    }
    return value;
}

static snug_status lower_fused_matmul(sn_onnx_draft *draft) {
    sn_value *left = matmul_operand(draft, 0, "transA", "transBatchA");
    sn_value *right = matmul_operand(draft, 1, "transB", "transBatchB");
    sn_value *product = SN_APPLY(draft, "MatMul", left, right);
    return SN_FINISH(draft,
                     sn_draft_scaled(draft, product, sn_draft_take_float(draft, "alpha", 1)));
}

/* Norms. */

/* The outputs are the result, its two statistics, and the sum that was normalised. */
static snug_status finish_skip_norm(sn_onnx_draft *draft, bool centres, sn_value *shift,
                                    sn_value *bias) {
    sn_value *const *inputs = draft->node->inputs;
    float epsilon = sn_draft_take_float(draft, "epsilon", 1e-12f);
    sn_value *sum = SN_APPLY(draft, "Add", sn_draft_plus(draft, inputs[0], bias), inputs[1]);
    sn_value *result =
        SN_APPLY(draft, centres ? "LayerNormalization" : "RMSNormalization", sum, inputs[2], shift);
    sn_draft_with_float(draft, result, "epsilon", epsilon);

    sn_value *wide = sn_draft_cast(draft, sum, SNUG_FLOAT32);
    sn_value *last = sn_draft_int(draft, -1);
    sn_value *mean = SN_APPLY(draft, "ReduceMean", wide, last);
    sn_value *gaps = centres ? SN_APPLY(draft, "Sub", wide, mean) : wide;
    sn_value *variance = SN_APPLY(draft, "ReduceMean", SN_APPLY(draft, "Mul", gaps, gaps), last);
    sn_value *deviation =
        SN_APPLY(draft, "Sqrt", SN_APPLY(draft, "Add", variance, sn_draft_float(draft, epsilon)));
    return SN_FINISH(draft, result, mean, SN_APPLY(draft, "Reciprocal", deviation), sum);
}

static snug_status lower_skip_layer_norm(sn_onnx_draft *draft) {
    return finish_skip_norm(draft, true, sn_node_input(draft->node, 3),
                            sn_node_input(draft->node, 4));
}

static snug_status lower_skip_rms_norm(sn_onnx_draft *draft) {
    return finish_skip_norm(draft, false, NULL, sn_node_input(draft->node, 3));
}

/* The transformers tool casts a model's ids to int32, for ONNX Runtime's kernel. Gather needs no
 * cast.
 */
static sn_value *uncast_ids(sn_value *ids) {
    const sn_node *cast = ids->producer;
    bool narrows = sn_node_is(cast, "Cast") && sn_node_int(cast, "to", 0) == SNUG_INT32 &&
                   cast->inputs[0]->type.dtype == SNUG_INT64;
    return narrows ? cast->inputs[0] : ids;
}

/* The Reshape refuses a table that is too short. */
static sn_value *first_rows(sn_onnx_draft *draft, sn_value *table, sn_value *count) {
    return SN_RESHAPE(draft, SN_APPLY(draft, "Slice", table, sn_draft_int(draft, 0), count), count,
                      sn_draft_sizes(draft, table, 1, 2));
}

static snug_status lower_embed_layer_norm(sn_onnx_draft *draft) {
    enum {
        IDS,
        SEGMENT_IDS,
        WORDS,
        POSITIONS,
        SEGMENTS,
        SCALE,
        SHIFT,
        MASK,
        POSITION_IDS
    };
    sn_value *inputs[POSITION_IDS + 1];
    for (int i = 0; i <= POSITION_IDS; i++) {
        inputs[i] = sn_node_input(draft->node, i);
        bool is_table = i == SEGMENTS ? inputs[SEGMENT_IDS] != NULL : i >= WORDS && i <= SHIFT;
        if (is_table && inputs[i] == NULL) {
            return sn_fail(SNUG_INVALID_MODEL, "input %d is missing", i);
        }
    }
    sn_node_remove_attribute(draft->node, "mask_index_type");
    sn_value *places =
        inputs[POSITION_IDS] != NULL
            ? SN_APPLY(draft, "Gather", inputs[POSITIONS], inputs[POSITION_IDS])
            : first_rows(draft, inputs[POSITIONS], sn_draft_sizes(draft, inputs[IDS], 1, 2));
    sn_value *sum = SN_APPLY(
        draft, "Add", SN_APPLY(draft, "Gather", inputs[WORDS], uncast_ids(inputs[IDS])), places);
    if (inputs[SEGMENT_IDS] != NULL) {
        sum =
            SN_APPLY(draft, "Add", sum,
                     SN_APPLY(draft, "Gather", inputs[SEGMENTS], uncast_ids(inputs[SEGMENT_IDS])));
    }
    sn_value *result = SN_APPLY(draft, "LayerNormalization", sum, inputs[SCALE], inputs[SHIFT]);
    sn_draft_with_float(draft, result, "epsilon", sn_draft_take_float(draft, "epsilon", 1e-12f));
    sn_value *mask = inputs[MASK] ? inputs[MASK] : SN_APPLY(draft, "Sub", inputs[IDS], inputs[IDS]);
    /* Sums of reals have the faster kernel. */
    sn_value *lengths = SN_APPLY(draft, "ReduceSum", sn_draft_cast(draft, mask, SNUG_FLOAT32),
                                 sn_draft_int(draft, 1));
    sn_draft_with_int(draft, lengths, "keepdims", 0);
    return SN_FINISH(draft, result, sn_draft_cast(draft, lengths, SNUG_INT32), sum);
}

static sn_value *group_norm(sn_onnx_draft *draft, sn_value *x) {
    bool channels_last = sn_draft_take_int(draft, "channels_last", 1) != 0;
    x = channels_last ? SN_TRANSPOSE(draft, x, 0, 3, 1, 2) : x;
    x = SN_APPLY(draft, "GroupNormalization", x, draft->node->inputs[1], draft->node->inputs[2]);
    sn_draft_with_int(draft, x, "num_groups", sn_draft_take_int(draft, "groups", 0));
    sn_draft_with_float(draft, x, "epsilon", sn_draft_take_float(draft, "epsilon", 1e-5f));
    x = sn_draft_take_int(draft, "activation", 0) != 0 ? SN_APPLY(draft, "Silu", x) : x;
    return channels_last ? SN_TRANSPOSE(draft, x, 0, 2, 3, 1) : x;
}

static snug_status lower_group_norm(sn_onnx_draft *draft) {
    return SN_FINISH(draft, group_norm(draft, draft->node->inputs[0]));
}

/* The skip has the input's shape, or is [N, C] or [N, 1, 1, C]. */
static snug_status lower_skip_group_norm(sn_onnx_draft *draft) {
    if (sn_node_int(draft->node, "channels_last", 1) == 0) {
        return sn_fail(SNUG_UNSUPPORTED, "channels_last must be 1");
    }
    sn_value *skip = draft->node->inputs[3];
    sn_value *sides =
        sn_draft_join(draft, sn_draft_sizes(draft, skip, 1, -1), SN_INTS(draft, 1, 1));
    sides = SN_APPLY(draft, "Slice", sides, sn_draft_int(draft, 0), sn_draft_int(draft, 2));
    skip = SN_RESHAPE(draft, skip, sn_draft_sizes(draft, skip, 0, 1), sides,
                      sn_draft_sizes(draft, skip, -1, SN_MAX_RANK));
    sn_value *sum = sn_draft_plus(draft, draft->node->inputs[0], sn_node_input(draft->node, 4));
    sum = SN_APPLY(draft, "Add", sum, skip);
    return SN_FINISH(draft, group_norm(draft, sum), sum);
}

const sn_foreign_op sn_microsoft_layer_ops[] = {
    {"BiasAdd", lower_bias_add, 3, 3},
    {"BiasGelu", lower_gelu, 2, 2},
    {"BiasSplitGelu", lower_split_gelu, 2, 2},
    {"EmbedLayerNormalization", lower_embed_layer_norm, 1, 9},
    {"FastGelu", lower_fast_gelu, 1, 2},
    {"FusedConv", lower_fused_conv, 2, 4},
    {"FusedGemm", lower_fused_gemm, 2, 3},
    {"FusedMatMul", lower_fused_matmul, 2, 2},
    {"Gelu", lower_gelu, 1, 1},
    {"GroupNorm", lower_group_norm, 3, 3},
    {"NhwcConv", lower_nhwc_conv, 2, 3},
    {"QuickGelu", lower_quick_gelu, 1, 1},
    {"SkipGroupNorm", lower_skip_group_norm, 4, 5},
    {"SkipLayerNormalization", lower_skip_layer_norm, 3, 5},
    {"SkipSimplifiedLayerNormalization", lower_skip_rms_norm, 3, 4},
    {0},
};
