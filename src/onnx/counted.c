/* Splits an operator whose result has a size that depends on data: one node finds the size, and
 * others take it as a host input, which is where the planner ends a segment. */
#include "onnx/compose.h"
#include "ops/registry.h"
#include "ops/select/select.h"

/* A twin of the draft's node with other outputs, to which its attributes move. */
static snug_status add_counter(sn_onnx_draft *draft, int output_count, sn_value *const **outputs) {
    sn_node *node = draft->node;
    sn_node *counter = NULL;
    SN_TRY(draft->status);
    SN_TRY(sn_graph_add_node(node->graph, node, node->op, node->name, node->inputs,
                             node->input_count, output_count, &counter));
    counter->attributes = node->attributes;
    node->attributes = NULL;
    *outputs = counter->outputs;
    return SNUG_OK;
}

static sn_value *first_rows(sn_onnx_draft *draft, sn_value *rows, sn_value *count) {
    return SN_APPLY(draft, "Slice", rows, sn_draft_int(draft, 0), count);
}

/* The axis to work along. Without one, the draft's input 0 is flattened. */
static int64_t take_axis(sn_onnx_draft *draft) {
    if (sn_node_attribute(draft->node, "axis") == NULL) {
        sn_value *shape = sn_draft_int(draft, -1);
        sn_draft_set_input(draft, 0,
                           sn_draft_apply(draft, "Reshape", draft->node->inputs[0], shape));
    }
    return sn_draft_take_int(draft, "axis", 0);
}

static sn_value *gathered(sn_onnx_draft *draft, sn_value *indices, int64_t axis) {
    return sn_draft_with_int(draft, SN_APPLY(draft, "Gather", draft->node->inputs[0], indices),
                             "axis", axis);
}

static snug_status list_nonzero(sn_onnx_draft *draft, sn_value *input, sn_value **positions) {
    sn_node *node = draft->node;
    sn_node *counter = NULL;
    SN_TRY(draft->status);
    SN_TRY(sn_graph_add_node(node->graph, node, sn_op_find("NonZero"), node->name, &input, 1,
                             SN_NONZERO_OUTPUTS, &counter));
    sn_value *inputs[] = {counter->outputs[SN_NONZERO_COUNT], counter->outputs[SN_NONZERO_MARKS],
                          counter->outputs[SN_NONZERO_STARTS],
                          sn_draft_apply(draft, "Shape", input, NULL)};
    *positions = sn_draft_node(draft, "ListNonZero", inputs, SN_COUNT_OF(inputs));
    return draft->status;
}

snug_status sn_lower_nonzero(sn_onnx_draft *draft) {
    SN_TRY(sn_draft_expect_inputs(draft, 1, 1));
    SN_TRY(list_nonzero(draft, draft->node->inputs[0], &draft->results[0]));
    return sn_draft_discard(draft, 1);
}

snug_status sn_lower_compress(sn_onnx_draft *draft) {
    SN_TRY(sn_draft_expect_inputs(draft, 2, 2));
    int64_t axis = take_axis(draft);
    sn_value *positions = NULL;
    SN_TRY(list_nonzero(draft, draft->node->inputs[1], &positions));
    positions = sn_draft_apply(draft, "Squeeze", positions, sn_draft_int(draft, 0));
    draft->results[0] = gathered(draft, positions, axis);
    return sn_draft_discard(draft, 1);
}

snug_status sn_lower_suppression(sn_onnx_draft *draft) {
    sn_value *const *found = NULL;
    SN_TRY(sn_draft_expect_inputs(draft, 2, SN_NMS_INPUTS));
    SN_TRY(add_counter(draft, 2, &found));
    draft->results[0] = first_rows(draft, found[1], found[0]);
    return sn_draft_discard(draft, 1);
}

snug_status sn_lower_unique(sn_onnx_draft *draft) {
    sn_value *const *found = NULL;
    SN_TRY(sn_draft_expect_inputs(draft, 1, 1));
    int64_t axis = take_axis(draft);
    SN_TRY(add_counter(draft, SN_UNIQUE_OUTPUTS, &found));
    sn_value *count = sn_draft_with_int(draft, found[SN_UNIQUE_COUNT], "axis", axis);
    sn_value *leaders = first_rows(draft, found[SN_UNIQUE_LEADERS], count);
    sn_value *results[] = {gathered(draft, leaders, axis), leaders, found[SN_UNIQUE_NUMBERS],
                           first_rows(draft, found[SN_UNIQUE_SIZES], count)};
    for (int i = 0; i < SN_MIN(draft->result_count, SN_UNIQUE_OUTPUTS); i++) {
        draft->results[i] = results[i];
    }
    return sn_draft_discard(draft, SN_UNIQUE_OUTPUTS);
}
