/* Folds a Pad into the convolution or the pool that reads it, also across a Transpose. */
#include <math.h>
#include <string.h>

#include "ops/element.h"
#include "passes/fuse/build.h"
#include "passes/fuse/match.h"
#include "passes/fuse/rules.h"

/* Wider margins stay a Pad, which every device handles at any size. */
#define WIDEST_MARGIN 255

/* Reads the margins of each axis: all the leading ones, then all the trailing ones. */
static bool read_margins(const sn_node *pad, int rank, int64_t margins[2 * SN_MAX_RANK]) {
    const sn_value *axes = sn_node_input(pad, 3);
    if (strcmp(sn_node_string(pad, "mode", "constant"), "constant") != 0 ||
        !pad->inputs[1]->is_constant || (axes != NULL && !axes->is_constant)) {
        return false;
    }
    const sn_tensor pads = sn_constant_tensor(pad->inputs[1]);
    const sn_tensor listed = axes != NULL ? sn_constant_tensor(axes) : (sn_tensor){0};
    int64_t count = sn_tensor_count(&pads) / 2;
    for (int64_t i = 0; i < count; i++) {
        int64_t axis = axes != NULL ? sn_load_int(&listed, i) : i;
        axis += axis < 0 ? rank : 0;
        margins[axis] = sn_load_int(&pads, i);
        margins[rank + axis] = sn_load_int(&pads, count + i);
    }
    return true;
}

/* True if the node's own padding would act as the Pad's filling does. */
static bool fills_alike(const sn_node *node, const sn_node *pad, bool has_own_pads) {
    double fill = 0;
    if (sn_node_input(pad, 2) != NULL && !sn_value_scalar(pad->inputs[2], &fill)) {
        return false;
    }
    if (sn_node_is(node, "MaxPool")) {
        bool never_negative = sn_made_by(pad->inputs[0], "Relu") != NULL;
        bool wants_indices = node->output_count > 1 && sn_value_used(node->outputs[1]);
        return !wants_indices && (fill == -INFINITY || (fill <= 0 && never_negative));
    }
    bool counts_alike = !has_own_pads || sn_node_int(node, "count_include_pad", 0) != 0;
    return fill == 0 && (sn_node_is(node, "Conv") || counts_alike);
}

/* Every window of a pool must still meet the input. */
static bool pool_takes(const sn_node *pool, const int64_t *pads, int spatial_rank) {
    size_t count = 0;
    const int64_t *kernel = sn_node_ints(pool, "kernel_shape", &count);
    const int64_t *dilations = sn_node_ints(pool, "dilations", &count);
    bool takes = sn_node_int(pool, "ceil_mode", 0) == 0;
    for (int axis = 0; axis < spatial_rank; axis++) {
        takes &= SN_MAX(pads[axis], pads[spatial_rank + axis]) < kernel[axis] &&
                 (count == 0 || dilations[axis] == 1);
    }
    return takes;
}

/* Adds the margins, which `order` maps to the node's axes, to its pads. */
static bool add_margins(const int64_t *margins, const int64_t *order, int rank, int64_t *pads) {
    for (int side = 0; side < 2; side++) {
        for (int axis = 0; axis < rank; axis++) {
            int64_t margin = margins[side * rank + order[axis]];
            if (margin < 0 || margin > (axis < 2 ? 0 : WIDEST_MARGIN)) {
                return false;
            }
            if (axis >= 2) {
                pads[side * (rank - 2) + axis - 2] += margin;
            }
        }
    }
    return true;
}

snug_status sn_fuse_padding(sn_node *node) {
    bool is_pool = sn_node_is(node, "MaxPool") || sn_node_is(node, "AveragePool");
    const char *automatic = sn_node_string(node, "auto_pad", "");
    if ((!is_pool && !sn_node_is(node, "Conv")) || strncmp(automatic, "SAME", 4) == 0) {
        return SNUG_OK;
    }
    sn_value *padded = node->inputs[0];
    int rank = padded->type.rank;
    int64_t order[SN_MAX_RANK];
    sn_moving_order(rank, 0, 0, order);
    const sn_node *transpose = sn_made_by(padded, "Transpose");
    if (transpose != NULL) {
        sn_transpose_order(transpose, order);
    }
    const sn_node *pad = sn_made_by(transpose != NULL ? transpose->inputs[0] : padded, "Pad");

    size_t count = 0;
    const int64_t *own = sn_node_ints(node, "pads", &count);
    int64_t pads[2 * SN_MAX_RANK] = {0};
    bool has_own_pads = false;
    for (size_t i = 0; i < count && strcmp(automatic, "VALID") != 0; i++) {
        pads[i] = own[i];
        has_own_pads |= own[i] != 0;
    }
    int64_t margins[2 * SN_MAX_RANK] = {0};
    if (pad == NULL || !sn_fusable(pad->inputs[0]) || !read_margins(pad, rank, margins) ||
        !fills_alike(node, pad, has_own_pads) || !add_margins(margins, order, rank, pads) ||
        (is_pool && !pool_takes(node, pads, rank - 2))) {
        return SNUG_OK;
    }
    double fill = 0;
    sn_value_scalar(sn_node_input(pad, 2), &fill);
    SN_TRY(sn_node_is(node, "MaxPool") ? sn_node_set_float(node, "margin_value", (float)fill)
                                       : SNUG_OK);
    sn_value *input = pad->inputs[0];
    SN_TRY(transpose != NULL ? sn_view_transposed(node, order, &input) : SNUG_OK);
    SN_TRY(sn_node_set_input(node, 0, input));
    sn_remove_if_dead(padded->producer);
    sn_node_remove_attribute(node, "auto_pad");
    if (sn_node_is(node, "AveragePool")) {
        SN_TRY(sn_node_set_int(node, "count_include_pad", 1));
    }
    return sn_node_set_attribute(node, "pads", SN_ATTRIBUTE_INTS, pads, 2 * (size_t)(rank - 2));
}
