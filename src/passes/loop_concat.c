/* Finds what a loop only collects, to be joined into one tensor.
 *
 * Exporters often spell it as a tensor that grows, which copies every part again in each iteration.
 * That becomes a sequence. The planner is told of either kind, so that it may join parts early. */
#include "ops/control/control.h"
#include "passes/pipeline.h"

/* The node that alone reads the carried value, and gives nothing but its next state. */
static sn_node *lengthener(const sn_graph *body, int index) {
    const sn_value *before = body->inputs.items[SN_LOOP_FIRST_CARRIED + index];
    const sn_value *after = body->outputs.items[1 + index];
    sn_node *node = sn_value_sole_user(before);
    bool lengthens = node != NULL && node->inputs[0] == before && node->outputs[0] == after &&
                     after->uses.count == 0 && after->output_uses == 1;
    return lengthens ? node : NULL;
}

static snug_status add_part(sn_node *before, sn_value *part, int64_t axis, sn_value **parts) {
    SN_TRY(sn_insert_value(before, sn_add_part_op.name, (sn_value *[]){*parts, part}, 2, parts));
    return sn_node_set_int((*parts)->producer, "axis", axis);
}

static snug_status collect_sequence(const sn_node *loop, int index, sn_node *insert) {
    sn_node *join = sn_value_sole_user(loop->outputs[index]);
    if (join == NULL || join->op != &sn_concat_from_sequence_op ||
        sn_node_input(insert, 2) != NULL ||
        loop->inputs[SN_LOOP_FIRST_CARRIED + index]->kind != SN_VALUE_EMPTY_SEQUENCE) {
        return SNUG_OK;
    }
    int64_t axis = sn_node_int(join, "axis", 0);
    sn_value *parts = insert->inputs[0];
    sn_value *operands[2] = {insert->inputs[1]};
    if (sn_node_int(join, "new_axis", 0) != 0) {
        sn_node_remove_attribute(join, "new_axis");
        SN_TRY(sn_graph_ints(insert->graph, &axis, 1, &operands[1]));
        SN_TRY(sn_insert_value(insert, "Unsqueeze", operands, 2, &operands[0]));
    }
    SN_TRY(add_part(insert, operands[0], axis, &parts));
    return sn_value_forward(insert->outputs[0], parts);
}

static snug_status collect_tensor(sn_node *loop, int index, sn_node *concat) {
    int input = SN_LOOP_FIRST_CARRIED + index;
    sn_value *parts = NULL;
    SN_TRY(sn_insert_value(loop, "SequenceConstruct", &loop->inputs[input], 1, &parts));
    SN_TRY(sn_node_set_input(loop, input, parts));

    parts = concat->inputs[0];
    parts->kind = SN_VALUE_SEQUENCE;
    for (int i = 1; i < concat->input_count; i++) {
        SN_TRY(add_part(concat, concat->inputs[i], sn_node_int(concat, "axis", 0), &parts));
    }
    SN_TRY(sn_value_forward(concat->outputs[0], parts));

    sn_value *result = loop->outputs[index];
    sn_node *join = NULL;
    SN_TRY(sn_graph_add_node(loop->graph, loop->next, &sn_concat_from_sequence_op, loop->name, NULL,
                             0, 1, &join));
    join->outputs[0]->type = result->type;
    join->outputs[0]->name = result->name;
    result->kind = SN_VALUE_SEQUENCE;
    SN_TRY(sn_value_replace(result, join->outputs[0]));
    SN_TRY(sn_node_set_input(join, 0, result));
    return sn_node_set_int(join, "axis", sn_node_int(concat, "axis", 0));
}

static snug_status collect_in_loop(sn_node *node, void *user) {
    (void)user;
    for (int i = 0; node->op == &sn_loop_op && i < node->output_count; i++) {
        sn_node *found = lengthener(sn_body(node, 0), i);
        if (sn_node_is(found, "Concat")) {
            SN_TRY(collect_tensor(node, i, found));
        } else if (sn_node_is(found, sn_sequence_insert_op.name)) {
            SN_TRY(collect_sequence(node, i, found));
        }
    }
    return SNUG_OK;
}

snug_status sn_collect_parts(sn_model *model) {
    return sn_visit_nodes(model, collect_in_loop, NULL);
}
