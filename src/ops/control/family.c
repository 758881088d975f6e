/* Operators that the planner carries out itself: If, Loop and Dimensions. */
#include "ops/control/control.h"
#include "ops/registry.h"
#include "ops/rules.h"

const char *sn_body_name(const sn_node *node, int index) {
    if (node->op == &sn_loop_op) {
        return "body";
    }
    return index == 0 ? "then_branch" : "else_branch";
}

sn_graph *sn_body(const sn_node *node, int index) {
    return sn_node_graph(node, sn_body_name(node, index));
}

sn_value *sn_body_input(const sn_node *node, int index, int input) {
    int position = node->op == &sn_if_op ? input - 1 : input;
    return position >= 0 ? sn_body(node, index)->inputs.items[position] : NULL;
}

snug_status sn_outline_join(sn_dims *dims, sn_outline *outline, const sn_outline *other) {
    if ((outline->kind == SN_VALUE_TENSOR) != (other->kind == SN_VALUE_TENSOR)) {
        return sn_reject("a tensor meets a sequence");
    }
    if (outline->kind == SN_VALUE_EMPTY_SEQUENCE || other->kind == SN_VALUE_EMPTY_SEQUENCE) {
        *outline = other->kind == SN_VALUE_EMPTY_SEQUENCE ? *outline : *other;
        return SNUG_OK;
    }
    sn_type *type = &outline->type;
    if (type->dtype != other->type.dtype) {
        return sn_reject("%s meets %s", snug_dtype_name(type->dtype),
                         snug_dtype_name(other->type.dtype));
    }
    type->rank = type->rank == other->type.rank ? type->rank : SN_UNKNOWN_RANK;
    for (int axis = 0; axis < type->rank; axis++) {
        if (type->dims[axis] != other->type.dims[axis]) {
            type->dims[axis] = sn_dim_unknown(dims);
        }
    }
    return SNUG_OK;
}

void sn_infer_outline(const sn_infer *infer, int output, const sn_outline *outline) {
    infer->outputs[output] = outline->type;
    infer->node->outputs[output]->kind = outline->kind;
}

snug_status sn_shapes_settled(const sn_infer *infer) {
    (void)infer;
    return SNUG_OK;
}

static snug_status check_control(const sn_value *value, snug_dtype dtype, const char *role) {
    if (value->kind != SN_VALUE_TENSOR || value->type.dtype != dtype) {
        return sn_reject("its %s is %s, expected %s", role,
                         value->kind == SN_VALUE_TENSOR ? snug_dtype_name(value->type.dtype)
                                                        : "a sequence",
                         snug_dtype_name(dtype));
    }
    return SNUG_OK;
}

/* Merges what has been inferred inside the branches. */
static snug_status if_types(const sn_infer *infer) {
    const sn_node *node = infer->node;
    SN_TRY(check_control(node->inputs[0], SNUG_BOOL, "condition"));
    for (int i = 0; i < node->output_count; i++) {
        sn_outline first = sn_outline_of(sn_body(node, 0)->outputs.items[i]);
        const sn_outline second = sn_outline_of(sn_body(node, 1)->outputs.items[i]);
        SN_TRY_IN(sn_outline_join(infer->dims, &first, &second), "output %d of its branches", i);
        sn_infer_outline(infer, i, &first);
    }
    return SNUG_OK;
}

const sn_op sn_if_op = {
    .name = "If",
    .attributes = "then_branch:g else_branch:g",
    .min_inputs = 1,
    .max_inputs = SN_VARIADIC,
    .max_outputs = SN_VARIADIC,
    .flags = SN_OP_CONTROL,
    .host_inputs = SN_INPUT(0),
    .infer_dtypes = if_types,
    .infer_shapes = sn_shapes_settled,
};

/* The passes have found types for the carried inputs that hold in every iteration. */
static snug_status loop_types(const sn_infer *infer) {
    const sn_node *node = infer->node;
    const sn_graph *body = sn_body(node, 0);
    SN_TRY(check_control(node->inputs[SN_LOOP_TRIPS], SNUG_INT64, "trip count"));
    SN_TRY(check_control(node->inputs[SN_LOOP_CONDITION], SNUG_BOOL, "condition"));
    SN_TRY(check_control(body->outputs.items[0], SNUG_BOOL, "body's condition"));
    for (int i = 0; i < node->output_count; i++) {
        const sn_outline outline = sn_outline_of(body->inputs.items[SN_LOOP_FIRST_CARRIED + i]);
        sn_infer_outline(infer, i, &outline);
    }
    return SNUG_OK;
}

const sn_op sn_loop_op = {
    .name = "Loop",
    .attributes = "body:g",
    .min_inputs = SN_LOOP_FIRST_CARRIED,
    .max_inputs = SN_VARIADIC,
    .max_outputs = SN_VARIADIC,
    .flags = SN_OP_CONTROL,
    .host_inputs = SN_INPUT(SN_LOOP_TRIPS) | SN_INPUT(SN_LOOP_CONDITION),
    .infer_dtypes = loop_types,
    .infer_shapes = sn_shapes_settled,
};

static snug_status dimensions_dtypes(const sn_infer *infer) {
    infer->outputs[0].dtype = (snug_dtype)sn_node_int(infer->node, "dtype", SNUG_INT64);
    return SNUG_OK;
}

static snug_status dimensions_shapes(const sn_infer *infer) {
    size_t rank = 0;
    const int64_t *shape = sn_node_ints(infer->node, "shape", &rank);
    infer->outputs[0].rank = (int32_t)rank;
    for (size_t axis = 0; axis < rank; axis++) {
        infer->outputs[0].dims[axis] = shape[axis];
    }
    return SNUG_OK;
}

/* A small integer tensor whose elements follow from the inputs' shapes. */
static const sn_op dimensions_op = {
    .name = "Dimensions",
    .attributes = "values:I shape:I dtype:i",
    .max_outputs = 1,
    .flags = SN_OP_INTERNAL,
    .infer_dtypes = dimensions_dtypes,
    .infer_shapes = dimensions_shapes,
};

const sn_op *const sn_control_ops[] = {
    &sn_if_op,
    &sn_loop_op,
    &sn_sequence_empty_op,
    &sn_sequence_construct_op,
    &sn_sequence_insert_op,
    &sn_sequence_erase_op,
    &sn_add_part_op,
    &sn_sequence_at_op,
    &sn_sequence_length_op,
    &sn_split_to_sequence_op,
    &sn_concat_from_sequence_op,
    &dimensions_op,
    NULL,
};
