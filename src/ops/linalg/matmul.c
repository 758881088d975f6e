/* MatMul, and Linear: a MatMul by constant weights, with an epilogue. */
#include "ops/conv/epilogue.h"
#include "ops/elements.h"
#include "ops/elementwise/pointwise.h"
#include "ops/expect.h"
#include "ops/linalg/batch.h"
#include "ops/operands.h"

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

static snug_status linear_dtypes(const sn_infer *infer) {
    if (infer->node->output_count > SN_MOMENTS_OUTPUT) {
        infer->outputs[SN_MOMENTS_OUTPUT].dtype = SNUG_FLOAT32;
    }
    SN_TRY(sn_dtypes_real(infer));
    return sn_read_dtype(infer->node, "result_dtype", infer->inputs[0].type.dtype,
                         &infer->outputs[0].dtype);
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
    SN_TRY(sn_broadcast_batch(infer->dims, output, left));
    SN_TRY_IN(sn_broadcast_batch(infer->dims, output, right), "the batches of %s and %s",
              SN_SHAPE_OF(left), SN_SHAPE_OF(right));
    if (left->rank > 1) {
        output->dims[output->rank++] = left->dims[left->rank - 2];
    }
    if (right->rank > 1) {
        output->dims[output->rank++] = right->dims[right->rank - 1];
    }
    return SNUG_OK;
}

snug_status sn_infer_linear(const sn_infer *infer) {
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

static sn_type moments_of(const sn_infer *infer, const sn_type *rows) {
    sn_type moments = *rows;
    sn_dim *length = &moments.dims[rows->rank - 1];
    moments.dtype = SNUG_FLOAT32;
    *length = sn_dim_known(*length) ? 2 * sn_moments_parts(*length) : sn_dim_unknown(infer->dims);
    return moments;
}

static snug_status linear_shapes(const sn_infer *infer) {
    SN_TRY(sn_infer_linear(infer));
    if (infer->node->output_count > SN_MOMENTS_OUTPUT) {
        infer->outputs[SN_MOMENTS_OUTPUT] = moments_of(infer, &infer->outputs[0]);
    }
    const sn_fact *moments = sn_infer_input(infer, SN_MOMENTS_INPUT);
    if (moments == NULL) {
        return SNUG_OK;
    }
    bool of_residual = sn_node_layer_norm_use(infer->node).input == SN_NORMS_RESIDUAL;
    const sn_type wanted = moments_of(infer, of_residual ? infer->outputs : &infer->inputs[0].type);
    if (moments->type.dtype != wanted.dtype || sn_shapes_conflict(&moments->type, &wanted)) {
        return sn_reject("the moments must be float32 %s", SN_SHAPE_OF(&wanted));
    }
    return SNUG_OK;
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
                    sn_stretch_input(call, SN_BIAS_INPUT, output),
                    sn_stretch_input(call, SN_RESIDUAL_INPUT, output)},
        .depth = left->dims[left_axis],
        .left_step = left->strides[left_axis],
        .right_step = right->strides[right_axis],
        .activation = sn_node_activation(call->node),
        .tail = sn_call_epilogue_tail(call),
        .columns = output->rank > 0 ? output->dims[output->rank - 1] : 1,
        .norm = sn_node_layer_norm_use(call->node),
        .moments = sn_input_or_absent(call, SN_MOMENTS_INPUT),
    };
    /* Collapsing may reorder the axes, but terms and moments are found by row and column. */
    if (call->node->input_count <= SN_AFFINE_INPUT) {
        sn_tensors_collapse(args.tensors, SN_PRODUCT_TENSORS);
    }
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
    SN_TRY(multiply(call, &transposed));
    const sn_tensor *moments = sn_call_output(call, SN_MOMENTS_OUTPUT);
    if (moments == NULL) {
        return SNUG_OK;
    }
    const sn_row_moments_args args = {*moments, call->outputs[0]};
    return SN_LAUNCH(call, row_moments, &args, sn_tensor_count(moments));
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

const sn_op sn_matmul_op = {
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
    bool has_rows = input == SN_RESIDUAL_INPUT || input == SN_MOMENTS_INPUT;
    return sn_rows_beside(last, axis, has_rows ? 0 : input);
}

const sn_op sn_linear_op = {
    .name = "Linear",
    .attributes = SN_ACTIVATION_ATTRIBUTES " " SN_TAIL_ATTRIBUTES
                                           " norms_residual:i epsilon:f result_dtype:i",
    .min_inputs = 2,
    .max_inputs = 6,
    .max_outputs = 2,
    .flags = SN_OP_INTERNAL,
    .precision = SN_PRECISION_GEMM,
    .layout = SN_PREFERS_ROW_MAJOR,
    .rows = linear_rows,
    .infer_dtypes = linear_dtypes,
    .infer_shapes = linear_shapes,
    .run = run_linear,
};
