/* Operators that the planner carries out itself: If, and Dimensions. */
#include "ops/registry.h"
#include "ops/rules.h"

static snug_status check_branch(const sn_node *node, const char *name) {
    const sn_graph *branch = sn_node_graph(node, name);
    if (branch == NULL) {
        return sn_reject("it has no %s", name);
    }
    if (branch->outputs.count != (size_t)node->output_count ||
        branch->inputs.count != (size_t)node->input_count - 1) {
        return sn_reject("its %s has %zu inputs and %zu outputs, expected %d and %d", name,
                         branch->inputs.count, branch->outputs.count, node->input_count - 1,
                         node->output_count);
    }
    return SNUG_OK;
}

static const sn_type *branch_type(const sn_node *node, const char *name, int output) {
    return &sn_node_graph(node, name)->outputs.items[output]->type;
}

/* The rules of If merge what has been inferred inside its branches. */
static snug_status if_dtypes(const sn_infer *infer) {
    const sn_node *node = infer->node;
    SN_TRY(check_branch(node, "then_branch"));
    SN_TRY(check_branch(node, "else_branch"));
    if (infer->inputs[0].type.dtype != SNUG_BOOL) {
        return sn_reject("its condition is %s, expected bool",
                         snug_dtype_name(infer->inputs[0].type.dtype));
    }
    for (int i = 0; i < node->output_count; i++) {
        snug_dtype first = branch_type(node, "then_branch", i)->dtype;
        snug_dtype second = branch_type(node, "else_branch", i)->dtype;
        if (first != second) {
            return sn_reject("output %d is %s in one branch and %s in the other", i,
                             snug_dtype_name(first), snug_dtype_name(second));
        }
        infer->outputs[i].dtype = first;
    }
    return SNUG_OK;
}

static snug_status if_shapes(const sn_infer *infer) {
    for (int i = 0; i < infer->node->output_count; i++) {
        const sn_type *first = branch_type(infer->node, "then_branch", i);
        const sn_type *second = branch_type(infer->node, "else_branch", i);
        if (first->rank != second->rank) {
            continue;
        }
        sn_copy_shape(&infer->outputs[i], first);
        for (int axis = 0; axis < first->rank; axis++) {
            if (first->dims[axis] != second->dims[axis]) {
                infer->outputs[i].dims[axis] = sn_dim_unknown(infer->dims);
            }
        }
    }
    return SNUG_OK;
}

static const sn_op if_op = {
    .name = "If",
    .attributes = "then_branch:g else_branch:g",
    .min_inputs = 1,
    .max_inputs = SN_VARIADIC,
    .max_outputs = SN_VARIADIC,
    .flags = SN_OP_CONTROL,
    .host_inputs = SN_INPUT(0),
    .infer_dtypes = if_dtypes,
    .infer_shapes = if_shapes,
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

const sn_op *const sn_control_ops[] = {&if_op, &dimensions_op, NULL};
