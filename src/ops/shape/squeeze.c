/* Identity, Flatten, Squeeze and Unsqueeze: reshapes that are told by axes instead of sizes. */
#include "ops/operands.h"

const sn_op sn_identity_op = {
    .name = "Identity",
    .attributes = "",
    .min_inputs = 1,
    .max_inputs = 1,
    .max_outputs = 1,
    .flags = SN_OP_RESHAPES | SN_OP_MOVES,
    .infer_shapes = sn_shapes_like_input,
};

static snug_status flatten_shapes(const sn_infer *infer) {
    const sn_type *input = &infer->inputs[0].type;
    int64_t given = sn_node_int(infer->node, "axis", 1);
    int axis = input->rank;
    if (given != input->rank) {
        SN_TRY(sn_resolve_axis(given, input->rank, &axis));
    }
    sn_type *output = &infer->outputs[0];
    output->rank = 2;
    output->dims[0] = sn_dim_product(infer->dims, input->dims, axis);
    output->dims[1] = sn_dim_product(infer->dims, input->dims + axis, input->rank - axis);
    return SNUG_OK;
}

const sn_op sn_flatten_op = {
    .name = "Flatten",
    .attributes = "axis:i",
    .min_inputs = 1,
    .max_inputs = 1,
    .max_outputs = 1,
    .flags = SN_OP_RESHAPES | SN_OP_MOVES,
    .infer_shapes = flatten_shapes,
};

static unsigned axes_of_size_one(const sn_type *type) {
    unsigned mask = 0;
    for (int axis = 0; axis < type->rank; axis++) {
        mask |= type->dims[axis] == 1 ? 1u << axis : 0;
    }
    return mask;
}

static snug_status squeeze_shapes(const sn_infer *infer) {
    const sn_type *input = &infer->inputs[0].type;
    sn_list axes;
    SN_TRY(sn_infer_list(infer, 1, &axes));
    if (axes.present ? !axes.known : !sn_type_known(input)) {
        if (axes.count > 0 && axes.count <= input->rank) {
            sn_infer_rank_only(infer, 0, input->rank - axes.count);
        }
        return SNUG_OK;
    }
    unsigned dropped = axes_of_size_one(input);
    if (axes.present) {
        SN_TRY(sn_resolve_axes(&axes, input->rank, &dropped));
    }
    sn_type *output = &infer->outputs[0];
    output->rank = 0;
    for (int axis = 0; axis < input->rank; axis++) {
        if ((dropped >> axis & 1) == 0) {
            output->dims[output->rank++] = input->dims[axis];
        } else if (sn_dim_conflict(input->dims[axis], 1)) {
            return sn_reject("cannot squeeze axis %d of %s, whose size is not 1", axis,
                             SN_SHAPE_OF(input));
        }
    }
    return SNUG_OK;
}

const sn_op sn_squeeze_op = {
    .name = "Squeeze",
    .attributes = "",
    .min_inputs = 1,
    .max_inputs = 2,
    .max_outputs = 1,
    .flags = SN_OP_RESHAPES | SN_OP_MOVES,
    .host_inputs = SN_INPUT(1),
    .infer_dtypes = sn_dtypes_of_first,
    .infer_shapes = squeeze_shapes,
};

static snug_status unsqueeze_shapes(const sn_infer *infer) {
    const sn_type *input = &infer->inputs[0].type;
    sn_list axes;
    SN_TRY(sn_infer_list(infer, 1, &axes));
    if (axes.count < 0) {
        return SNUG_OK;
    }
    int rank = input->rank + axes.count;
    SN_TRY(sn_check_result_rank(rank));
    if (!axes.known) {
        sn_infer_rank_only(infer, 0, rank);
        return SNUG_OK;
    }
    unsigned added = 0;
    SN_TRY(sn_resolve_axes(&axes, rank, &added));
    infer->outputs[0].rank = rank;
    for (int axis = 0, source = 0; axis < rank; axis++) {
        infer->outputs[0].dims[axis] = (added >> axis & 1) != 0 ? 1 : input->dims[source++];
    }
    return SNUG_OK;
}

const sn_op sn_unsqueeze_op = {
    .name = "Unsqueeze",
    .attributes = "",
    .min_inputs = 2,
    .max_inputs = 2,
    .max_outputs = 1,
    .flags = SN_OP_RESHAPES | SN_OP_MOVES,
    .host_inputs = SN_INPUT(1),
    .infer_dtypes = sn_dtypes_of_first,
    .infer_shapes = unsqueeze_shapes,
};
