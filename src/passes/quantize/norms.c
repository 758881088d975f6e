/* A LayerNormalization whose result is only encoded as FP8 becomes LayerNormFp8. */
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

static snug_status fuse_norm(sn_node *encoder, void *user) {
    (void)user;
    if (!sn_node_is(encoder, "EncodeFp8") || sn_value_sole_user(encoder->inputs[0]) == NULL) {
        return SNUG_OK;
    }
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

snug_status sn_fuse_encoded_norms(sn_model *model) {
    return sn_visit_nodes(model, fuse_norm, NULL);
}
