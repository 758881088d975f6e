/* Removes nodes that change nothing, and puts simpler nodes in the place of others. */
#include "ops/rules.h"
#include "passes/infer.h"
#include "passes/pipeline.h"

enum {
    SLICE_STEPS = 4,
    PAD_PADS = 1,
};

/* True if the input is omitted, or is a list of numbers within the bounds. */
static bool lists_within(const sn_node *node, int input, int64_t lowest, int64_t highest) {
    sn_list list;
    if (!sn_node_list(node, input, &list) || !list.known) {
        return false;
    }
    for (int i = 0; i < list.count; i++) {
        if (list.items[i] < lowest || list.items[i] > highest) {
            return false;
        }
    }
    return true;
}

static bool changes_nothing(const sn_node *node) {
    const sn_type *input = &node->inputs[0]->type;
    const sn_type *output = &node->outputs[0]->type;
    if (sn_node_is(node, "Identity") || sn_node_is(node, "Cast") || sn_node_is(node, "CastLike")) {
        return input->dtype == output->dtype;
    }
    if (input->dtype != output->dtype || !sn_type_same_shape(input, output)) {
        return false;
    }
    if (sn_node_is(node, "Slice")) {
        return lists_within(node, SLICE_STEPS, 1, INT64_MAX);
    }
    if (sn_node_is(node, "Pad")) {
        return lists_within(node, PAD_PADS, 0, 0);
    }
    if (sn_node_is(node, "Concat") || sn_node_is(node, "Split")) {
        return node->input_count == 1;
    }
    return (node->op->flags & SN_OP_RESHAPES) || sn_node_is(node, "Expand") ||
           sn_node_is(node, "Tile");
}

/* The second input need not be computed for the sake of its dtype. */
static snug_status cast_plainly(sn_node *node) {
    sn_node *cast = NULL;
    SN_TRY(sn_insert_node(node, "Cast", node->inputs, 1, &cast));
    SN_TRY(sn_node_set_int(cast, "to", node->outputs[0]->type.dtype));
    return sn_node_supersede(cast, node->outputs[0]);
}

/* A Gather of one known position is a window on its input, which costs no copy. */
static snug_status gather_by_view(sn_node *node) {
    const sn_type *input = &node->inputs[0]->type;
    double position = 0;
    if (node->outputs[0]->type.rank == SN_UNKNOWN_RANK || node->inputs[1]->type.rank > 1 ||
        !sn_value_scalar(node->inputs[1], &position)) {
        return SNUG_OK;
    }
    int64_t axis = sn_node_axis(node, 0, input->rank);
    bool drops_axis = node->inputs[1]->type.rank == 0;
    /* Where the size varies, it is Squeeze that refuses a position outside it. */
    bool fixed = sn_dim_known(input->dims[axis]);
    double size = fixed ? (double)input->dims[axis] : (double)SN_MAX_BYTES;
    if ((!fixed && !drops_axis) || position < -size || position >= size) {
        return SNUG_OK;
    }
    int64_t start = (int64_t)position;
    int64_t end = start == -1 ? INT64_MAX : start + 1;
    sn_value *operands[4] = {node->inputs[0]};
    SN_TRY(sn_graph_ints(node->graph, &start, 1, &operands[1]));
    SN_TRY(sn_graph_ints(node->graph, &end, 1, &operands[2]));
    SN_TRY(sn_graph_ints(node->graph, &axis, 1, &operands[3]));
    sn_value *result = NULL;
    SN_TRY(sn_insert_value(node, "Slice", operands, 4, &result));
    if (drops_axis) {
        SN_TRY(sn_insert_value(node, "Squeeze", (sn_value *[]){result, operands[3]}, 2, &result));
    }
    return sn_node_supersede(result->producer, node->outputs[0]);
}

static bool is_only_copied(const sn_value *value) {
    bool copied = value->output_uses == 0;
    for (size_t i = 0; i < value->uses.count; i++) {
        const sn_use use = value->uses.items[i];
        bool scatters =
            sn_node_is(use.node, "ScatterElements") || sn_node_is(use.node, "ScatterND");
        copied &= sn_node_is(use.node, "Concat") || (use.input == 0 && scatters);
    }
    return copied;
}

/* A fill that is only copied elsewhere needs no memory and no launch of its own. */
static snug_status fill_by_view(sn_node *node) {
    const sn_value *fill = node->inputs[1];
    if (fill->data == NULL || !is_only_copied(node->outputs[0])) {
        return SNUG_OK;
    }
    sn_value *operands[] = {NULL, node->inputs[0]};
    const sn_type scalar = {.dtype = fill->type.dtype};
    SN_TRY(sn_graph_add_constant(node->graph, fill->name, &scalar, fill->data, &operands[0]));
    sn_node *expand = NULL;
    SN_TRY(sn_insert_node(node, "Expand", operands, 2, &expand));
    return sn_node_supersede(expand, node->outputs[0]);
}

static snug_status simplify_node(sn_node *node, void *user) {
    (void)user;
    if (node->input_count == 0 || node->output_count != 1 || node->inputs[0] == NULL) {
        return SNUG_OK;
    }
    node->quantised |= sn_node_is(node->inputs[0]->producer, "DequantizeLinear");
    if (changes_nothing(node)) {
        return sn_value_forward(node->outputs[0], node->inputs[0]);
    }
    if (sn_node_is(node, "CastLike")) {
        return cast_plainly(node);
    }
    if (sn_node_is(node, "ConstantOfShape") && sn_type_count(&node->inputs[1]->type) == 1) {
        return fill_by_view(node);
    }
    return sn_node_is(node, "Gather") ? gather_by_view(node) : SNUG_OK;
}

snug_status sn_simplify(sn_model *model) {
    return sn_visit_nodes(model, simplify_node, NULL);
}
