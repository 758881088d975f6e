/* ScaledConcat: a concatenation of channels with the scale, shift and activation after it. */
#include "ops/elements.h"
#include "ops/expect.h"
#include "ops/fused/fused.h"

static snug_status scaled_shapes(const sn_infer *infer) {
    SN_TRY(sn_check_least_rank(infer, 0, 2));
    SN_TRY(sn_shapes_like_input(infer));
    sn_type *output = &infer->outputs[0];
    int parts = sn_scaled_parts(infer->node);
    for (int i = 1; i < parts; i++) {
        const sn_type *part = &infer->inputs[i].type;
        bool fits = part->rank == output->rank;
        for (int axis = 0; fits && axis < part->rank; axis++) {
            fits = axis == 1 || !sn_dim_conflict(part->dims[axis], output->dims[axis]);
        }
        if (!fits) {
            return sn_reject("cannot join %s and %s along axis 1",
                             SN_SHAPE_OF(&infer->inputs[0].type), SN_SHAPE_OF(part));
        }
        output->dims[1] = sn_dim_add(infer->dims, output->dims[1], part->dims[1]);
    }
    bool fits = sn_fact_has_length(&infer->inputs[parts], output->dims[1]) &&
                sn_fact_has_length(&infer->inputs[parts + 1], output->dims[1]);
    return fits ? SNUG_OK : sn_reject("the scale does not suit %s", SN_SHAPE_OF(output));
}

static snug_status run_scaled(const sn_call *call) {
    int parts = sn_scaled_parts(call->node);
    sn_scale_part_args args = {
        .output = call->outputs[0],
        .scale = call->inputs[parts],
        .shift = call->inputs[parts + 1],
        .activation = sn_node_activation(call->node),
    };
    for (int i = 0; i < parts; i++) {
        args.part = call->inputs[i];
        SN_TRY(SN_LAUNCH(call, scale_part, &args, sn_tensor_count(&args.part)));
        args.first_channel += args.part.dims[1];
    }
    return SNUG_OK;
}

static int scaled_rows(const sn_node *node, int axis, int input) {
    return axis != 1 ? sn_rows_broadcast(node, axis, input) : SN_ROWS_MIXED;
}

const sn_op sn_scaled_concat_op = {
    .name = "ScaledConcat",
    .attributes = SN_ACTIVATION_ATTRIBUTES,
    .min_inputs = 3,
    .max_inputs = SN_VARIADIC,
    .max_outputs = 1,
    .flags = SN_OP_INTERNAL,
    .layout = SN_PREFERS_CHANNELS_LAST,
    .rows = scaled_rows,
    .infer_dtypes = sn_dtypes_real,
    .infer_shapes = scaled_shapes,
    .run = run_scaled,
};
