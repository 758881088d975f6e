/* Recurrent layers, losses and MaxUnpool, spelled with other operators. */
#include <string.h>

#include "onnx/compose.h"
#include "ops/recurrent/elements.h"

/* ---- Recurrent layers ---- */

/* W leaves the node, as one matrix product over all steps and directions. */
static snug_status lower_recurrent(sn_onnx_draft *draft, sn_cell cell) {
    static const int64_t swapped[] = {1, 0};
    sn_node *node = draft->node;
    SN_TRY(sn_draft_expect_inputs(draft, 3, cell == SN_CELL_LSTM ? 8 : 6));
    if (draft->result_count > (cell == SN_CELL_LSTM ? 3 : 2)) {
        return sn_fail(SNUG_INVALID_MODEL, "has too many outputs: %d", draft->result_count);
    }
    sn_value *rows =
        sn_draft_with_int(draft, SN_APPLY(draft, "Flatten", node->inputs[1]), "axis", 2);
    sn_value *columns = sn_draft_transpose(draft, rows, swapped, SN_COUNT_OF(swapped));
    sn_draft_set_input(draft, 0, SN_APPLY(draft, "MatMul", node->inputs[0], columns));
    for (int i = 1, count = node->input_count; i < count; i++) {
        sn_draft_set_input(draft, i, sn_node_input(node, i + 1));
    }
    SN_TRY(draft->status);
    return sn_node_set_int(node, "gates", cell);
}

snug_status sn_lower_rnn(sn_onnx_draft *draft) {
    return lower_recurrent(draft, SN_CELL_RNN);
}

snug_status sn_lower_gru(sn_onnx_draft *draft) {
    return lower_recurrent(draft, SN_CELL_GRU);
}

snug_status sn_lower_lstm(sn_onnx_draft *draft) {
    return lower_recurrent(draft, SN_CELL_LSTM);
}

/* ---- Losses ---- */

/* Zero where `ignored` holds, which may be NULL. */
static sn_value *masked(sn_onnx_draft *draft, sn_value *ignored, sn_value *value) {
    if (ignored == NULL) {
        return value;
    }
    return SN_APPLY(draft, "Where", ignored, sn_draft_real_like(draft, 0, value), value);
}

static snug_status reduce_losses(sn_onnx_draft *draft, sn_value *losses, sn_value *weights) {
    const sn_attribute *given = sn_draft_take(draft, "reduction", SN_ATTRIBUTE_STRING);
    const char *reduction = given != NULL ? given->data : "mean";
    if (strcmp(reduction, "none") == 0) {
        draft->results[0] = losses;
        return draft->status;
    }
    draft->results[0] = sn_draft_total(draft, "ReduceSum", losses);
    if (strcmp(reduction, "mean") == 0) {
        draft->results[0] =
            SN_APPLY(draft, "Div", draft->results[0], sn_draft_total(draft, "ReduceSum", weights));
    } else if (strcmp(reduction, "sum") != 0) {
        return sn_fail(SNUG_INVALID_MODEL,
                       "reduction is '%.200s', expected 'none', 'sum' or 'mean'", reduction);
    }
    return draft->status;
}

static snug_status likelihood_loss(sn_onnx_draft *draft, sn_value *logarithms) {
    sn_value *targets = sn_draft_cast(draft, draft->node->inputs[1], SNUG_INT64);
    sn_value *class_weights = sn_node_input(draft->node, 2);
    sn_value *ignored = NULL;
    if (sn_node_attribute(draft->node, "ignore_index") != NULL) {
        sn_value *index = sn_draft_scalar(draft, sn_draft_take_int(draft, "ignore_index", 0));
        ignored = SN_APPLY(draft, "Equal", targets, index);
    }
    targets = masked(draft, ignored, targets);
    sn_value *class_axis = sn_draft_int(draft, 1);
    sn_value *places = SN_APPLY(draft, "Unsqueeze", targets, class_axis);
    sn_value *picked = SN_APPLY(draft, "GatherElements", logarithms, places);
    picked = SN_APPLY(draft, "Squeeze", sn_draft_with_int(draft, picked, "axis", 1), class_axis);
    sn_value *weights = class_weights != NULL
                            ? SN_APPLY(draft, "Gather", class_weights, targets)
                            : SN_APPLY(draft, "Expand", sn_draft_real_like(draft, 1, picked),
                                       SN_APPLY(draft, "Shape", targets));
    sn_value *losses = SN_APPLY(draft, "Mul", SN_APPLY(draft, "Neg", picked), weights);
    losses = masked(draft, ignored, losses);
    return reduce_losses(draft, losses, masked(draft, ignored, weights));
}

snug_status sn_lower_likelihood_loss(sn_onnx_draft *draft) {
    SN_TRY(sn_draft_expect_inputs(draft, 2, 3));
    SN_TRY(likelihood_loss(draft, draft->node->inputs[0]));
    return sn_draft_discard(draft, 1);
}

snug_status sn_lower_cross_entropy(sn_onnx_draft *draft) {
    SN_TRY(sn_draft_expect_inputs(draft, 2, 3));
    sn_value *logarithms =
        sn_draft_with_int(draft, SN_APPLY(draft, "LogSoftmax", draft->node->inputs[0]), "axis", 1);
    SN_TRY(likelihood_loss(draft, logarithms));
    if (draft->result_count > 1) {
        draft->results[1] = logarithms;
    }
    return sn_draft_discard(draft, 2);
}

/* ---- MaxUnpool ---- */

static sn_value *list_part(sn_onnx_draft *draft, const sn_attribute *list, size_t first,
                           size_t count) {
    return sn_draft_ints(draft, (const int64_t *)list->data + first, count);
}

/* (size - 1) * stride + kernel - pads on each spatial axis. */
static snug_status unpooled_shape(sn_onnx_draft *draft, sn_value **shape) {
    const sn_attribute *kernel = sn_draft_take(draft, "kernel_shape", SN_ATTRIBUTE_INTS);
    const sn_attribute *strides = sn_draft_take(draft, "strides", SN_ATTRIBUTE_INTS);
    const sn_attribute *pads = sn_draft_take(draft, "pads", SN_ATTRIBUTE_INTS);
    SN_TRY(draft->status);
    size_t rank = kernel != NULL ? kernel->count : 0;
    if (rank == 0 || (strides && strides->count != rank) || (pads && pads->count != 2 * rank)) {
        return sn_fail(SNUG_INVALID_MODEL,
                       "kernel_shape and strides need an entry per spatial axis, and pads two");
    }
    if (*shape != NULL) {
        return SNUG_OK;
    }
    sn_value *data = draft->node->inputs[0];
    sn_value *sizes = sn_draft_sizes(draft, data, 2, SN_MAX_RANK);
    sizes = sn_draft_reshape(draft, sizes, sn_draft_int(draft, (int64_t)rank));
    sizes = SN_APPLY(draft, "Sub", sizes, sn_draft_scalar(draft, 1));
    if (strides != NULL) {
        sizes = SN_APPLY(draft, "Mul", sizes, list_part(draft, strides, 0, rank));
    }
    sizes = SN_APPLY(draft, "Add", sizes, list_part(draft, kernel, 0, rank));
    for (size_t first = 0; pads != NULL && first < 2 * rank; first += rank) {
        sizes = SN_APPLY(draft, "Sub", sizes, list_part(draft, pads, first, rank));
    }
    *shape = sn_draft_join(draft, sn_draft_sizes(draft, data, 0, 2), sizes);
    return draft->status;
}

static sn_value *flattened(sn_onnx_draft *draft, sn_value *value) {
    return sn_draft_with_int(draft, SN_APPLY(draft, "Flatten", value), "axis", 0);
}

snug_status sn_lower_max_unpool(sn_onnx_draft *draft) {
    SN_TRY(sn_draft_expect_inputs(draft, 2, 3));
    sn_value *data = draft->node->inputs[0];
    sn_value *shape = sn_node_input(draft->node, 2);
    SN_TRY(unpooled_shape(draft, &shape));
    sn_value *zeros = SN_APPLY(draft, "Expand", sn_draft_real_like(draft, 0, data), shape);
    sn_value *inputs[] = {zeros, draft->node->inputs[1], data};
    for (size_t i = 0; i < SN_COUNT_OF(inputs); i++) {
        inputs[i] = flattened(draft, inputs[i]);
    }
    sn_value *filled = sn_draft_node(draft, "ScatterElements", inputs, SN_COUNT_OF(inputs));
    draft->results[0] = sn_draft_reshape(draft, sn_draft_with_int(draft, filled, "axis", 1), shape);
    return sn_draft_discard(draft, 1);
}
