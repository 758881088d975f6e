/* A depthwise convolution takes in the 1 x 1 convolution before it, or the normalisation after it.
 */
#include "ops/conv/epilogue.h"
#include "ops/fused/fused.h"
#include "passes/fuse/build.h"
#include "passes/fuse/match.h"
#include "passes/fuse/rules.h"

/* In 16 bits, over pictures, with constant weights and no residual. */
static bool is_plain_convolution(const sn_node *node) {
    if (!sn_node_is(node, "Conv")) {
        return false;
    }
    const sn_type *input = &node->inputs[0]->type;
    const sn_value *weights = node->inputs[1];
    const sn_value *bias = sn_node_input(node, SN_BIAS_INPUT);
    return input->rank == 4 && sn_dtype_is_half(input->dtype) && weights->is_constant &&
           sn_type_count(&weights->type) > 0 && (bias == NULL || bias->is_constant) &&
           sn_node_input(node, SN_RESIDUAL_INPUT) == NULL &&
           weights->type.dims[0] % SN_FUSED_MULTIPLE == 0 &&
           sn_node_attribute(node, "result_dtype") == NULL;
}

static bool is_small_depthwise(const sn_node *node, int64_t largest) {
    const sn_dim *dims = node->inputs[1]->type.dims;
    return sn_node_int(node, "group", 1) == dims[0] && dims[1] == 1 && dims[2] == dims[3] &&
           dims[2] % 2 == 1 && dims[2] >= 3 && dims[2] <= largest &&
           sn_all_within(node, "dilations", 1, 1) && sn_all_within(node, "pads", 0, dims[2]) &&
           (sn_all_within(node, "strides", 1, 1) || sn_all_within(node, "strides", 2, 2));
}

static bool is_shallow_expansion(const sn_node *node) {
    const sn_dim *dims = node->inputs[1]->type.dims;
    return dims[1] == node->inputs[0]->type.dims[1] && dims[1] % SN_FUSED_MULTIPLE == 0 &&
           dims[1] <= SN_EXPANSION_MOST_DEPTH && dims[2] == 1 && dims[3] == 1 &&
           sn_all_within(node, "strides", 1, 1) && sn_all_within(node, "pads", 0, 0);
}

snug_status sn_fuse_expand_depthwise(sn_node *node) {
    sn_node *expansion = sn_made_only_by(sn_node_input(node, 0), "Conv");
    if (!is_plain_convolution(node) || !is_plain_convolution(expansion) ||
        !is_small_depthwise(node, 5) || !is_shallow_expansion(expansion)) {
        return SNUG_OK;
    }
    node->op = &sn_expanded_depthwise_op;
    SN_TRY(sn_node_set_inner_activation(node, sn_node_activation(expansion)));
    SN_TRY(sn_node_set_input(node, SN_EXPANSION, expansion->inputs[1]));
    SN_TRY(sn_node_set_input(node, SN_EXPANSION_BIAS, sn_node_input(expansion, SN_BIAS_INPUT)));
    SN_TRY(sn_node_set_input(node, 0, expansion->inputs[0]));
    sn_remove_if_dead(expansion);
    return SNUG_OK;
}

snug_status sn_fuse_depthwise_norm(sn_node *node) {
    const sn_node *transpose = sn_node_is(node, "LayerNormalization")
                                   ? sn_made_only_by(node->inputs[0], "Transpose")
                                   : NULL;
    sn_node *layer = transpose != NULL ? sn_made_only_by(transpose->inputs[0], "Conv") : NULL;
    if (!is_plain_convolution(layer) || !is_small_depthwise(layer, 7) ||
        !sn_all_within(layer, "strides", 1, 1) || sn_node_attribute(layer, "activation") != NULL ||
        !sn_normalizes_last_axis(node)) {
        return SNUG_OK;
    }
    int64_t order[SN_MAX_RANK];
    sn_transpose_order(transpose, order);
    if (!sn_order_moves(order, 4, 1, 3)) {
        return SNUG_OK;
    }
    layer->op = &sn_normalized_depthwise_op;
    SN_TRY(sn_node_set_float(layer, "epsilon", sn_node_float(node, "epsilon", 1e-5f)));
    SN_TRY(sn_node_set_input(layer, SN_NORMALIZED_SCALE, node->inputs[1]));
    SN_TRY(sn_node_set_input(layer, SN_NORMALIZED_SHIFT, sn_node_input(node, 2)));
    return sn_value_forward(node->outputs[0], node->inputs[0]);
}
