/* Lets a classifier's last layer write float32, where its result would only be widened. */
#include "ops/conv/epilogue.h"
#include "ops/elementwise/pointwise.h"
#include "passes/fuse/fuse.h"
#include "passes/fuse/match.h"

static bool only_widens(const sn_formula *formula) {
    bool only = formula->instructions[0].code == SN_CODE_INPUT;
    for (int i = 1; i < formula->count; i++) {
        only &= formula->instructions[i].code == SN_CODE_CAST &&
                formula->instructions[i].dtype == SNUG_FLOAT32;
    }
    return only;
}

static bool can_write_float32(const sn_node *layer) {
    bool is_plain = sn_node_is(layer, "Linear") && layer->output_count == 1 &&
                    !sn_layer_has_tail(layer) && sn_node_input(layer, SN_MOMENTS_INPUT) == NULL;
    return (is_plain || sn_node_is(layer, "QuantizedLinear")) &&
           sn_node_input(layer, SN_RESIDUAL_INPUT) == NULL;
}

/* A layer of more axes may be large, and the fastest kernel for those writes no float32. */
static snug_status widen_head(sn_node *node, void *user) {
    (void)user;
    if (!sn_node_is(node, "Pointwise") || node->input_count != 1) {
        return SNUG_OK;
    }
    sn_value *result = node->inputs[0];
    sn_value *wide = node->outputs[0];
    sn_node *layer = result->producer;
    if (sn_value_sole_user(result) == NULL || !can_write_float32(layer) || result->type.rank != 2 ||
        !sn_dtype_is_half(result->type.dtype) || wide->type.dtype != SNUG_FLOAT32 ||
        wide->output_uses == 0) {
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

snug_status sn_widen_heads(sn_model *model) {
    return sn_visit_nodes(model, widen_head, NULL);
}
