/* Shape and Size: a tensor's dimensions as a tensor. */
#include "ops/elements.h"
#include "ops/rules.h"

static int clamp_axis(int64_t axis, int rank) {
    return (int)(axis < 0 ? SN_MAX(axis + rank, 0) : SN_MIN(axis, rank));
}

static snug_status shape_shapes(const sn_infer *infer) {
    int rank = infer->inputs[0].type.rank;
    int start = clamp_axis(sn_node_int(infer->node, "start", 0), rank);
    int end = clamp_axis(sn_node_int(infer->node, "end", rank), rank);
    infer->outputs[0].rank = 1;
    infer->outputs[0].dims[0] = SN_MAX(end - start, 0);
    return SNUG_OK;
}

static snug_status shape_run(const sn_call *call) {
    const sn_tensor *input = &call->inputs[0];
    int start = clamp_axis(sn_node_int(call->node, "start", 0), input->rank);
    sn_sizes_args args = {.output = call->outputs[0]};
    for (int axis = start; axis < input->rank; axis++) {
        args.sizes[axis - start] = input->dims[axis];
    }
    return SN_LAUNCH(call, sizes, &args, args.output.dims[0]);
}

const sn_op sn_shape_op = {
    .name = "Shape",
    .attributes = "start:i end:i",
    .min_inputs = 1,
    .max_inputs = 1,
    .max_outputs = 1,
    .flags = SN_OP_SHAPE_ONLY,
    .infer_dtypes = sn_dtypes_int64,
    .infer_shapes = shape_shapes,
    .run = shape_run,
};

static snug_status size_shapes(const sn_infer *infer) {
    infer->outputs[0].rank = 0;
    return SNUG_OK;
}

static snug_status size_run(const sn_call *call) {
    sn_sizes_args args = {.output = call->outputs[0], .sizes = {sn_tensor_count(&call->inputs[0])}};
    return SN_LAUNCH(call, sizes, &args, 1);
}

const sn_op sn_size_op = {
    .name = "Size",
    .attributes = "",
    .min_inputs = 1,
    .max_inputs = 1,
    .max_outputs = 1,
    .flags = SN_OP_SHAPE_ONLY,
    .infer_dtypes = sn_dtypes_int64,
    .infer_shapes = size_shapes,
    .run = size_run,
};
