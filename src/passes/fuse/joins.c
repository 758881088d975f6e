/* A concatenation takes in the batch norm after it, and a LayerNormalization the sum before it. */

#include "ops/fused/fused.h"
#include "ops/rules.h"
#include "passes/fuse/match.h"
#include "passes/fuse/rules.h"

enum {
    SCALE = 1,
    BIAS,
};

static bool joins_channels(const sn_node *concat) {
    const sn_type *whole = &concat->outputs[0]->type;
    bool fits = whole->rank >= 3 && sn_node_axis(concat, 0, whole->rank) == 1 &&
                sn_dim_known(whole->dims[1]) && whole->dims[1] <= SN_SCALED_MOST_CHANNELS;
    for (int i = 0; fits && i < concat->input_count; i++) {
        const sn_value *part = concat->inputs[i];
        fits = !part->is_constant && part->type.rank == whole->rank && part->type.dims[1] > 0 &&
               part->type.dims[1] % SN_FUSED_MULTIPLE == 0;
    }
    return fits;
}

/* Sets a scale and then a shift. */
static snug_status fold_statistics(const sn_node *norm, sn_value **factors) {
    const sn_type type = {SNUG_FLOAT32, 1, {norm->inputs[0]->type.dims[1]}};
    SN_TRY(sn_graph_copy_constant(norm->graph, norm->inputs[SCALE]->name, &type, NULL, factors));
    SN_TRY(sn_graph_copy_constant(norm->graph, norm->inputs[BIAS]->name, &type, NULL, factors + 1));
    for (int64_t channel = 0; channel < type.dims[0]; channel++) {
        double gain = 0;
        double shift = 0;
        sn_batch_norm_line(norm, channel, &gain, &shift);
        ((float *)factors[0]->data->data)[channel] = (float)gain;
        ((float *)factors[1]->data->data)[channel] = (float)shift;
    }
    return SNUG_OK;
}

static bool has_constant_vectors(const sn_node *norm, sn_dim length) {
    bool fits = true;
    for (int i = 1; i < norm->input_count; i++) {
        const sn_value *input = norm->inputs[i];
        fits &= input == NULL ||
                (input->is_constant && input->type.rank == 1 && input->type.dims[0] == length);
    }
    for (int i = 1; i < norm->output_count; i++) {
        fits &= !sn_value_used(norm->outputs[i]);
    }
    return fits;
}

bool sn_normalizes_last_axis(const sn_node *node) {
    const sn_type *type = &node->inputs[0]->type;
    return type->rank > 0 && sn_node_axis(node, -1, type->rank) == type->rank - 1 &&
           sn_node_input(node, SCALE) != NULL && node->outputs[0]->type.dtype == type->dtype &&
           has_constant_vectors(node, type->dims[type->rank - 1]);
}

snug_status sn_fuse_scaled_concat(sn_node *node) {
    const sn_node *concat =
        sn_node_is(node, "BatchNormalization") ? sn_made_only_by(node->inputs[0], "Concat") : NULL;
    if (concat == NULL || !joins_channels(concat) ||
        !has_constant_vectors(node, node->inputs[0]->type.dims[1])) {
        return SNUG_OK;
    }
    sn_value *factors[2];
    sn_node *fused = NULL;
    SN_TRY(fold_statistics(node, factors));
    SN_TRY(sn_insert_node(node, "ScaledConcat", concat->inputs, concat->input_count, &fused));
    SN_TRY(sn_node_set_input(fused, concat->input_count, factors[0]));
    SN_TRY(sn_node_set_input(fused, concat->input_count + 1, factors[1]));
    return sn_node_supersede(fused, node->outputs[0]);
}

/* True for a Pointwise that only adds two computed tensors, each of the result's type. */
static bool is_plain_sum(const sn_node *node, const sn_formula *formula) {
    const sn_type *type = &node->outputs[0]->type;
    const sn_instruction *steps = formula->instructions;
    bool fits = node->input_count == 2 && formula->count == 3 && steps[2].code == SN_CODE_ADD &&
                steps[2].operands[0] != steps[2].operands[1] &&
                steps[0].operands[0] != steps[1].operands[0];
    for (int i = 0; fits && i < 2; i++) {
        const sn_value *term = node->inputs[i];
        fits = steps[i].code == SN_CODE_INPUT && !term->is_constant && !term->on_host &&
               term->type.dtype == type->dtype && sn_type_same_shape(&term->type, type);
    }
    return fits;
}

snug_status sn_fuse_summed_norm(sn_node *node) {
    sn_node *sum =
        sn_node_is(node, "LayerNormalization") ? sn_made_by(node->inputs[0], "Pointwise") : NULL;
    if (sum == NULL || !sn_normalizes_last_axis(node)) {
        return SNUG_OK;
    }
    sn_formula formula;
    SN_TRY(sn_node_formula(sum, &formula));
    sn_dim length = node->inputs[SCALE]->type.dims[0];
    if (!is_plain_sum(sum, &formula) || length == 0 || length % SN_FUSED_MULTIPLE != 0 ||
        length > SN_SUMMED_LONGEST_ROW) {
        return SNUG_OK;
    }
    sn_value *total = sum->outputs[0];
    int outputs = sn_value_sole_user(total) != NULL ? 1 : 2;
    sn_value *inputs[] = {sum->inputs[0], sum->inputs[1], node->inputs[SCALE],
                          sn_node_input(node, BIAS)};
    sn_node *fused = NULL;
    SN_TRY(sn_graph_add_node(node->graph, sum, &sn_summed_layer_norm_op, node->name, inputs,
                             SN_SUMMED_INPUTS, outputs, &fused));
    SN_TRY(sn_node_set_float(fused, "epsilon", sn_node_float(node, "epsilon", 1e-5f)));
    SN_TRY(sn_node_supersede(fused, node->outputs[0]));
    if (outputs == 1) {
        return SNUG_OK;
    }
    fused->outputs[1]->type = total->type;
    fused->outputs[1]->name = total->name;
    return sn_value_forward(total, fused->outputs[1]);
}
