/* A global mean, two small layers and the scaling of its input become SqueezeExcite. */
#include "ops/fused/fused.h"

#include <string.h>

#include "ops/conv/epilogue.h"
#include "ops/element.h"
#include "ops/reduce/reduce.h"
#include "passes/fuse/match.h"
#include "passes/fuse/rules.h"

/* The kernel reads the weights once for each image, so larger layers are better left as GEMMs.
 */
#define MOST_WEIGHTS ((int64_t)1 << 20)

/* True for [N, width] with any number of ones after it. */
static bool is_per_image(const sn_value *value, const sn_type *picture) {
    const sn_type *type = &value->type;
    bool fits = type->rank >= 2 && type->dims[0] == picture->dims[0];
    for (int axis = 2; fits && axis < type->rank; axis++) {
        fits = type->dims[axis] == 1;
    }
    return fits;
}

/* What computes the value, behind any reshapes, if nothing else reads it at any stage. */
static sn_node *source_of(const sn_value *value, const sn_type *picture) {
    while (sn_fusable(value) && sn_value_sole_user(value) != NULL && is_per_image(value, picture)) {
        if (sn_made_by_reshape(value) == NULL) {
            return value->producer;
        }
        value = value->producer->inputs[0];
    }
    return NULL;
}

static bool is_dense_layer(const sn_node *node, const sn_type *picture) {
    if (!sn_node_is(node, "Conv") && !sn_node_is(node, "Linear")) {
        return false;
    }
    const sn_value *weights = node->inputs[1];
    const sn_value *bias = sn_node_input(node, SN_BIAS_INPUT);
    const sn_type *input = &node->inputs[0]->type;
    if (!weights->is_constant || (bias != NULL && !bias->is_constant) ||
        sn_node_input(node, SN_RESIDUAL_INPUT) != NULL || !is_per_image(node->inputs[0], picture)) {
        return false;
    }
    return input->rank == weights->type.rank && input->dims[1] == weights->type.dims[1] &&
           sn_type_count(&weights->type) == weights->type.dims[0] * weights->type.dims[1] &&
           sn_all_within(node, "pads", 0, 0) && sn_type_count(&weights->type) > 0;
}

static bool averages_planes(const sn_node *node, const sn_value *picture) {
    return node != NULL && sn_node_reduce_kind(node) == SN_REDUCE_MEAN &&
           node->inputs[0] == picture && sn_reduced_axes(node) == (1u << picture->type.rank) - 4;
}

/* Gives a layer's weights as [depth, columns], then its bias, both widened with zeros. */
static snug_status copy_layer(const sn_node *layer, int64_t depth, int64_t columns,
                              sn_value **copies) {
    const sn_value *weights = layer->inputs[1];
    const sn_value *bias = sn_node_input(layer, SN_BIAS_INPUT);
    const sn_type types[] = {{weights->type.dtype, 2, {depth, columns}},
                             {weights->type.dtype, 1, {columns}}};
    for (size_t i = 0; i < SN_COUNT_OF(types); i++) {
        SN_TRY(sn_graph_copy_constant(layer->graph, weights->name, &types[i], NULL, &copies[i]));
        memset(copies[i]->data->data, 0,
               (size_t)sn_type_count(&types[i]) * snug_dtype_size(types[i].dtype));
    }
    const sn_tensor to[] = {sn_constant_tensor(copies[0]), sn_constant_tensor(copies[1])};
    const sn_tensor from[] = {sn_constant_tensor(weights),
                              bias != NULL ? sn_constant_tensor(bias) : (sn_tensor){0}};
    for (int64_t column = 0; column < from[0].dims[0]; column++) {
        for (int64_t k = 0; k < from[0].dims[1]; k++) {
            sn_move(&to[0], k * columns + column, &from[0], column * from[0].dims[1] + k);
        }
        if (bias != NULL) {
            sn_move(&to[1], column, &from[1], column);
        }
    }
    return SNUG_OK;
}

static snug_status fuse_scaling(sn_node *scaling, sn_value *picture, const sn_value *gates) {
    const sn_type *type = &picture->type;
    if (type->rank < 3 || gates->type.rank != type->rank || gates->type.dims[1] != type->dims[1]) {
        return SNUG_OK;
    }
    const sn_node *second = source_of(gates, type);
    const sn_node *first = is_dense_layer(second, type) ? source_of(second->inputs[0], type) : NULL;
    if (first == NULL || !is_dense_layer(first, type) ||
        !averages_planes(source_of(first->inputs[0], type), picture)) {
        return SNUG_OK;
    }
    int64_t channels = first->inputs[1]->type.dims[1];
    int64_t hidden = first->inputs[1]->type.dims[0];
    hidden += -hidden & (SN_FUSED_MULTIPLE - 1);
    if (channels != type->dims[1] || channels % SN_FUSED_MULTIPLE != 0 ||
        channels > SN_EXCITE_MOST_CHANNELS || hidden > SN_EXCITE_MOST_HIDDEN ||
        channels * hidden > MOST_WEIGHTS) {
        return SNUG_OK;
    }
    sn_value *inputs[SN_EXCITE_INPUTS] = {picture};
    SN_TRY(copy_layer(first, channels, hidden, &inputs[SN_EXCITE_FIRST]));
    SN_TRY(copy_layer(second, hidden, channels, &inputs[SN_EXCITE_SECOND]));
    sn_node *node = NULL;
    SN_TRY(sn_insert_node(scaling, "SqueezeExcite", inputs, SN_EXCITE_INPUTS, &node));
    SN_TRY(sn_node_set_inner_activation(node, sn_node_activation(first)));
    SN_TRY(sn_node_set_activation(node, sn_node_activation(second)));
    return sn_node_supersede(node, scaling->outputs[0]);
}

snug_status sn_fuse_squeeze_excite(sn_node *node) {
    for (int input = 0; sn_node_is(node, "Mul") && !node->removed && input < 2; input++) {
        SN_TRY(fuse_scaling(node, node->inputs[input], node->inputs[1 - input]));
    }
    return SNUG_OK;
}
