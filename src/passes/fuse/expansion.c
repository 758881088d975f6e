/* A 1 x 1 convolution and the depthwise one that reads it become ExpandedDepthwise. */
#include "ops/conv/epilogue.h"
#include "ops/fused/fused.h"
#include "passes/fuse/match.h"
#include "passes/fuse/rules.h"

/* True if each item of the list, which may be absent, is from `least` to `most`. */
static bool all_within(const sn_node *node, const char *name, int64_t least, int64_t most) {
    size_t count = 0;
    const int64_t *items = sn_node_ints(node, name, &count);
    for (size_t i = 0; i < count; i++) {
        if (items[i] < least || items[i] > most) {
            return false;
        }
    }
    return true;
}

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
           weights->type.dims[0] % SN_FUSED_MULTIPLE == 0;
}

static bool is_small_depthwise(const sn_node *node) {
    const sn_dim *dims = node->inputs[1]->type.dims;
    return sn_node_int(node, "group", 1) == dims[0] && dims[1] == 1 && dims[2] == dims[3] &&
           (dims[2] == 3 || dims[2] == 5) && all_within(node, "dilations", 1, 1) &&
           all_within(node, "pads", 0, dims[2]) &&
           (all_within(node, "strides", 1, 1) || all_within(node, "strides", 2, 2));
}

static bool is_shallow_expansion(const sn_node *node) {
    const sn_dim *dims = node->inputs[1]->type.dims;
    return dims[1] == node->inputs[0]->type.dims[1] && dims[1] % SN_FUSED_MULTIPLE == 0 &&
           dims[1] <= SN_EXPANSION_MOST_DEPTH && dims[2] == 1 && dims[3] == 1 &&
           all_within(node, "strides", 1, 1) && all_within(node, "pads", 0, 0);
}

snug_status sn_fuse_expansion(sn_node *node) {
    sn_node *expansion = sn_made_only_by(sn_node_input(node, 0), "Conv");
    if (!is_plain_convolution(node) || !is_plain_convolution(expansion) ||
        !is_small_depthwise(node) || !is_shallow_expansion(expansion)) {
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
