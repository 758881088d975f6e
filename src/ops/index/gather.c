/* Gather, GatherElements and GatherND: one element function under three addressings. */
#include "ops/elements.h"
#include "ops/index/addressing.h"
#include "ops/operands.h"
#include "ops/walk.h"

static snug_status gather_dtypes(const sn_infer *infer) {
    SN_TRY(sn_check_integers(infer, 1, "indices"));
    return sn_dtypes_of_first(infer);
}

static snug_status launch_gather(const sn_call *call, sn_addresser address) {
    sn_addressing addressing = sn_call_addressing(call, address);
    sn_gather_args args = {
        .output = call->outputs[0],
        .data = sn_index_tensor(call, &addressing, &call->inputs[0], &call->outputs[0]),
    };
    SN_WALK_TOGETHER(&args.output, &args.data.tensor, &args.data.indices);
    return SN_LAUNCH(call, gather, &args, sn_tensor_count(&args.output));
}

static snug_status gather_shapes(const sn_infer *infer) {
    return sn_infer_walked(infer, sn_address_axis, &infer->outputs[0]);
}

static snug_status gather_run(const sn_call *call) {
    return launch_gather(call, sn_address_axis);
}

const sn_op sn_gather_op = {
    .name = "Gather",
    .attributes = "axis:i",
    .min_inputs = 2,
    .max_inputs = 2,
    .max_outputs = 1,
    .flags = SN_OP_MOVES,
    .infer_dtypes = gather_dtypes,
    .infer_shapes = gather_shapes,
    .run = gather_run,
};

static snug_status gather_elements_shapes(const sn_infer *infer) {
    return sn_infer_walked(infer, sn_address_elements, &infer->outputs[0]);
}

static snug_status gather_elements_run(const sn_call *call) {
    return launch_gather(call, sn_address_elements);
}

const sn_op sn_gather_elements_op = {
    .name = "GatherElements",
    .attributes = "axis:i",
    .min_inputs = 2,
    .max_inputs = 2,
    .max_outputs = 1,
    .flags = SN_OP_MOVES,
    .infer_dtypes = gather_dtypes,
    .infer_shapes = gather_elements_shapes,
    .run = gather_elements_run,
};

static snug_status gather_nd_shapes(const sn_infer *infer) {
    return sn_infer_walked(infer, sn_address_tuples, &infer->outputs[0]);
}

static snug_status gather_nd_run(const sn_call *call) {
    return launch_gather(call, sn_address_tuples);
}

const sn_op sn_gather_nd_op = {
    .name = "GatherND",
    .attributes = "batch_dims:i",
    .min_inputs = 2,
    .max_inputs = 2,
    .max_outputs = 1,
    .flags = SN_OP_MOVES,
    .infer_dtypes = gather_dtypes,
    .infer_shapes = gather_nd_shapes,
    .run = gather_nd_run,
};
