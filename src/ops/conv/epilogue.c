/* Checks the shapes of a bias and a residual. */
#include "ops/conv/epilogue.h"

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
    return SNUG_OK;
}
