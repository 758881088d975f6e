/* ONNX Runtime's Attention and MultiHeadAttention, as encoders use them: with no cache of keys. */
#include <float.h>

#include "onnx/foreign/foreign.h"

sn_value *sn_draft_attention_weights(sn_onnx_draft *draft, sn_value *queries, sn_value *keys,
                                     int rank, float scale, sn_value *mask) {
    keys = rank == 4 ? SN_TRANSPOSE(draft, keys, 0, 1, 3, 2) : SN_TRANSPOSE(draft, keys, 0, 2, 1);
    sn_value *scores = SN_APPLY(draft, "MatMul", queries, keys);
    if (scale != 0) {
        scores = sn_draft_scaled(draft, scores, scale);
    } else {
        sn_value *width =
            sn_draft_cast(draft, sn_draft_sizes(draft, queries, -1, SN_MAX_RANK), SNUG_FLOAT32);
        scores = SN_APPLY(draft, "Div", scores,
                          SN_APPLY(draft, "CastLike", SN_APPLY(draft, "Sqrt", width), queries));
    }
    return SN_APPLY(draft, "Softmax", sn_draft_plus(draft, scores, mask));
}

/* The first Transpose changes nothing, but refuses the forms that have another rank. */
static sn_value *split_heads(sn_onnx_draft *draft, sn_value *tokens, int64_t heads) {
    tokens = SN_APPLY(draft, "Reshape", SN_TRANSPOSE(draft, tokens, 0, 1, 2),
                      SN_INTS(draft, 0, 0, heads, -1));
    return SN_TRANSPOSE(draft, tokens, 0, 2, 1, 3);
}

static sn_value *hiding(sn_onnx_draft *draft, sn_value *visible, float filling, sn_value *like) {
    return SN_APPLY(draft, "Where", visible, sn_draft_real_like(draft, 0, like),
                    sn_draft_real_like(draft, filling, like));
}

static sn_value *as_int32_scalar(sn_onnx_draft *draft, sn_value *list) {
    return sn_draft_cast(draft, SN_APPLY(draft, "Squeeze", list), SNUG_INT32);
}

/* The mask holds each sample's length, or else zeros and ones as [batch, keys] or [batch, queries,
 * keys]. Its rank is not known yet, so both are one formula, which folding then simplifies. */
static sn_value *visible_keys(sn_onnx_draft *draft, sn_value *mask, sn_value *keys) {
    sn_value *one = sn_draft_int(draft, 1);
    sn_value *rank = SN_APPLY(draft, "Shape", SN_APPLY(draft, "Shape", mask));
    sn_value *is_lengths = SN_APPLY(draft, "Equal", rank, one);
    sn_value *rows = SN_APPLY(draft, "ReduceProd", sn_draft_sizes(draft, mask, 1, -1));
    sn_value *samples = SN_APPLY(draft, "Where", is_lengths, sn_draft_sizes(draft, keys, 0, 1),
                                 sn_draft_sizes(draft, mask, 0, 1));
    sn_value *columns =
        SN_APPLY(draft, "Where", is_lengths, one, sn_draft_sizes(draft, mask, -1, SN_MAX_RANK));
    mask = sn_draft_cast(draft, SN_RESHAPE(draft, mask, samples, one, rows, columns), SNUG_INT32);
    sn_value *count = SN_APPLY(draft, "Where", is_lengths, sn_draft_sizes(draft, keys, 2, 3), one);
    sn_value *places = SN_APPLY(draft, "Range", as_int32_scalar(draft, sn_draft_int(draft, 0)),
                                as_int32_scalar(draft, count), as_int32_scalar(draft, one));
    return SN_APPLY(draft, "Less", places, mask);
}

static sn_value *earlier_keys(sn_onnx_draft *draft, sn_value *queries, sn_value *keys) {
    sn_value *rows = sn_draft_range(draft, sn_draft_sizes(draft, queries, 2, 3));
    return SN_APPLY(draft, "GreaterOrEqual",
                    SN_APPLY(draft, "Unsqueeze", rows, sn_draft_int(draft, 1)),
                    sn_draft_range(draft, sn_draft_sizes(draft, keys, 2, 3)));
}

/* `parts` holds the queries, keys and values as [batch, tokens, heads * width]. */
static snug_status finish_attention(sn_onnx_draft *draft, sn_value **parts, sn_value *mask,
                                    sn_value *bias) {
    int64_t heads = sn_draft_take_int(draft, "num_heads", 0);
    float filling = sn_draft_take_float(draft, "mask_filter_value", -10000);
    SN_TRY(draft->status);
    if (heads < 1) {
        return sn_fail(SNUG_INVALID_MODEL, "attribute 'num_heads' must be positive");
    }
    for (int i = 0; i < 3; i++) {
        parts[i] = split_heads(draft, parts[i], heads);
    }
    if (mask != NULL) {
        bias = sn_draft_plus(
            draft, hiding(draft, visible_keys(draft, mask, parts[1]), filling, parts[0]), bias);
    }
    if (sn_draft_take_int(draft, "unidirectional", 0) != 0) {
        bias = sn_draft_plus(
            draft, hiding(draft, earlier_keys(draft, parts[0], parts[1]), -FLT_MAX, parts[0]),
            bias);
    }
    float scale = sn_draft_take_float(draft, "scale", 0);
    sn_value *weights = sn_draft_attention_weights(draft, parts[0], parts[1], 4, scale, bias);
    sn_value *mixed = SN_TRANSPOSE(draft, SN_APPLY(draft, "MatMul", weights, parts[2]), 0, 2, 1, 3);
    return SN_FINISH(draft, SN_APPLY(draft, "Reshape", mixed, SN_INTS(draft, 0, 0, -1)));
}

static snug_status refuse_cache(const sn_onnx_draft *draft, bool has_past) {
    return has_past || draft->result_count > 1
               ? sn_fail(SNUG_UNSUPPORTED, "a cache of past keys and values is not supported")
               : SNUG_OK;
}

/* Cuts the last axis into three parts of these widths. */
static void cut_in_three(sn_onnx_draft *draft, sn_value *whole, sn_value *const *widths,
                         sn_value **parts) {
    sn_value *start = sn_draft_int(draft, 0);
    for (int i = 0; i < 3; i++) {
        sn_value *end = SN_APPLY(draft, "Add", start, widths[i]);
        parts[i] = SN_APPLY(draft, "Slice", whole, start, end, sn_draft_int(draft, -1));
        start = end;
    }
}

static snug_status lower_attention(sn_onnx_draft *draft) {
    enum {
        INPUT,
        WEIGHTS,
        BIAS,
        MASK,
        PAST,
        SCORE_BIAS
    };
    const sn_node *node = draft->node;
    SN_TRY(refuse_cache(draft,
                        sn_node_input(node, PAST) != NULL || node->input_count > SCORE_BIAS + 1));
    if (sn_draft_take_int(draft, "do_rotary", 0) != 0) {
        return sn_fail(SNUG_UNSUPPORTED, "do_rotary is not supported");
    }
    sn_node_remove_attribute(draft->node, "rotary_embedding_dim");
    sn_node_remove_attribute(draft->node, "past_present_share_buffer");
    int64_t listed[3];
    bool is_listed = sn_node_attribute(node, "qkv_hidden_sizes") != NULL;
    SN_TRY(is_listed ? sn_draft_take_sizes(draft, "qkv_hidden_sizes", 3, listed) : SNUG_OK);
    sn_value *third = SN_APPLY(draft, "Div", sn_draft_sizes(draft, node->inputs[WEIGHTS], 1, 2),
                               sn_draft_int(draft, 3));
    sn_value *widths[3];
    for (int i = 0; i < 3; i++) {
        widths[i] = is_listed ? sn_draft_int(draft, listed[i]) : third;
    }
    sn_value *projected = SN_APPLY(draft, "MatMul", node->inputs[INPUT], node->inputs[WEIGHTS]);
    sn_value *parts[3];
    cut_in_three(draft, sn_draft_plus(draft, projected, sn_node_input(node, BIAS)), widths, parts);
    return finish_attention(draft, parts, sn_node_input(node, MASK),
                            sn_node_input(node, SCORE_BIAS));
}

static snug_status lower_multi_head_attention(sn_onnx_draft *draft) {
    enum {
        BIAS = 3,
        MASK,
        SCORE_BIAS
    };
    const sn_node *node = draft->node;
    SN_TRY(refuse_cache(draft, node->input_count > SCORE_BIAS + 1));
    sn_value *parts[3];
    sn_value *widths[3];
    sn_value *biases[3] = {NULL};
    for (int i = 0; i < 3; i++) {
        if (sn_node_input(node, i) == NULL) {
            return sn_fail(SNUG_UNSUPPORTED, "packed queries, keys and values are not supported");
        }
        widths[i] = sn_draft_sizes(draft, node->inputs[i], -1, SN_MAX_RANK);
    }
    if (sn_node_input(node, BIAS) != NULL) {
        cut_in_three(draft, node->inputs[BIAS], widths, biases);
    }
    for (int i = 0; i < 3; i++) {
        parts[i] = sn_draft_plus(draft, node->inputs[i], biases[i]);
    }
    return finish_attention(draft, parts, sn_node_input(node, MASK),
                            sn_node_input(node, SCORE_BIAS));
}

const sn_foreign_op sn_microsoft_attention_ops[] = {
    {"Attention", lower_attention, 2, 7},
    {"MultiHeadAttention", lower_multi_head_attention, 1, 10},
    {0},
};
