/* A Softmax whose weights only average constants becomes SoftArgMax. Detectors that predict each
 * side of a box as a distribution write that mean as a sum, a convolution or a matrix product. */
#include "ops/conv/epilogue.h"
#include "ops/fused/fused.h"
#include "ops/rules.h"
#include "passes/fuse/build.h"
#include "passes/fuse/match.h"
#include "passes/fuse/rules.h"

typedef struct weighted_mean {
    sn_node *last;
    sn_value *bins;
} weighted_mean;

static bool is_bare_layer(const sn_node *layer) {
    return sn_node_input(layer, SN_BIAS_INPUT) == NULL &&
           sn_node_input(layer, SN_RESIDUAL_INPUT) == NULL &&
           sn_node_activation(layer).code == SN_CODE_NONE;
}

/* For a convolution whose window is one pixel. */
static bool keeps_pixels(const sn_node *conv) {
    return sn_node_int(conv, "group", 1) == 1 && sn_all_within(conv, "strides", 1, 1) &&
           sn_all_within(conv, "pads", 0, 0);
}

/* Finds a sum of products along `axis`, whatever the bins are. */
static bool find_mean(const sn_value *weights, int axis, weighted_mean *mean) {
    const sn_use use = weights->uses.items[0];
    if (sn_node_is(use.node, "Mul")) {
        *mean = (weighted_mean){sn_value_sole_user(use.node->outputs[0]),
                                use.node->inputs[1 - use.input]};
        return sn_varies_only_along(mean->bins, &weights->type, 1U << axis) &&
               sn_node_is(mean->last, "ReduceSum") && sn_reduced_axes(mean->last) == 1U << axis;
    }
    *mean = (weighted_mean){use.node, sn_node_input(use.node, 1)};
    if (use.input != 0 || mean->bins == NULL) {
        return false;
    }
    if (sn_node_is(use.node, "Conv")) {
        return axis == 1 && is_bare_layer(use.node) && keeps_pixels(use.node);
    }
    bool is_product = (sn_node_is(use.node, "Linear") && is_bare_layer(use.node)) ||
                      (sn_node_is(use.node, "MatMul") && mean->bins->type.rank == 1);
    return is_product && axis == weights->type.rank - 1;
}

/* Before opset 13, a Softmax takes all the axes from its own on. */
static bool is_softmax_of_one_axis(const sn_node *node) {
    int rank = node->outputs[0]->type.rank;
    return sn_node_is(node, "Softmax") && (sn_node_int(node, "flatten_from_axis", 0) == 0 ||
                                           sn_node_axis(node, -1, rank) == rank - 1);
}

snug_status sn_fuse_soft_arg_max(sn_node *node) {
    const sn_value *weights = node->outputs[0];
    const sn_node *user = sn_value_sole_user(weights);
    if (user == NULL || !is_softmax_of_one_axis(node)) {
        return SNUG_OK;
    }
    int axis = sn_node_axis(node, -1, weights->type.rank);
    int64_t order[SN_MAX_RANK];
    bool is_transposed = sn_node_is(user, "Transpose");
    if (is_transposed) {
        int64_t places[SN_MAX_RANK];
        sn_transpose_order(user, order);
        sn_invert_order(order, weights->type.rank, places);
        axis = (int)places[axis];
        weights = user->outputs[0];
    }
    sn_dim length = weights->type.dims[axis];
    weighted_mean mean;
    if (sn_value_sole_user(weights) == NULL || !find_mean(weights, axis, &mean) ||
        !mean.bins->is_constant || sn_type_count(&mean.bins->type) != length || length < 1 ||
        mean.last->graph != node->graph) {
        return SNUG_OK;
    }
    sn_value *result = mean.last->outputs[0];
    sn_value *logits = node->inputs[0];
    SN_TRY(is_transposed ? sn_view_transposed(mean.last, order, &logits) : SNUG_OK);
    const sn_type vector = {mean.bins->type.dtype, 1, {length}};
    SN_TRY(sn_graph_copy_constant(node->graph, mean.bins->name, &vector, mean.bins->data->data,
                                  &mean.bins));
    sn_node *fused = NULL;
    SN_TRY(sn_insert_node(mean.last, "SoftArgMax", (sn_value *[]){logits, mean.bins}, 2, &fused));
    SN_TRY(sn_node_set_int(fused, "axis", axis));
    SN_TRY(sn_node_set_int(fused, "keepdims", result->type.rank == weights->type.rank));
    SN_TRY(sn_node_set_int(fused, "result_dtype", result->type.dtype));
    return sn_node_supersede(fused, result);
}
