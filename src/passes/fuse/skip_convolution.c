/* A convolution of a skip connection and its partner becomes two, one the other's residual, where
 * their concatenation would be the model's largest tensor.
 *
 * That concatenation sets the peak of memory whichever way it is made. A copy needs it beside both
 * of its parts, and in place it is alive for as long as the skip is. Smaller ones are left to the
 * planner, whose way costs no extra trip through memory. */
#include "ops/conv/epilogue.h"
#include "ops/elementwise/pointwise.h"
#include "ops/evaluate.h"
#include "ops/rules.h"
#include "ops/walk.h"
#include "passes/analysis/nominal.h"
#include "passes/fuse/match.h"
#include "passes/fuse/rules.h"

enum {
    WEIGHTS = 1
};

/* With fewer channels a part would not fill the kernels' vectors. */
#define CHANNEL_MULTIPLE 16

/* Nodes between the skip and the Concat. A shorter wait in place costs little. */
#define SHORTEST_SKIP 8

static bool is_computed_picture(const sn_value *part) {
    return part->producer != NULL && part->type.rank == 4 && part->type.dims[1] > 0 &&
           part->type.dims[1] % CHANNEL_MULTIPLE == 0;
}

/* A part of a dense block goes into several Concats, which the planner makes as one. */
static bool is_skip(const sn_value *part, const sn_node *concat) {
    for (size_t i = 0; i < part->uses.count; i++) {
        const sn_node *user = part->uses.items[i].node;
        if (user != concat && sn_node_is(user, "Concat")) {
            return false;
        }
    }
    const sn_node *node = concat;
    for (int i = 0; i < SHORTEST_SKIP && node != NULL && node != part->producer; i++) {
        node = node->previous;
    }
    return node != part->producer;
}

/* With strides, parts of unequal sizes could give equal results, and so escape their refusal. */
static bool has_strides(const sn_node *conv) {
    return !sn_all_within(conv, "strides", 1, 1);
}

/* The input of the convolution's Concat that is a skip connection, or -1. */
static int find_skip(const sn_node *conv) {
    const sn_node *concat =
        sn_node_is(conv, "Conv") ? sn_made_only_by(conv->inputs[0], "Concat") : NULL;
    if (concat == NULL || concat->input_count != 2 || !sn_fusable(conv->outputs[0]) ||
        !is_computed_picture(concat->inputs[0]) || !is_computed_picture(concat->inputs[1])) {
        return -1;
    }
    const sn_value *weights = conv->inputs[WEIGHTS];
    const sn_dim *dims = weights->type.dims;
    if (sn_node_axis(concat, 0, 4) != 1 || !weights->is_constant || conv->quantised ||
        sn_node_int(conv, "group", 1) != 1 || sn_node_input(conv, SN_RESIDUAL_INPUT) != NULL ||
        sn_type_count(&weights->type) == 0 || dims[1] != conv->inputs[0]->type.dims[1] ||
        2 * dims[0] > dims[1] || has_strides(conv)) {
        return -1;
    }
    bool is_first = is_skip(concat->inputs[0], concat);
    return is_first == is_skip(concat->inputs[1], concat) ? -1 : !is_first;
}

static snug_status weights_for_part(const sn_node *conv, int part, sn_value **weights) {
    const sn_node *concat = conv->inputs[0]->producer;
    const sn_tensor all = sn_constant_tensor(conv->inputs[WEIGHTS]);
    const sn_tensor from =
        sn_tensor_window(&all, 1, part == 0 ? 0 : concat->inputs[0]->type.dims[1],
                         concat->inputs[part]->type.dims[1]);
    const sn_type type = sn_tensor_type(&from);
    SN_TRY(sn_graph_copy_constant(conv->graph, conv->inputs[WEIGHTS]->name, &type, NULL, weights));
    const sn_tensor to = sn_constant_tensor(*weights);
    sn_host_copy(&to, &from);
    return SNUG_OK;
}

static snug_status convolve_part(sn_node *conv, int part, sn_node **added) {
    sn_value *inputs[] = {conv->inputs[0]->producer->inputs[part], NULL};
    SN_TRY(weights_for_part(conv, part, &inputs[WEIGHTS]));
    SN_TRY(sn_insert_node(conv, "Conv", inputs, 2, added));
    for (const sn_attribute *at = conv->attributes; at != NULL; at = at->next) {
        SN_TRY(sn_node_set_attribute(*added, at->name, at->kind, at->data, at->count));
    }
    return SNUG_OK;
}

static snug_status split(sn_node *conv, int skip) {
    sn_node *partner = conv->inputs[0]->producer->inputs[1 - skip]->producer;
    sn_node *first = NULL;
    sn_node *second = NULL;
    SN_TRY(convolve_part(conv, skip, &first));
    SN_TRY(sn_node_set_activation(first, (sn_activation){0}));
    SN_TRY(sn_node_infer(first));
    SN_TRY(convolve_part(conv, 1 - skip, &second));
    SN_TRY(sn_node_set_input(second, SN_BIAS_INPUT, sn_node_input(conv, SN_BIAS_INPUT)));
    SN_TRY(sn_node_set_input(second, SN_RESIDUAL_INPUT, first->outputs[0]));
    sn_node_move_before(first, partner);
    return sn_node_supersede(second, conv->outputs[0]);
}

/* The one node that reads the largest tensor, or NULL. */
static sn_node *reader_of_largest(const sn_graph *graph, const int64_t *sizes) {
    const sn_value *largest = NULL;
    double most = 0;
    SN_FOR_EACH_NODE (node, graph) {
        for (int i = 0; i < node->output_count && node->op->view == NULL; i++) {
            double bytes = sn_nominal_bytes(node->outputs[i], sizes);
            largest = bytes > most ? node->outputs[i] : largest;
            most = SN_MAX(most, bytes);
        }
    }
    return largest != NULL ? sn_value_sole_user(largest) : NULL;
}

snug_status sn_split_skip_convolution(sn_model *model) {
    int64_t *sizes = NULL;
    SN_TRY(sn_nominal_sizes(model, &sizes));
    sn_node *conv = reader_of_largest(model->main, sizes);
    sn_free(sizes);
    int skip = conv != NULL ? find_skip(conv) : -1;
    return skip >= 0 ? split(conv, skip) : SNUG_OK;
}
