/* A sum and the LayerNormalization after it become SummedLayerNorm. */
#include "ops/fused/fused.h"
#include "ops/rules.h"
#include "passes/fuse/match.h"
#include "passes/fuse/rules.h"

enum {
    SCALE = 1,
    BIAS,
};

bool sn_normalizes_last_axis(const sn_node *node) {
    const sn_type *type = &node->inputs[0]->type;
    return type->rank > 0 && sn_node_axis(node, -1, type->rank) == type->rank - 1 &&
           sn_node_input(node, SCALE) != NULL && node->outputs[0]->type.dtype == type->dtype &&
           sn_has_constant_vectors(node, type->dims[type->rank - 1]);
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
