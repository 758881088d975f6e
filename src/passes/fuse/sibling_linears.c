/* Linears that read the same value become one, and a Split gives each its columns as a view.
 *
 * This is done only where all that read the parts take any strides, as with queries, keys and
 * values. Elsewhere the copies would cost more than the launches that are saved. */
#include <string.h>

#include "ops/conv/epilogue.h"
#include "ops/elementwise/pointwise.h"
#include "ops/evaluate.h"
#include "ops/registry.h"
#include "passes/fuse/match.h"
#include "passes/fuse/rules.h"

/* Each part then starts at a multiple of 16 bytes. */
#define COLUMN_MULTIPLE 8

/* Views are followed no further than this. */
#define LONGEST_CHAIN 6

typedef SN_VECTOR(sn_node *) node_list;

static bool is_read_with_strides(const sn_value *value, int steps) {
    bool strided = value->output_uses == 0 && steps > 0;
    for (size_t i = 0; strided && i < value->uses.count; i++) {
        const sn_node *user = value->uses.items[i].node;
        const sn_value *result = user->outputs[0];
        bool splits = sn_made_by_reshape(result) != NULL && result->type.rank > value->type.rank;
        strided = splits || user->op->view != NULL
                      ? is_read_with_strides(result, steps - 1)
                      : sn_node_is(user, "ScaledAttention") || user->op->emit != NULL;
    }
    return strided;
}

static bool is_own_constant(const sn_value *value) {
    return value->is_constant && sn_value_sole_user(value) != NULL;
}

static bool can_join(const sn_node *node) {
    if (!sn_node_is(node, "Linear") || sn_node_input(node, SN_RESIDUAL_INPUT) != NULL) {
        return false;
    }
    const sn_value *weights = node->inputs[1];
    const sn_value *bias = sn_node_input(node, SN_BIAS_INPUT);
    return is_own_constant(weights) && (bias == NULL || bias->is_constant) &&
           sn_type_count(&weights->type) > 0 && weights->type.dims[0] % COLUMN_MULTIPLE == 0 &&
           is_read_with_strides(node->outputs[0], LONGEST_CHAIN);
}

static bool are_alike(const sn_node *a, const sn_node *b) {
    const sn_activation first = sn_node_activation(a);
    const sn_activation second = sn_node_activation(b);
    return a->inputs[0] == b->inputs[0] && first.code == second.code && first.b == second.b &&
           first.c == second.c && a->inputs[1]->type.dtype == b->inputs[1]->type.dtype &&
           a->inputs[1]->type.dims[1] == b->inputs[1]->type.dims[1];
}

/* Stacks the layers' weights or biases, as `type` has them. An omitted bias gives zeros. */
static snug_status stack(const node_list *layers, int input, const sn_type *type,
                         sn_value **stacked) {
    const sn_node *first = layers->items[0];
    SN_TRY(sn_graph_copy_constant(first->graph, first->inputs[1]->name, type, NULL, stacked));
    size_t row_bytes = (size_t)(sn_type_count(type) / type->dims[0]) * snug_dtype_size(type->dtype);
    sn_tensor to = sn_constant_tensor(*stacked);
    for (size_t i = 0; i < layers->count; i++) {
        const sn_value *part = sn_node_input(layers->items[i], input);
        to.dims[0] = layers->items[i]->inputs[1]->type.dims[0];
        if (part != NULL) {
            const sn_tensor from = sn_constant_tensor(part);
            sn_host_copy(&to, &from);
        } else {
            memset(to.data, 0, (size_t)to.dims[0] * row_bytes);
        }
        to.data = (char *)to.data + (size_t)to.dims[0] * row_bytes;
    }
    return SNUG_OK;
}

static snug_status split_among(const node_list *layers, sn_value *whole) {
    sn_node *first = layers->items[0];
    const sn_type list = {SNUG_INT64, 1, {(int64_t)layers->count}};
    sn_value *inputs[] = {whole, NULL};
    SN_TRY(sn_graph_copy_constant(first->graph, "columns", &list, NULL, &inputs[1]));
    int64_t *columns = inputs[1]->data->data;
    for (size_t i = 0; i < layers->count; i++) {
        columns[i] = layers->items[i]->inputs[1]->type.dims[0];
    }
    sn_node *split = NULL;
    SN_TRY(sn_graph_add_node(first->graph, first, sn_op_find("Split"), first->name, inputs, 2,
                             (int)layers->count, &split));
    SN_TRY(sn_node_set_int(split, "axis", -1));
    SN_TRY(sn_node_infer(split));
    for (size_t i = 0; i < layers->count; i++) {
        sn_value *old = layers->items[i]->outputs[0];
        split->outputs[i]->name = old->name;
        SN_TRY(sn_value_forward(old, split->outputs[i]));
    }
    return SNUG_OK;
}

static snug_status join(const node_list *layers) {
    sn_node *first = layers->items[0];
    sn_type type = first->inputs[1]->type;
    type.dims[0] = 0;
    bool has_bias = false;
    for (size_t i = 0; i < layers->count; i++) {
        type.dims[0] += layers->items[i]->inputs[1]->type.dims[0];
        has_bias |= sn_node_input(layers->items[i], SN_BIAS_INPUT) != NULL;
    }
    sn_value *inputs[] = {first->inputs[0], NULL, NULL};
    SN_TRY(stack(layers, 1, &type, &inputs[1]));
    type.rank = 1;
    SN_TRY(has_bias ? stack(layers, SN_BIAS_INPUT, &type, &inputs[SN_BIAS_INPUT]) : SNUG_OK);
    sn_node *joined = NULL;
    SN_TRY(sn_insert_node(first, "Linear", inputs, has_bias ? 3 : 2, &joined));
    SN_TRY(sn_node_set_activation(joined, sn_node_activation(first)));
    SN_TRY(sn_node_infer(joined));
    return split_among(layers, joined->outputs[0]);
}

static snug_status gather_and_join(sn_node *node, node_list *layers) {
    const sn_value *input = node->inputs[0];
    SN_TRY(sn_vector_push(layers, node));
    for (size_t i = 0; i < input->uses.count; i++) {
        const sn_use use = input->uses.items[i];
        if (use.node != node && use.input == 0 && can_join(use.node) && are_alike(node, use.node)) {
            SN_TRY(sn_vector_push(layers, use.node));
        }
    }
    return layers->count > 1 ? join(layers) : SNUG_OK;
}

/* A sweep meets the earliest of the siblings first, and all that the others need exists there. */
snug_status sn_join_siblings(sn_node *node) {
    if (!can_join(node)) {
        return SNUG_OK;
    }
    node_list layers = {0};
    snug_status status = gather_and_join(node, &layers);
    sn_vector_release(&layers);
    return status;
}
