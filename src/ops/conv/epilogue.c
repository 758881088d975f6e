/* Reads and checks the inputs of an epilogue. */
#include "ops/conv/epilogue.h"

#include "ops/expect.h"
#include "ops/rules.h"

static bool shapes_conflict(const sn_type *a, const sn_type *b) {
    bool conflict = a->rank != b->rank;
    for (int axis = 0; axis < a->rank && !conflict; axis++) {
        conflict = sn_dim_conflict(a->dims[axis], b->dims[axis]);
    }
    return conflict;
}

snug_status sn_check_epilogue(const sn_infer *infer, int channel_axis) {
    const sn_type *output = &infer->outputs[0];
    const sn_type channels = {.rank = 1, .dims = {output->dims[channel_axis]}};
    const sn_fact *bias = sn_infer_input(infer, SN_BIAS_INPUT);
    if (bias != NULL && shapes_conflict(&bias->type, &channels)) {
        return sn_reject("the bias is %s, but the output has %s channels", SN_SHAPE_OF(&bias->type),
                         sn_shape_text(1, channels.dims).chars);
    }
    const sn_fact *residual = sn_infer_input(infer, SN_RESIDUAL_INPUT);
    if (residual != NULL && shapes_conflict(&residual->type, output)) {
        return sn_reject("the residual is %s, but the output is %s", SN_SHAPE_OF(&residual->type),
                         SN_SHAPE_OF(output));
    }
    const sn_fact *affine = sn_infer_input(infer, SN_AFFINE_INPUT);
    const sn_type pairs = {.rank = 2, .dims = {2, channels.dims[0]}};
    if (affine != NULL &&
        (affine->type.dtype != SNUG_FLOAT32 || shapes_conflict(&affine->type, &pairs))) {
        return sn_reject("the scales and shifts must be float32 %s", SN_SHAPE_OF(&pairs));
    }
    return SNUG_OK;
}

bool sn_layer_has_tail(const sn_node *node) {
    return sn_node_input(node, SN_AFFINE_INPUT) != NULL ||
           sn_node_residual_use(node) != SN_RESIDUAL_EARLY;
}

sn_residual_use sn_node_residual_use(const sn_node *node) {
    int64_t use = sn_node_int(node, "residual_use", SN_RESIDUAL_EARLY);
    bool is_valid = (use == SN_RESIDUAL_LATE || use == SN_RESIDUAL_GATE) &&
                    sn_node_input(node, SN_RESIDUAL_INPUT) != NULL;
    return is_valid ? (sn_residual_use)use : SN_RESIDUAL_EARLY;
}

sn_epilogue_tail sn_call_epilogue_tail(const sn_call *call) {
    return (sn_epilogue_tail){sn_input_or_absent(call, SN_AFFINE_INPUT),
                              sn_node_residual_use(call->node)};
}
