/* Lets a LayerNormalization or an attention write FP8 itself, if its result is only encoded. */
#include "ops/quantize/layer.h"
#include "passes/fuse/match.h"
#include "passes/fuse/rules.h"
#include "passes/quantize/quantize.h"

/* Such a Transpose commutes with the norm. */
static bool keeps_rows(const sn_node *node) {
    size_t rank = 0;
    const int64_t *order = sn_node_is(node, "Transpose") ? sn_node_ints(node, "perm", &rank) : NULL;
    return rank > 0 && order[rank - 1] == (int64_t)rank - 1;
}

static bool has_short_rows(const sn_node *norm) {
    sn_dim length = norm->inputs[1]->type.dims[0];
    return length > 0 && length % SN_FP8_RUN == 0 && length <= SN_LONGEST_FP8_NORM;
}

static snug_status fuse_norm(sn_node *encoder) {
    sn_node *transpose = encoder->inputs[0]->producer;
    transpose = keeps_rows(transpose) ? transpose : NULL;
    const sn_value *normalized = (transpose != NULL ? transpose : encoder)->inputs[0];
    sn_node *norm = normalized->producer;
    if (!sn_node_is(norm, "LayerNormalization") || sn_value_sole_user(normalized) == NULL ||
        !sn_normalizes_last_axis(norm) || !has_short_rows(norm)) {
        return SNUG_OK;
    }
    sn_value *inputs[] = {transpose != NULL ? encoder->inputs[0] : norm->inputs[0], norm->inputs[1],
                          sn_node_input(norm, 2)};
    sn_node *fused = NULL;
    SN_TRY(sn_graph_add_node(encoder->graph, encoder, &sn_layer_norm_fp8_op, norm->name, inputs,
                             SN_COUNT_OF(inputs), 1, &fused));
    SN_TRY(sn_node_set_float(fused, "epsilon", sn_node_float(norm, "epsilon", 1e-5f)));
    SN_TRY(sn_node_set_float(fused, "scale", sn_node_float(encoder, "scale", 1)));
    if (transpose != NULL) {
        SN_TRY(sn_node_set_input(transpose, 0, norm->inputs[0]));
        sn_remove_if_dead(norm);
    }
    return sn_node_supersede(fused, encoder->outputs[0]);
}

/* The attention in 16 bits whose result reaches `value` alone, through reshapes and transposes. */
static sn_node *attention_behind(const sn_value *value) {
    for (int i = 0; i < SN_LONGEST_MATCH && sn_value_sole_user(value) != NULL; i++) {
        sn_node *node = value->producer;
        if (sn_node_is(node, "ScaledAttention")) {
            return sn_dtype_is_half(value->type.dtype) ? node : NULL;
        }
        if (!sn_node_is(node, "Transpose") && sn_made_by_reshape(value) == NULL) {
            break;
        }
        value = node->inputs[0];
    }
    return NULL;
}

static snug_status fuse_attention(sn_node *encoder, sn_node *attention) {
    SN_TRY(sn_node_set_float(attention, "fp8_scale", sn_node_float(encoder, "scale", 1)));
    for (sn_node *node = attention; node != encoder; node = sn_value_sole_user(node->outputs[0])) {
        node->outputs[0]->type.dtype = SNUG_UINT8;
    }
    return sn_value_forward(encoder->outputs[0], encoder->inputs[0]);
}

static snug_status fuse_encoder(sn_node *node, void *user) {
    (void)user;
    if (!sn_node_is(node, "EncodeFp8") || sn_value_sole_user(node->inputs[0]) == NULL) {
        return SNUG_OK;
    }
    sn_node *attention = attention_behind(node->inputs[0]);
    return attention != NULL ? fuse_attention(node, attention) : fuse_norm(node);
}

snug_status sn_fuse_encoders(sn_model *model) {
    return sn_visit_nodes(model, fuse_encoder, NULL);
}
