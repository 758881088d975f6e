/* Gather, GatherElements and GatherND: one reference kernel under three addressings. */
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

/* The indices' axes take the place of the data's axis `first`. */
static int gather_rows(const sn_node *node, int axis, int input) {
    int first = sn_node_axis(node, 0, node->inputs[0]->type.rank);
    int count = node->inputs[1]->type.rank;
    if (axis >= first && axis < first + count) {
        return input == 1 ? axis - first : SN_ROWS_SHARED;
    }
    if (input == 1) {
        return SN_ROWS_SHARED;
    }
    return axis < first ? axis : axis - count + 1;
}

const sn_op sn_gather_op = {
    .name = "Gather",
    .attributes = "axis:i",
    .min_inputs = 2,
    .max_inputs = 2,
    .max_outputs = 1,
    .flags = SN_OP_MOVES | SN_OP_CAN_FAULT | SN_OP_MOVES_DIMS,
    .rows = gather_rows,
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

static int gather_elements_rows(const sn_node *node, int axis, int input) {
    bool is_looked_up = axis == sn_node_axis(node, 0, node->inputs[0]->type.rank);
    return input == 0 && is_looked_up ? SN_ROWS_SHARED : axis;
}

const sn_op sn_gather_elements_op = {
    .name = "GatherElements",
    .attributes = "axis:i",
    .min_inputs = 2,
    .max_inputs = 2,
    .max_outputs = 1,
    .flags = SN_OP_MOVES | SN_OP_CAN_FAULT,
    .rows = gather_elements_rows,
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

/* The output's axes are the shared batch axes, the indices' own, and then the rest of the data's.
 */
static int gather_nd_rows(const sn_node *node, int axis, int input) {
    if (axis < sn_node_int(node, "batch_dims", 0)) {
        return axis;
    }
    if (axis < node->inputs[1]->type.rank - 1) {
        return input == 1 ? axis : SN_ROWS_SHARED;
    }
    return input == 0 ? sn_rows_broadcast(node, axis, input) : SN_ROWS_SHARED;
}

const sn_op sn_gather_nd_op = {
    .name = "GatherND",
    .attributes = "batch_dims:i",
    .min_inputs = 2,
    .max_inputs = 2,
    .max_outputs = 1,
    .flags = SN_OP_MOVES | SN_OP_CAN_FAULT,
    .rows = gather_nd_rows,
    .infer_dtypes = gather_dtypes,
    .infer_shapes = gather_nd_shapes,
    .run = gather_nd_run,
};
