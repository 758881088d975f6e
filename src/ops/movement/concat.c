/* Concat and Split: joining and cutting along one axis. */
#include <inttypes.h>

#include "ops/element.h"
#include "ops/operands.h"
#include "ops/walk.h"

static snug_status join_shape(sn_dims *dims, sn_type *whole, const sn_type *part, int joined) {
    bool fits = part->rank == whole->rank;
    for (int axis = 0; fits && axis < whole->rank; axis++) {
        fits = axis == joined || !sn_dim_conflict(whole->dims[axis], part->dims[axis]);
    }
    if (!fits) {
        return sn_reject("cannot join %s to %s along axis %d", SN_SHAPE_OF(part),
                         SN_SHAPE_OF(whole), joined);
    }
    for (int axis = 0; axis < whole->rank; axis++) {
        sn_dim size = part->dims[axis];
        if (axis == joined) {
            whole->dims[axis] = sn_dim_add(dims, whole->dims[axis], size);
        } else if (sn_dim_known(size) ||
                   (!sn_dim_computable(dims, whole->dims[axis]) && sn_dim_computable(dims, size))) {
            /* The sizes must turn out equal, so keep the one that says the most. */
            whole->dims[axis] = size;
        }
    }
    return SNUG_OK;
}

static snug_status concat_shapes(const sn_infer *infer) {
    if (sn_node_attribute(infer->node, "axis") == NULL) {
        return sn_reject("attribute 'axis' is missing");
    }
    int axis = 0;
    SN_TRY(sn_resolve_axis(sn_node_int(infer->node, "axis", 0), infer->inputs[0].type.rank, &axis));
    sn_copy_shape(&infer->outputs[0], &infer->inputs[0].type);
    for (int i = 1; i < infer->node->input_count; i++) {
        if (sn_infer_input(infer, i) == NULL) {
            return sn_reject("input %d is omitted", i);
        }
        SN_TRY(join_shape(infer->dims, &infer->outputs[0], &infer->inputs[i].type, axis));
    }
    return SNUG_OK;
}

static snug_status concat_run(const sn_call *call) {
    int axis = sn_node_axis(call->node, 0, call->outputs[0].rank);
    int64_t start = 0;
    for (int i = 0; i < call->node->input_count; i++) {
        const sn_tensor *part = &call->inputs[i];
        sn_tensor place = sn_tensor_window(&call->outputs[0], axis, start, part->dims[axis]);
        SN_TRY(sn_launch_copy(call, &place, part));
        start += part->dims[axis];
    }
    return SNUG_OK;
}

static int concat_rows(const sn_node *node, int axis, int input) {
    return axis != sn_node_axis(node, 0, node->inputs[input]->type.rank) ? axis : SN_ROWS_MIXED;
}

const sn_op sn_concat_op = {
    .name = "Concat",
    .attributes = "axis:i",
    .min_inputs = 1,
    .max_inputs = SN_VARIADIC,
    .max_outputs = 1,
    .flags = SN_OP_MOVES | SN_OP_MOVES_DIMS,
    .layout = SN_PREFERS_OUTPUT_LAYOUT,
    .rows = concat_rows,
    .infer_dtypes = sn_dtypes_all_alike,
    .infer_shapes = concat_shapes,
    .run = concat_run,
};

static snug_status split_dtypes(const sn_infer *infer) {
    SN_TRY(sn_check_integers(infer, 1, "split"));
    return sn_dtypes_of_first(infer);
}

/* The list of sizes is as long as there are outputs, which may be more than an sn_list holds. */
static sn_dim listed_size(sn_dims *dims, const sn_fact *sizes, int index) {
    if (sizes->data != NULL) {
        sn_tensor tensor = {.data = (void *)sizes->data, .dtype = sizes->type.dtype};
        return sn_dim_number(sn_load_int(&tensor, index));
    }
    return sizes->symbols != NULL ? sizes->symbols[index] : sn_dim_unknown(dims);
}

static snug_status split_as_listed(const sn_infer *infer, int axis) {
    SN_TRY(sn_check_count(infer, 1, infer->node->output_count, "split"));
    sn_dim total = 0;
    for (int i = 0; i < infer->node->output_count; i++) {
        sn_dim size = listed_size(infer->dims, &infer->inputs[1], i);
        if (sn_dim_known(size) && size < 0) {
            return sn_reject("part %d has the negative size %" PRId64, i, size);
        }
        infer->outputs[i].dims[axis] = size;
        total = sn_dim_add(infer->dims, total, size);
    }
    sn_dim whole = infer->inputs[0].type.dims[axis];
    if (sn_dim_conflict(total, whole)) {
        return sn_reject("the parts add up to %" PRId64 ", but axis %d has size %" PRId64, total,
                         axis, whole);
    }
    return SNUG_OK;
}

static snug_status split_evenly(const sn_infer *infer, int axis) {
    int count = infer->node->output_count;
    sn_dim whole = infer->inputs[0].type.dims[axis];
    sn_dim part = sn_dim_ceil_div(infer->dims, whole, count);
    sn_dim last = sn_dim_sub(infer->dims, whole, sn_dim_mul(infer->dims, part, count - 1));
    if (sn_dim_known(whole) && last < 0) {
        return sn_reject("cannot split axis %d of size %" PRId64 " into %d parts", axis, whole,
                         count);
    }
    for (int i = 0; i < count; i++) {
        infer->outputs[i].dims[axis] = i == count - 1 ? last : part;
    }
    return SNUG_OK;
}

static snug_status split_shapes(const sn_infer *infer) {
    const sn_type *input = &infer->inputs[0].type;
    int count = infer->node->output_count;
    int64_t declared = sn_node_int(infer->node, "num_outputs", count);
    if (declared != count) {
        return sn_reject("num_outputs is %" PRId64 ", but there are %d outputs", declared, count);
    }
    int axis = 0;
    SN_TRY(sn_resolve_axis(sn_node_int(infer->node, "axis", 0), input->rank, &axis));
    for (int i = 0; i < count; i++) {
        sn_copy_shape(&infer->outputs[i], input);
    }
    return sn_infer_input(infer, 1) != NULL ? split_as_listed(infer, axis)
                                            : split_evenly(infer, axis);
}

static void split_view(const sn_call *call, int output, sn_tensor *view, int64_t *offset) {
    const sn_tensor *input = &call->inputs[0];
    const sn_tensor *sizes = sn_call_input(call, 1);
    int axis = sn_node_axis(call->node, 0, input->rank);
    int64_t even_part = sn_dim_ceil_div(NULL, input->dims[axis], call->node->output_count);
    int64_t start = 0;
    for (int i = 0; i < output; i++) {
        start += sizes != NULL ? sn_load_int(sizes, sn_locate_index(sizes, i)) : even_part;
    }
    memcpy(view->strides, input->strides, sizeof view->strides);
    *offset = sn_tensor_count(view) == 0 ? 0 : start * input->strides[axis];
}

static int split_rows(const sn_node *node, int axis, int input) {
    return sn_rows_beside(sn_node_axis(node, 0, node->inputs[0]->type.rank), axis, input);
}

const sn_op sn_split_op = {
    .name = "Split",
    .attributes = "axis:i num_outputs:i",
    .min_inputs = 1,
    .max_inputs = 2,
    .max_outputs = SN_VARIADIC,
    .flags = SN_OP_MOVES | SN_OP_MOVES_DIMS,
    .host_inputs = SN_INPUT(1),
    .layout = SN_PREFERS_OUTPUT_LAYOUT,
    .rows = split_rows,
    .infer_dtypes = split_dtypes,
    .infer_shapes = split_shapes,
    .view = split_view,
};
