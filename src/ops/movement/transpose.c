/* Transpose and Expand: views that change only the strides. */
#include "ops/operands.h"

/* Import knows no ranks, so it spells FusedMatMul's orders by two flags: the first axis may move to
 * where a matrix has its rows, and then the last two may change places. */
static void order_by_flags(const sn_node *node, int rank, int order[SN_MAX_RANK]) {
    bool moves_first = sn_node_int(node, "first_to_rows", 0) != 0;
    for (int axis = 0; axis < rank; axis++) {
        order[axis] = moves_first && axis < rank - 1 ? (axis + 1) % (rank - 1) : axis;
    }
    if (rank >= 2 && sn_node_int(node, "swap_last", 0) != 0) {
        order[rank - 1] = order[rank - 2];
        order[rank - 2] = rank - 1;
    }
}

snug_status sn_read_permutation(const sn_node *node, int rank, int order[SN_MAX_RANK]) {
    if (sn_node_attribute(node, "swap_last") != NULL) {
        order_by_flags(node, rank, order);
        return SNUG_OK;
    }
    size_t count = 0;
    const int64_t *perm = sn_node_ints(node, "perm", &count);
    /* For an Einsum with an ellipsis, `perm` orders the last axes and the others stay. */
    int kept =
        sn_node_int(node, "last_axes", 0) != 0 && count <= (size_t)rank ? rank - (int)count : 0;
    if (count != 0 && count + (size_t)kept != (size_t)rank) {
        return sn_reject("'perm' has %zu entries for an input of rank %d", count, rank);
    }
    unsigned seen = 0;
    for (int i = 0; i < rank; i++) {
        SN_TRY(sn_resolve_axis(i < kept     ? i
                               : count == 0 ? rank - 1 - i
                                            : perm[i - kept] + kept,
                               rank, &order[i]));
        if ((seen >> order[i] & 1) != 0) {
            return sn_reject("'perm' names axis %d twice", order[i]);
        }
        seen |= 1u << order[i];
    }
    return SNUG_OK;
}

static snug_status transpose_shapes(const sn_infer *infer) {
    const sn_type *input = &infer->inputs[0].type;
    int order[SN_MAX_RANK];
    SN_TRY(sn_read_permutation(infer->node, input->rank, order));
    infer->outputs[0].rank = input->rank;
    for (int axis = 0; axis < input->rank; axis++) {
        infer->outputs[0].dims[axis] = input->dims[order[axis]];
    }
    return SNUG_OK;
}

static void transpose_view(const sn_call *call, int output, sn_tensor *view, int64_t *offset) {
    (void)output;
    const sn_tensor *input = &call->inputs[0];
    int order[SN_MAX_RANK] = {0};
    (void)sn_read_permutation(call->node, input->rank, order);
    for (int axis = 0; axis < input->rank; axis++) {
        view->strides[axis] = input->strides[order[axis]];
    }
    *offset = 0;
}

static int transpose_rows(const sn_node *node, int axis, int input) {
    int order[SN_MAX_RANK] = {0};
    bool valid = sn_read_permutation(node, node->inputs[input]->type.rank, order) == SNUG_OK;
    return valid ? order[axis] : SN_ROWS_MIXED;
}

const sn_op sn_transpose_op = {
    .name = "Transpose",
    .attributes = "perm:I first_to_rows:i last_axes:i swap_last:i",
    .min_inputs = 1,
    .max_inputs = 1,
    .max_outputs = 1,
    .flags = SN_OP_MOVES | SN_OP_MOVES_DIMS,
    .rows = transpose_rows,
    .infer_shapes = transpose_shapes,
    .view = transpose_view,
};

static snug_status expand_shapes(const sn_infer *infer) {
    sn_type shape = {0};
    SN_TRY(sn_read_shape(infer, 1, &shape));
    if (shape.rank == SN_UNKNOWN_RANK) {
        return SNUG_OK;
    }
    sn_copy_shape(&infer->outputs[0], &infer->inputs[0].type);
    return sn_broadcast_shapes(infer->dims, &infer->outputs[0], &shape);
}

static void expand_view(const sn_call *call, int output, sn_tensor *view, int64_t *offset) {
    (void)output;
    sn_tensor stretched = sn_tensor_broadcast(&call->inputs[0], view);
    for (int axis = 0; axis < view->rank; axis++) {
        view->strides[axis] = stretched.strides[axis];
    }
    *offset = 0;
}

static int expand_rows(const sn_node *node, int axis, int input) {
    return input == 0 ? sn_rows_broadcast(node, axis, input) : SN_ROWS_SHAPE;
}

const sn_op sn_expand_op = {
    .name = "Expand",
    .attributes = "",
    .min_inputs = 2,
    .max_inputs = 2,
    .max_outputs = 1,
    .flags = SN_OP_MOVES | SN_OP_MOVES_DIMS,
    .host_inputs = SN_INPUT(1),
    .rows = expand_rows,
    .infer_dtypes = sn_dtypes_of_first,
    .infer_shapes = expand_shapes,
    .view = expand_view,
};
