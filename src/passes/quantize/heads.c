/* Lets a classifier's last layer on bytes write float32, where its result would only be widened. */
#include "ops/elementwise/pointwise.h"
#include "ops/quantize/layer.h"
#include "passes/fuse/match.h"
#include "passes/quantize/quantize.h"

static bool only_widens(const sn_formula *formula) {
    bool only = formula->instructions[0].code == SN_CODE_INPUT;
    for (int i = 1; i < formula->count; i++) {
        only &= formula->instructions[i].code == SN_CODE_CAST &&
                formula->instructions[i].dtype == SNUG_FLOAT32;
    }
    return only;
}

/* A layer of more axes may be large, and the fastest kernel for those writes no float32. */
static snug_status widen_head(sn_node *node, void *user) {
    (void)user;
    if (!sn_node_is(node, "Pointwise") || node->input_count != 1) {
        return SNUG_OK;
    }
    sn_value *result = node->inputs[0];
    sn_value *wide = node->outputs[0];
    sn_node *layer = sn_made_only_by(result, "QuantizedLinear");
    if (layer == NULL || result->type.rank != 2 || !sn_dtype_is_half(result->type.dtype) ||
        wide->type.dtype != SNUG_FLOAT32 || wide->output_uses == 0 ||
        sn_node_input(layer, SN_RESIDUAL_INPUT) != NULL) {
        return SNUG_OK;
    }
    sn_formula formula;
    SN_TRY(sn_node_formula(node, &formula));
    if (!only_widens(&formula)) {
        return SNUG_OK;
    }
    result->type.dtype = SNUG_FLOAT32;
    SN_TRY(sn_node_set_int(layer, "result_dtype", SNUG_FLOAT32));
    return sn_node_supersede(layer, wide);
}

snug_status sn_widen_byte_heads(sn_model *model) {
    return sn_visit_nodes(model, widen_head, NULL);
}
