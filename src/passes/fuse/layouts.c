/* Layout hints: wishes travel from consumers back to producers that have a choice.
 *
 * A value without a hint lies as its producer's largest input does, so channels-last spreads
 * forward from a convolution by itself. Hints serve the places where a layout must change: there
 * the last step before the change writes what the next one reads, and no copy is needed. */
#include "ops/conv/epilogue.h"
#include "passes/fuse/build.h"
#include "passes/fuse/fuse.h"
#include "passes/fuse/match.h"

/* The layout in which a Transpose's input must lie for its output to have the wish. */
static sn_layout wish_through_transpose(const sn_node *transpose) {
    const sn_value *output = transpose->outputs[0];
    int rank = output->type.rank;
    if (output->layout != SN_LAYOUT_ROW_MAJOR && output->layout != SN_LAYOUT_CHANNELS_LAST) {
        return SN_LAYOUT_ANY;
    }
    int64_t sources[SN_MAX_RANK];
    int64_t wanted[SN_MAX_RANK];
    sn_transpose_order(transpose, sources);
    sn_moving_order(rank, 1, output->layout == SN_LAYOUT_CHANNELS_LAST ? rank - 1 : 1, wanted);
    for (int axis = 0; axis < rank; axis++) {
        wanted[axis] = sources[wanted[axis]];
    }
    if (sn_order_moves(wanted, rank, 0, 0)) {
        return SN_LAYOUT_ROW_MAJOR;
    }
    return sn_order_moves(wanted, rank, 1, rank - 1) ? SN_LAYOUT_CHANNELS_LAST : SN_LAYOUT_ANY;
}

/* An elementwise kernel can transpose on its way into a concatenation that leaves the model. */
static bool is_written_into_output(sn_use use) {
    const sn_value *part = use.node->inputs[use.input];
    const sn_value *whole = use.node->outputs[0];
    return sn_node_is(use.node, "Concat") && whole->output_uses > 0 &&
           whole->layout == SN_LAYOUT_ROW_MAJOR && sn_value_sole_user(part) != NULL &&
           (sn_node_is(part->producer, "Pointwise") || sn_node_is(part->producer, "SoftArgMax"));
}

static sn_layout wish_of(sn_use use) {
    const sn_node *node = use.node;
    if (node->op->layout == SN_PREFERS_CHANNELS_LAST) {
        bool is_activation =
            use.input == 0 || use.input == SN_RESIDUAL_INPUT || node->op->max_inputs == SN_VARIADIC;
        return is_activation ? SN_LAYOUT_CHANNELS_LAST : SN_LAYOUT_ANY;
    }
    if (node->op->layout == SN_PREFERS_ROW_MAJOR) {
        return SN_LAYOUT_ROW_MAJOR;
    }
    if (sn_node_is(node, "Transpose")) {
        return wish_through_transpose(node);
    }
    const sn_value *output = node->outputs[0];
    if (sn_made_by_reshape(output) != NULL) {
        return output->layout == SN_LAYOUT_ROW_MAJOR ? SN_LAYOUT_ROW_MAJOR : SN_LAYOUT_ANY;
    }
    if (is_written_into_output(use)) {
        return SN_LAYOUT_ROW_MAJOR;
    }
    bool passes = node->op->layout == SN_PREFERS_OUTPUT_LAYOUT &&
                  output->layout == SN_LAYOUT_CHANNELS_LAST &&
                  output->type.rank == node->inputs[use.input]->type.rank;
    return passes ? SN_LAYOUT_CHANNELS_LAST : SN_LAYOUT_ANY;
}

/* Attention's heads are usually merged next, after a Transpose that puts them beside the columns.
 */
static bool heads_will_merge(const sn_value *value) {
    const sn_node *user = sn_value_sole_user(value);
    while (user != NULL && sn_made_by_reshape(user->outputs[0]) != NULL &&
           sn_same_tail(&value->type, &user->outputs[0]->type, 3)) {
        user = sn_value_sole_user(user->outputs[0]);
    }
    return sn_node_is(user, "Transpose");
}

static sn_layout choose_layout(const sn_value *value) {
    if (value->type.rank < 2 || value->on_host) {
        return SN_LAYOUT_ANY;
    }
    if (sn_node_is(value->producer, "ScaledAttention") && heads_will_merge(value)) {
        return SN_LAYOUT_HEADS_INNER;
    }
    bool leaves_model = value->output_uses > 0 && value->graph == value->graph->model->main;
    sn_layout chosen = leaves_model ? SN_LAYOUT_ROW_MAJOR : SN_LAYOUT_ANY;
    for (size_t i = 0; i < value->uses.count && chosen != SN_LAYOUT_CHANNELS_LAST; i++) {
        sn_layout wish = wish_of(value->uses.items[i]);
        chosen = wish != SN_LAYOUT_ANY ? wish : chosen;
    }
    return chosen;
}

static snug_status hint_graph(sn_graph *graph, void *user) {
    (void)user;
    for (const sn_node *node = graph->last; node != NULL; node = node->previous) {
        for (int i = 0; i < node->output_count; i++) {
            node->outputs[i]->layout = choose_layout(node->outputs[i]);
        }
    }
    return SNUG_OK;
}

snug_status sn_hint_layouts(sn_model *model) {
    return sn_visit_graphs(model, hint_graph, NULL);
}
