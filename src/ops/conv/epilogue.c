/* Reads and checks the inputs of an epilogue. */
#include "ops/conv/epilogue.h"

#include <string.h>

#include "ops/expect.h"
#include "ops/rules.h"

bool sn_shapes_conflict(const sn_type *a, const sn_type *b) {
    bool conflict = a->rank != b->rank;
    for (int axis = 0; axis < a->rank && !conflict; axis++) {
        conflict = sn_dim_conflict(a->dims[axis], b->dims[axis]);
    }
    return conflict;
}

/* The rows that the affine input must have. */
static int64_t rows_of_terms(const sn_node *node) {
    const sn_chain chain = sn_node_chain(node);
    int source = SN_CHAIN_FIRST_TERM;
    for (const sn_chain_step *step = chain.steps; step < chain.steps + SN_CHAIN_STEPS; step++) {
        source = SN_MAX(SN_MAX(source, (int)step->a), SN_MAX((int)step->b, (int)step->c));
    }
    return sn_chain_is_empty(&chain) ? 2 : source - SN_CHAIN_FIRST_TERM + 1;
}

snug_status sn_check_epilogue(const sn_infer *infer, int channel_axis) {
    const sn_type *output = &infer->outputs[0];
    const sn_type channels = {.rank = 1, .dims = {output->dims[channel_axis]}};
    const sn_fact *bias = sn_infer_input(infer, SN_BIAS_INPUT);
    if (bias != NULL && sn_shapes_conflict(&bias->type, &channels)) {
        return sn_reject("the bias is %s, but the output has %s channels", SN_SHAPE_OF(&bias->type),
                         sn_shape_text(1, channels.dims).chars);
    }
    const sn_fact *residual = sn_infer_input(infer, SN_RESIDUAL_INPUT);
    if (residual != NULL && sn_shapes_conflict(&residual->type, output)) {
        return sn_reject("the residual is %s, but the output is %s", SN_SHAPE_OF(&residual->type),
                         SN_SHAPE_OF(output));
    }
    const sn_fact *affine = sn_infer_input(infer, SN_AFFINE_INPUT);
    if (affine == NULL) {
        return SNUG_OK;
    }
    const sn_type terms = {.rank = 2, .dims = {rows_of_terms(infer->node), channels.dims[0]}};
    if (affine->type.dtype != SNUG_FLOAT32 || sn_shapes_conflict(&affine->type, &terms)) {
        return sn_reject("the scales and shifts must be float32 %s", SN_SHAPE_OF(&terms));
    }
    return SNUG_OK;
}

bool sn_layer_has_tail(const sn_node *node) {
    return sn_node_input(node, SN_AFFINE_INPUT) != NULL ||
           sn_node_residual_use(node) != SN_RESIDUAL_EARLY;
}

sn_residual_use sn_node_residual_use(const sn_node *node) {
    int64_t use = sn_node_int(node, "residual_use", SN_RESIDUAL_EARLY);
    bool is_valid = use >= SN_RESIDUAL_LATE && use <= SN_RESIDUAL_CHAINED &&
                    sn_node_input(node, SN_RESIDUAL_INPUT) != NULL;
    return is_valid ? (sn_residual_use)use : SN_RESIDUAL_EARLY;
}

/* The attribute has the bits of a step in each item. A chain always has terms. */
sn_chain sn_node_chain(const sn_node *node) {
    sn_chain chain = {0};
    size_t count = 0;
    const int64_t *items =
        sn_node_input(node, SN_AFFINE_INPUT) != NULL ? sn_node_ints(node, "chain", &count) : NULL;
    for (size_t i = 0; i < SN_MIN(count, SN_CHAIN_STEPS); i++) {
        uint32_t bits = (uint32_t)items[i];
        memcpy(&chain.steps[i], &bits, sizeof bits);
        chain.steps[i].keep %= SN_CHAIN_FIRST_TERM;
    }
    return chain;
}

snug_status sn_node_set_chain(sn_node *node, const sn_chain *chain) {
    int64_t items[SN_CHAIN_STEPS];
    size_t count = 0;
    for (; count < SN_CHAIN_STEPS && chain->steps[count].code != SN_CODE_NONE; count++) {
        uint32_t bits = 0;
        memcpy(&bits, &chain->steps[count], sizeof bits);
        items[count] = bits;
    }
    return sn_node_set_attribute(node, "chain", SN_ATTRIBUTE_INTS, items, count);
}

sn_layer_norm_use sn_node_layer_norm_use(const sn_node *node) {
    if (!sn_node_is(node, "Linear") || sn_node_input(node, SN_MOMENTS_INPUT) == NULL) {
        return (sn_layer_norm_use){.input = SN_NORMS_NOTHING};
    }
    bool of_residual = sn_node_int(node, "norms_residual", 0) != 0;
    return (sn_layer_norm_use){of_residual ? SN_NORMS_RESIDUAL : SN_NORMS_ROWS,
                               sn_node_float(node, "epsilon", 0)};
}

sn_epilogue_tail sn_call_epilogue_tail(const sn_call *call) {
    return (sn_epilogue_tail){sn_input_or_absent(call, SN_AFFINE_INPUT),
                              sn_node_residual_use(call->node), sn_node_chain(call->node)};
}
