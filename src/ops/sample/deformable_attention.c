/* DeformableAttention: each query takes a weighted sum of samples from several feature maps. It is
 * what TensorRT's and mmdeploy's plug-ins for multi-scale deformable attention become. */
#include "ops/elements.h"
#include "ops/expect.h"

enum {
    VALUES,
    SIDES,
    STARTS,
    LOCATIONS,
    WEIGHTS,
    INPUT_COUNT
};

static snug_status deformable_dtypes(const sn_infer *infer) {
    SN_TRY(sn_check_integers(infer, SIDES, "the levels' shapes"));
    SN_TRY(sn_check_integers(infer, STARTS, "the levels' starts"));
    return sn_dtypes_real_but(infer, SN_INPUT(SIDES) | SN_INPUT(STARTS));
}

static snug_status deformable_shapes(const sn_infer *infer) {
    SN_TRY(sn_expect_rank(infer, VALUES, "value", 4));
    SN_TRY(sn_expect_rank(infer, WEIGHTS, "weights", 5));
    const sn_dim *values = infer->inputs[VALUES].type.dims;
    const sn_dim *dims = infer->inputs[WEIGHTS].type.dims;
    SN_TRY(SN_EXPECT(infer, VALUES, "value", dims[0], values[1], dims[2], values[3]));
    SN_TRY(SN_EXPECT(infer, SIDES, "shapes", dims[3], 2));
    SN_TRY(SN_EXPECT(infer, STARTS, "starts", dims[3]));
    SN_TRY(
        SN_EXPECT(infer, LOCATIONS, "locations", dims[0], dims[1], dims[2], dims[3], dims[4], 2));
    SN_SHAPE(infer, 0, values[0], dims[1], values[2], values[3]);
    return SNUG_OK;
}

static snug_status run_deformable(const sn_call *call) {
    const sn_tensor *inputs = call->inputs;
    sn_deformable_attention_args args = {
        call->outputs[0],  inputs[VALUES],  inputs[SIDES], inputs[STARTS],
        inputs[LOCATIONS], inputs[WEIGHTS], call->fault,
    };
    return SN_LAUNCH(call, deformable_attention, &args, sn_tensor_count(&args.output));
}

static int deformable_rows(const sn_node *node, int axis, int input) {
    return sn_rows_per_sample(node, axis, input == SIDES || input == STARTS);
}

const sn_op sn_deformable_attention_op = {
    .name = "DeformableAttention",
    .attributes = "",
    .min_inputs = INPUT_COUNT,
    .max_inputs = INPUT_COUNT,
    .max_outputs = 1,
    .flags = SN_OP_INTERNAL | SN_OP_CAN_FAULT,
    .position_inputs = SN_INPUT(LOCATIONS),
    .rows = deformable_rows,
    .infer_dtypes = deformable_dtypes,
    .infer_shapes = deformable_shapes,
    .run = run_deformable,
};
