/* Exporters spell a list that a loop fills as a tensor that it lengthens, which copies every part
 * again in each iteration. Such a tensor becomes a sequence, joined once after the loop. */
#include "passes/branches.h"
#include "passes/pipeline.h"

/* The Concat that alone reads the carried value, and gives nothing but its next state. */
static sn_node *lengthener(const sn_graph *body, int index) {
    const sn_value *before = body->inputs.items[SN_LOOP_FIRST_CARRIED + index];
    const sn_value *after = body->outputs.items[1 + index];
    sn_node *concat = sn_value_sole_user(before);
    bool lengthens = sn_node_is(concat, "Concat") && concat->inputs[0] == before &&
                     concat->outputs[0] == after && after->uses.count == 0 &&
                     after->output_uses == 1;
    return lengthens ? concat : NULL;
}

static snug_status collect(sn_node *loop, int index, sn_node *concat) {
    int input = SN_LOOP_FIRST_CARRIED + index;
    sn_value *parts = NULL;
    SN_TRY(sn_insert_value(loop, "SequenceConstruct", &loop->inputs[input], 1, &parts));
    SN_TRY(sn_node_set_input(loop, input, parts));

    parts = concat->inputs[0];
    parts->kind = SN_VALUE_SEQUENCE;
    for (int i = 1; i < concat->input_count; i++) {
        sn_value *operands[] = {parts, concat->inputs[i]};
        SN_TRY(sn_insert_value(concat, "SequenceInsert", operands, 2, &parts));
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
        sn_node *concat = lengthener(sn_body(node, 0), i);
        SN_TRY(concat != NULL ? collect(node, i, concat) : SNUG_OK);
    }
    return SNUG_OK;
}

snug_status sn_collect_parts(sn_model *model) {
    return sn_visit_nodes(model, collect_in_loop, NULL);
}
