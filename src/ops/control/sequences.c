/* The types of the sequence operators. Sequences themselves exist only in the planner. */
#include "ops/control/control.h"
#include "ops/rules.h"

static snug_status read_sequence(const sn_infer *infer, sn_outline *outline) {
    *outline = sn_outline_of(infer->node->inputs[0]);
    return outline->kind != SN_VALUE_TENSOR ? SNUG_OK
                                            : sn_reject("input 0 is a tensor, expected a sequence");
}

/* Forgets the sizes that may differ from one element, or one iteration, to the next. */
static void generalise(sn_dims *dims, sn_type *type) {
    for (int axis = 0; axis < type->rank; axis++) {
        if (!sn_dim_computable(dims, type->dims[axis])) {
            type->dims[axis] = sn_dim_unknown(dims);
        }
    }
}

static snug_status add_element(const sn_infer *infer, int input, sn_outline *sequence) {
    const sn_value *value = infer->node->inputs[input];
    if (value == NULL || value->kind != SN_VALUE_TENSOR) {
        return sn_reject("input %d is not a tensor", input);
    }
    const sn_outline element = {SN_VALUE_SEQUENCE, value->type};
    SN_TRY(sn_outline_join(infer->dims, sequence, &element));
    generalise(infer->dims, &sequence->type);
    return SNUG_OK;
}

static snug_status check_integers(const sn_infer *infer, int input) {
    const sn_value *value = sn_node_input(infer->node, input);
    if (value != NULL && (value->kind != SN_VALUE_TENSOR ||
                          (value->type.dtype != SNUG_INT64 && value->type.dtype != SNUG_INT32))) {
        return sn_reject("input %d is not a tensor of int32 or int64", input);
    }
    return SNUG_OK;
}

static const sn_outline nothing = {SN_VALUE_EMPTY_SEQUENCE,
                                   {.dtype = SNUG_FLOAT32, .rank = SN_UNKNOWN_RANK}};

/* The dtype is that of the first element to be inserted. */
static snug_status empty_types(const sn_infer *infer) {
    sn_infer_outline(infer, 0, &nothing);
    return SNUG_OK;
}

static snug_status construct_types(const sn_infer *infer) {
    sn_outline sequence = nothing;
    for (int i = 0; i < infer->node->input_count; i++) {
        SN_TRY(add_element(infer, i, &sequence));
    }
    sn_infer_outline(infer, 0, &sequence);
    return SNUG_OK;
}

static snug_status insert_types(const sn_infer *infer) {
    sn_outline sequence;
    SN_TRY(read_sequence(infer, &sequence));
    SN_TRY(add_element(infer, 1, &sequence));
    sn_infer_outline(infer, 0, &sequence);
    return check_integers(infer, 2);
}

static snug_status erase_types(const sn_infer *infer) {
    sn_outline sequence;
    SN_TRY(read_sequence(infer, &sequence));
    sn_infer_outline(infer, 0, &sequence);
    return check_integers(infer, 1);
}

static snug_status read_element(const sn_infer *infer) {
    sn_outline sequence;
    SN_TRY(read_sequence(infer, &sequence));
    infer->outputs[0] = sequence.type;
    generalise(infer->dims, &infer->outputs[0]);
    return SNUG_OK;
}

static snug_status at_types(const sn_infer *infer) {
    SN_TRY(read_element(infer));
    return check_integers(infer, 1);
}

static snug_status length_types(const sn_infer *infer) {
    infer->outputs[0] = (sn_type){.dtype = SNUG_INT64};
    sn_outline sequence;
    return read_sequence(infer, &sequence);
}

/* An axis that is out of range leaves the rank unknown, for the planner to refuse. */
static bool find_axis(const sn_node *node, sn_type *type, int added, int *axis) {
    int rank = type->rank + added;
    bool found = type->rank != SN_UNKNOWN_RANK && rank <= SN_MAX_RANK &&
                 sn_resolve_axis(sn_node_int(node, "axis", 0), rank, axis) == SNUG_OK;
    type->rank = found ? type->rank : SN_UNKNOWN_RANK;
    return found;
}

static snug_status split_types(const sn_infer *infer) {
    const sn_node *node = infer->node;
    sn_outline sequence = nothing;
    SN_TRY(add_element(infer, 0, &sequence));
    sn_type *type = &sequence.type;
    int axis = 0;
    if (find_axis(node, type, 0, &axis)) {
        bool has_sizes = sn_node_input(node, 1) != NULL;
        type->dims[axis] = has_sizes ? sn_dim_unknown(infer->dims) : 1;
        if (!has_sizes && sn_node_int(node, "keepdims", 1) == 0) {
            sn_type_drop_axis(type, axis);
        }
    }
    sn_infer_outline(infer, 0, &sequence);
    return check_integers(infer, 1);
}

static snug_status concat_types(const sn_infer *infer) {
    if (sn_node_attribute(infer->node, "axis") == NULL) {
        return sn_reject("attribute 'axis' is missing");
    }
    SN_TRY(read_element(infer));
    sn_type *type = &infer->outputs[0];
    bool stacks = sn_node_int(infer->node, "new_axis", 0) != 0;
    int axis = 0;
    if (find_axis(infer->node, type, stacks, &axis)) {
        if (stacks) {
            sn_type_add_axis(type, axis);
        }
        type->dims[axis] = sn_dim_unknown(infer->dims);
    }
    return SNUG_OK;
}

const sn_op sn_sequence_empty_op = {
    .name = "SequenceEmpty",
    .attributes = "dtype:i",
    .max_outputs = 1,
    .flags = SN_OP_CONTROL,
    .infer_dtypes = empty_types,
    .infer_shapes = sn_shapes_settled,
};

const sn_op sn_sequence_construct_op = {
    .name = "SequenceConstruct",
    .attributes = "",
    .min_inputs = 1,
    .max_inputs = SN_VARIADIC,
    .max_outputs = 1,
    .flags = SN_OP_CONTROL,
    .infer_dtypes = construct_types,
    .infer_shapes = sn_shapes_settled,
};

const sn_op sn_sequence_insert_op = {
    .name = "SequenceInsert",
    .attributes = "",
    .min_inputs = 2,
    .max_inputs = 3,
    .max_outputs = 1,
    .flags = SN_OP_CONTROL,
    .host_inputs = SN_INPUT(2),
    .infer_dtypes = insert_types,
    .infer_shapes = sn_shapes_settled,
};

const sn_op sn_add_part_op = {
    .name = "AddPart",
    .attributes = "axis:i",
    .min_inputs = 2,
    .max_inputs = 2,
    .max_outputs = 1,
    .flags = SN_OP_CONTROL | SN_OP_INTERNAL,
    .infer_dtypes = insert_types,
    .infer_shapes = sn_shapes_settled,
};

const sn_op sn_sequence_erase_op = {
    .name = "SequenceErase",
    .attributes = "",
    .min_inputs = 1,
    .max_inputs = 2,
    .max_outputs = 1,
    .flags = SN_OP_CONTROL,
    .host_inputs = SN_INPUT(1),
    .infer_dtypes = erase_types,
    .infer_shapes = sn_shapes_settled,
};

const sn_op sn_sequence_at_op = {
    .name = "SequenceAt",
    .attributes = "",
    .min_inputs = 2,
    .max_inputs = 2,
    .max_outputs = 1,
    .flags = SN_OP_CONTROL,
    .host_inputs = SN_INPUT(1),
    .infer_dtypes = at_types,
    .infer_shapes = sn_shapes_settled,
};

const sn_op sn_sequence_length_op = {
    .name = "SequenceLength",
    .attributes = "",
    .min_inputs = 1,
    .max_inputs = 1,
    .max_outputs = 1,
    .flags = SN_OP_CONTROL | SN_OP_SHAPE_ONLY,
    .infer_dtypes = length_types,
    .infer_shapes = sn_shapes_settled,
};

const sn_op sn_split_to_sequence_op = {
    .name = "SplitToSequence",
    .attributes = "axis:i keepdims:i",
    .min_inputs = 1,
    .max_inputs = 2,
    .max_outputs = 1,
    .flags = SN_OP_CONTROL,
    .host_inputs = SN_INPUT(1),
    .infer_dtypes = split_types,
    .infer_shapes = sn_shapes_settled,
};

const sn_op sn_concat_from_sequence_op = {
    .name = "ConcatFromSequence",
    .attributes = "axis:i new_axis:i",
    .min_inputs = 1,
    .max_inputs = 1,
    .max_outputs = 1,
    .flags = SN_OP_CONTROL,
    .infer_dtypes = concat_types,
    .infer_shapes = sn_shapes_settled,
};
