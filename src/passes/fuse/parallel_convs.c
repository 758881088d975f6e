/* Two convolutions of one picture that are summed, as in RepVGG's blocks, become one if the window
 * of the second lies within that of the first. */
#include <string.h>

#include "ops/conv/epilogue.h"
#include "ops/elementwise/pointwise.h"
#include "passes/fuse/match.h"
#include "passes/fuse/rules.h"

static bool is_own_float(const sn_value *value) {
    return value->is_constant && value->type.dtype == SNUG_FLOAT32 &&
           sn_value_sole_user(value) != NULL;
}

static bool is_plain(const sn_node *conv) {
    const sn_value *bias = sn_node_input(conv, SN_BIAS_INPUT);
    return is_own_float(conv->inputs[1]) && conv->inputs[1]->type.rank == 4 &&
           sn_node_input(conv, SN_RESIDUAL_INPUT) == NULL &&
           sn_node_activation(conv).code == SN_CODE_NONE &&
           (bias == NULL || (bias->is_constant && bias->type.dtype == SNUG_FLOAT32)) &&
           strcmp(sn_node_string(conv, "auto_pad", "NOTSET"), "NOTSET") == 0 &&
           sn_node_int_at(conv, "dilations", 0, 1) == 1 &&
           sn_node_int_at(conv, "dilations", 1, 1) == 1;
}

/* Gives the place of the inner window's first tap within the outer one. */
static bool find_corner(const sn_node *outer, const sn_node *inner, int64_t corner[2]) {
    const sn_dim *large = outer->inputs[1]->type.dims;
    const sn_dim *small = inner->inputs[1]->type.dims;
    bool fits = large[0] == small[0] && large[1] == small[1] &&
                sn_node_int(outer, "group", 1) == sn_node_int(inner, "group", 1);
    for (size_t axis = 0; axis < 2; axis++) {
        int64_t after =
            sn_node_int_at(outer, "pads", 2 + axis, 0) - sn_node_int_at(inner, "pads", 2 + axis, 0);
        corner[axis] =
            sn_node_int_at(outer, "pads", axis, 0) - sn_node_int_at(inner, "pads", axis, 0);
        fits &=
            corner[axis] >= 0 && after >= 0 &&
            after == large[2 + axis] - small[2 + axis] - corner[axis] &&
            sn_node_int_at(outer, "strides", axis, 1) == sn_node_int_at(inner, "strides", axis, 1);
    }
    return fits;
}

static snug_status add_filters(sn_node *outer, const sn_node *inner, const int64_t corner[2]) {
    const sn_value *large = outer->inputs[1];
    const sn_dim *dims = inner->inputs[1]->type.dims;
    sn_value *sum = NULL;
    SN_TRY(
        sn_graph_copy_constant(outer->graph, large->name, &large->type, large->data->data, &sum));
    float *to = sum->data->data;
    const float *from = inner->inputs[1]->data->data;
    for (int64_t filter = 0; filter < dims[0] * dims[1]; filter++) {
        for (int64_t y = 0; y < dims[2]; y++) {
            int64_t row = filter * large->type.dims[2] + corner[0] + y;
            for (int64_t x = 0; x < dims[3]; x++) {
                to[row * large->type.dims[3] + corner[1] + x] += *from++;
            }
        }
    }
    return sn_node_set_input(outer, 1, sum);
}

static snug_status add_biases(sn_node *outer, const sn_node *inner) {
    const sn_value *own = sn_node_input(outer, SN_BIAS_INPUT);
    sn_value *sum = sn_node_input(inner, SN_BIAS_INPUT);
    if (sum == NULL) {
        return SNUG_OK;
    }
    if (own != NULL) {
        SN_TRY(sn_graph_copy_constant(outer->graph, own->name, &own->type, sum->data->data, &sum));
        for (int64_t channel = 0; channel < own->type.dims[0]; channel++) {
            ((float *)sum->data->data)[channel] += ((const float *)own->data->data)[channel];
        }
    }
    return sn_node_set_input(outer, SN_BIAS_INPUT, sum);
}

snug_status sn_merge_parallel_convs(sn_node *node) {
    for (int side = 0; sn_node_is(node, "Add") && side < 2; side++) {
        sn_node *outer = sn_made_only_by(node->inputs[side], "Conv");
        const sn_node *inner = sn_made_only_by(node->inputs[1 - side], "Conv");
        int64_t corner[2];
        if (outer == NULL || inner == NULL || outer->inputs[0] != inner->inputs[0] ||
            !is_plain(outer) || !is_plain(inner) || !find_corner(outer, inner, corner)) {
            continue;
        }
        SN_TRY(add_filters(outer, inner, corner));
        SN_TRY(add_biases(outer, inner));
        return sn_value_forward(node->outputs[0], outer->outputs[0]);
    }
    return SNUG_OK;
}
