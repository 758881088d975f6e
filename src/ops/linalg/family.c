/* MatMul, Linear and ScaledAttention. */
#include "ops/conv/epilogue.h"
#include "ops/elements.h"
#include "ops/elementwise/pointwise.h"
#include "ops/registry.h"
#include "ops/rules.h"

/* Widens `output` by the axes of `operand` that come before its matrix. */
static snug_status broadcast_batch(sn_dims *dims, sn_type *output, const sn_type *operand) {
    sn_type batch = *operand;
    batch.rank = SN_MAX(operand->rank - 2, 0);
    return sn_broadcast_shapes(dims, output, &batch);
}

/* An input at the shape of `target`. An omitted one has zero strides and no dtype. */
static sn_tensor stretch_input(const sn_call *call, int index, const sn_tensor *target) {
    const sn_tensor *input = sn_call_input(call, index);
    return sn_tensor_broadcast(input != NULL ? input : &(sn_tensor){0}, target);
}

/* MatMul and Linear. */

static snug_status matmul_dtypes(const sn_infer *infer) {
    snug_dtype left = infer->inputs[0].type.dtype;
    snug_dtype right = infer->inputs[1].type.dtype;
    bool reals = sn_dtype_is_real(left) && sn_dtype_is_real(right);
    if (!reals && (left != right || !sn_dtype_is_integer(left))) {
        return sn_reject("cannot multiply %s by %s", snug_dtype_name(left), snug_dtype_name(right));
    }
    infer->outputs[0].dtype = left;
    return SNUG_OK;
}

static snug_status matmul_shapes(const sn_infer *infer) {
    const sn_type *left = &infer->inputs[0].type;
    const sn_type *right = &infer->inputs[1].type;
    if (left->rank == 0 || right->rank == 0 ||
        sn_dim_conflict(left->dims[left->rank - 1], right->dims[SN_MAX(right->rank - 2, 0)])) {
        return sn_reject("cannot multiply %s by %s", SN_SHAPE_OF(left), SN_SHAPE_OF(right));
    }
    sn_type *output = &infer->outputs[0];
    output->rank = 0;
    SN_TRY(broadcast_batch(infer->dims, output, left));
    SN_TRY_IN(broadcast_batch(infer->dims, output, right), "the batches of %s and %s",
              SN_SHAPE_OF(left), SN_SHAPE_OF(right));
    if (left->rank > 1) {
        output->dims[output->rank++] = left->dims[left->rank - 2];
    }
    if (right->rank > 1) {
        output->dims[output->rank++] = right->dims[right->rank - 1];
    }
    return SNUG_OK;
}

static snug_status linear_shapes(const sn_infer *infer) {
    const sn_type *input = &infer->inputs[0].type;
    const sn_type *weights = &infer->inputs[1].type;
    int last = input->rank - 1;
    if (last < 0 || weights->rank != 2 || sn_dim_conflict(input->dims[last], weights->dims[1])) {
        return sn_reject("the input %s does not fit the weights %s", SN_SHAPE_OF(input),
                         SN_SHAPE_OF(weights));
    }
    sn_copy_shape(&infer->outputs[0], input);
    infer->outputs[0].dims[last] = weights->dims[0];
    return sn_check_epilogue(infer, last);
}

/* Where each output element's sum starts in a factor. The summed axis stands in for the axis that
 * the other factor gives the output, or goes if the other is a vector and gives none. */
static sn_tensor stretch_factor(sn_tensor factor, int summed, bool other_is_vector,
                                const sn_tensor *output) {
    factor.dims[summed] = 1;
    if (other_is_vector) {
        factor.rank--;
        factor.dims[summed] = factor.dims[factor.rank];
        factor.strides[summed] = factor.strides[factor.rank];
    }
    return sn_tensor_broadcast(&factor, output);
}

static snug_status multiply(const sn_call *call, const sn_tensor *right) {
    const sn_tensor *output = &call->outputs[0];
    const sn_tensor *left = &call->inputs[0];
    int left_axis = left->rank - 1;
    int right_axis = SN_MAX(right->rank - 2, 0);
    sn_matrix_product_args args = {
        .tensors = {*output, stretch_factor(*left, left_axis, right->rank == 1, output),
                    stretch_factor(*right, right_axis, left->rank == 1, output),
                    stretch_input(call, SN_BIAS_INPUT, output),
                    stretch_input(call, SN_RESIDUAL_INPUT, output)},
        .depth = left->dims[left_axis],
        .left_step = left->strides[left_axis],
        .right_step = right->strides[right_axis],
        .activation = sn_node_activation(call->node),
    };
    sn_tensors_collapse(args.tensors, SN_PRODUCT_TENSORS);
    return SN_LAUNCH(call, matrix_product, &args, sn_tensor_count(output));
}

static snug_status run_matmul(const sn_call *call) {
    return multiply(call, &call->inputs[1]);
}

static snug_status run_linear(const sn_call *call) {
    const sn_tensor *weights = &call->inputs[1];
    sn_tensor transposed = *weights;
    for (int axis = 0; axis < 2; axis++) {
        transposed.dims[axis] = weights->dims[1 - axis];
        transposed.strides[axis] = weights->strides[1 - axis];
    }
    return multiply(call, &transposed);
}

/* ScaledAttention. */

static sn_dim rows_of(const sn_type *type) {
    return type->dims[type->rank - 2];
}

static sn_dim columns_of(const sn_type *type) {
    return type->dims[type->rank - 1];
}

static snug_status attention_shapes(const sn_infer *infer) {
    const sn_type *queries = &infer->inputs[0].type;
    const sn_type *keys = &infer->inputs[1].type;
    const sn_type *values = &infer->inputs[2].type;
    if (queries->rank < 2 || keys->rank < 2 || values->rank < 2 ||
        sn_dim_conflict(columns_of(queries), columns_of(keys)) ||
        sn_dim_conflict(rows_of(keys), rows_of(values))) {
        return sn_reject("the queries %s, keys %s and values %s do not fit together",
                         SN_SHAPE_OF(queries), SN_SHAPE_OF(keys), SN_SHAPE_OF(values));
    }
    sn_type *output = &infer->outputs[0];
    output->rank = 0;
    for (int index = 0; index < 3; index++) {
        SN_TRY(broadcast_batch(infer->dims, output, &infer->inputs[index].type));
    }
    output->dims[output->rank++] = rows_of(queries);
    sn_type scores = *output;
    scores.dims[scores.rank++] = rows_of(keys);
    output->dims[output->rank++] = columns_of(values);

    const sn_fact *mask = sn_infer_input(infer, 3);
    if (mask != NULL) {
        SN_TRY_IN(sn_check_stretches(&mask->type, &scores), "mask");
    }
    return SNUG_OK;
}

/* An input with the output's leading dims and its own matrix. */
static sn_tensor stretch_batch(const sn_call *call, int index) {
    const sn_tensor *input = &call->inputs[index];
    sn_tensor target = call->outputs[0];
    target.dims[target.rank - 2] = input->dims[input->rank - 2];
    target.dims[target.rank - 1] = input->dims[input->rank - 1];
    return sn_tensor_broadcast(input, &target);
}

static size_t attention_workspace(const sn_call *call) {
    return (size_t)sn_tensor_count(&call->outputs[0]) * sizeof(double);
}

static snug_status run_attention(const sn_call *call) {
    sn_attend_args args = {
        .output = call->outputs[0],
        .queries = stretch_batch(call, 0),
        .keys = stretch_batch(call, 1),
        .values = stretch_batch(call, 2),
        .scale = sn_node_float(call->node, "scale", 1),
        .zero_if_hidden = sn_node_int(call->node, "zero_if_hidden", 0) != 0,
        .sums = call->workspace,
    };
    int last = args.output.rank - 1;
    sn_tensor scores = args.output;
    scores.dims[last] = args.keys.dims[last - 1];
    args.mask = stretch_input(call, 3, &scores);
    return SN_LAUNCH(call, attend, &args, sn_tensor_count(&args.output) / args.output.dims[last]);
}

static int matmul_rows(const sn_node *node, int axis, int input) {
    if (node->inputs[0]->type.rank == 1) {
        return SN_ROWS_MIXED;
    }
    if (node->inputs[1]->type.rank == 1) {
        return input == 0 ? axis : SN_ROWS_SHARED;
    }
    /* The product's rows come from the left factor alone, and its columns from the right. */
    int within_matrix = axis - (node->outputs[0]->type.rank - 2);
    return within_matrix < 0 || within_matrix == input ? sn_rows_broadcast(node, axis, input)
                                                       : SN_ROWS_SHARED;
}

static const sn_op matmul = {
    .name = "MatMul",
    .attributes = "",
    .min_inputs = 2,
    .max_inputs = 2,
    .max_outputs = 1,
    .precision = SN_PRECISION_GEMM,
    .rows = matmul_rows,
    .infer_dtypes = matmul_dtypes,
    .infer_shapes = matmul_shapes,
    .run = run_matmul,
};

static int linear_rows(const sn_node *node, int axis, int input) {
    int last = node->outputs[0]->type.rank - 1;
    return sn_rows_beside(last, axis, input == SN_RESIDUAL_INPUT ? 0 : input);
}

static const sn_op linear = {
    .name = "Linear",
    .attributes = SN_ACTIVATION_ATTRIBUTES,
    .min_inputs = 2,
    .max_inputs = 4,
    .max_outputs = 1,
    .flags = SN_OP_INTERNAL,
    .precision = SN_PRECISION_GEMM,
    .layout = SN_PREFERS_ROW_MAJOR,
    .rows = linear_rows,
    .infer_dtypes = sn_dtypes_real,
    .infer_shapes = linear_shapes,
    .run = run_linear,
};

static int attention_rows(const sn_node *node, int axis, int input) {
    bool leading = axis < node->outputs[0]->type.rank - 2;
    return leading ? sn_rows_broadcast(node, axis, input) : SN_ROWS_MIXED;
}

static const sn_op scaled_attention = {
    .name = "ScaledAttention",
    .attributes = "scale:f zero_if_hidden:i",
    .min_inputs = 3,
    .max_inputs = 4,
    .max_outputs = 1,
    .flags = SN_OP_INTERNAL,
    .precision = SN_PRECISION_ATTENTION,
    .mask_inputs = SN_INPUT(3),
    .rows = attention_rows,
    .infer_dtypes = sn_dtypes_real,
    .infer_shapes = attention_shapes,
    .run = run_attention,
    .workspace = attention_workspace,
};

const sn_op *const sn_linalg_ops[] = {&matmul, &linear, &scaled_attention, NULL};
