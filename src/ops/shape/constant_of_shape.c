/* ConstantOfShape and EyeLike: tensors made from a shape alone. */
#include "ops/elements.h"
#include "ops/operands.h"
#include "ops/walk.h"

static snug_status constant_of_shape_dtypes(const sn_infer *infer) {
    infer->outputs[0].dtype = infer->inputs[1].type.dtype;
    return SNUG_OK;
}

static snug_status constant_of_shape_shapes(const sn_infer *infer) {
    SN_TRY(sn_check_count(infer, 1, 1, "value"));
    return sn_read_shape(infer, 0, &infer->outputs[0]);
}

static snug_status constant_of_shape_run(const sn_call *call) {
    sn_tensor value = sn_tensor_spread(&call->inputs[1], &call->outputs[0]);
    return sn_launch_copy(call, &call->outputs[0], &value);
}

static int constant_of_shape_rows(const sn_node *node, int axis, int input) {
    (void)node;
    (void)axis;
    return input == 0 ? SN_ROWS_SHAPE : SN_ROWS_SHARED;
}

const sn_op sn_constant_of_shape_op = {
    .name = "ConstantOfShape",
    .attributes = "",
    .min_inputs = 2,
    .max_inputs = 2,
    .max_outputs = 1,
    .flags = SN_OP_MOVES | SN_OP_MOVES_DIMS,
    .host_inputs = SN_INPUT(0),
    .rows = constant_of_shape_rows,
    .infer_dtypes = constant_of_shape_dtypes,
    .infer_shapes = constant_of_shape_shapes,
    .run = constant_of_shape_run,
};

static snug_status eye_like_dtypes(const sn_infer *infer) {
    return sn_read_dtype(infer->node, "dtype", infer->inputs[0].type.dtype,
                         &infer->outputs[0].dtype);
}

static snug_status eye_like_shapes(const sn_infer *infer) {
    const sn_type *input = &infer->inputs[0].type;
    if (input->rank != 2) {
        return sn_reject("the input has shape %s, expected rank 2", SN_SHAPE_OF(input));
    }
    return sn_shapes_like_input(infer);
}

static snug_status eye_like_run(const sn_call *call) {
    sn_eye_args args = {
        .output = call->outputs[0],
        .diagonals = sn_tensor_diagonals(&call->outputs[0]),
        .diagonal = sn_node_int(call->node, "k", 0),
    };
    SN_WALK_TOGETHER(&args.output, &args.diagonals);
    return SN_LAUNCH(call, eye, &args, sn_tensor_count(&args.output));
}

const sn_op sn_eye_like_op = {
    .name = "EyeLike",
    .attributes = "dtype:i k:i",
    .min_inputs = 1,
    .max_inputs = 1,
    .max_outputs = 1,
    .infer_dtypes = eye_like_dtypes,
    .infer_shapes = eye_like_shapes,
    .run = eye_like_run,
};
