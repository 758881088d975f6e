/* The kernel class of Linear and MatMul. An operand is used as it lies if strides can describe it
 * as a stack of matrices, and is copied otherwise. */
#include "backend/cuda/autotune/layer.h"
#include "backend/cuda/autotune/layers.h"
#include "backend/cuda/libraries/cublas.h"

static bool is_linear(const sn_node *node) {
    return sn_node_is(node, "Linear");
}

static bool accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return (is_linear(node) || sn_node_is(node, "MatMul")) && sn_layer_dtypes_suit(node);
}

/* cuBLASLt can widen the product of 16-bit operands, but converts nothing else. */
static snug_dtype operand_dtype(const sn_node *node) {
    snug_dtype output = node->outputs[0]->type.dtype;
    const sn_value *left = node->inputs[SN_ROLE_INPUT];
    const sn_value *right = node->inputs[SN_ROLE_WEIGHTS];
    bool agree = right->is_constant || right->type.dtype == left->type.dtype;
    return output == SNUG_FLOAT32 && agree ? left->type.dtype : output;
}

static snug_status prepare(sn_kernel *kernel, sn_weights *weights) {
    (void)weights;
    sn_layer_prepare(kernel, operand_dtype(kernel->node), SN_LAYOUT_ROW_MAJOR);
    return SNUG_OK;
}

/* A Linear treats each row alone, so where its input has two outer axes swapped, as PyTorch's
 * attention leaves them, the output may have too, and no copy is needed. */
static void arrange(const sn_step *step, sn_layout *inputs, sn_layout *outputs) {
    const sn_tensor *input = &step->inputs[SN_ROLE_INPUT].tensor;
    bool is_swapped = is_linear(step->node) && !sn_step_has_input(step, SN_ROLE_RESIDUAL) &&
                      step->output_count == 1 && step->node->outputs[0]->output_uses == 0 &&
                      !sn_tensor_has_layout(input, SN_LAYOUT_ROW_MAJOR) &&
                      sn_tensor_has_layout(input, SN_LAYOUT_HEADS_INNER);
    for (int i = SN_ROLE_BIAS; i < step->input_count; i++) {
        inputs[i] = SN_LAYOUT_ROW_MAJOR;
    }
    for (int i = 0; i < step->output_count; i++) {
        outputs[i] = is_swapped ? SN_LAYOUT_HEADS_INNER : SN_LAYOUT_ROW_MAJOR;
    }
    if (step->input_count > SN_MOMENTS_INPUT) {
        inputs[SN_MOMENTS_INPUT] = outputs[0];
    }
}

/* Swaps `axis` with the one after it. */
static void swap_axes(sn_tensor *tensor, int axis) {
    const sn_tensor before = *tensor;
    for (int i = 0; i < 2; i++) {
        tensor->dims[axis + i] = before.dims[axis + 1 - i];
        tensor->strides[axis + i] = before.strides[axis + 1 - i];
    }
}

/* A vector is one row on the left, and one column on the right. */
static sn_tensor as_matrices(const sn_step *step, sn_role role) {
    sn_tensor tensor = step->inputs[role].tensor;
    bool is_vector = tensor.rank == 1;
    if (is_vector) {
        const sn_tensor row = {.rank = 2, .dims = {1, tensor.dims[0]}};
        tensor = sn_tensor_broadcast(&tensor, &row);
    }
    if (role == SN_ROLE_WEIGHTS && (is_vector || is_linear(step->node))) {
        swap_axes(&tensor, tensor.rank - 2);
    }
    if (role == SN_ROLE_INPUT &&
        !sn_tensor_has_layout(&step->outputs[0].tensor, SN_LAYOUT_ROW_MAJOR)) {
        swap_axes(&tensor, tensor.rank - 3);
    }
    return tensor;
}

static int64_t batch_count(const sn_tensor *matrices) {
    return sn_dim_product(NULL, matrices->dims, matrices->rank - 2);
}

/* Gives `matrices` the leading axes of both operands together. */
static sn_tensor stretch_batch(const sn_tensor *matrices, const sn_tensor *other) {
    sn_tensor target = {.rank = SN_MAX(matrices->rank, other->rank)};
    for (int back = 1; back <= target.rank; back++) {
        int64_t own = back <= matrices->rank ? matrices->dims[matrices->rank - back] : 1;
        int64_t others = back > 2 && back <= other->rank ? other->dims[other->rank - back] : 1;
        target.dims[target.rank - back] = SN_MAX(own, others);
    }
    return sn_tensor_broadcast(matrices, &target);
}

/* `stack` is [batch, rows, columns]. The stride of an axis of size 1 means nothing. */
static bool describe_stack(const sn_tensor *stack, sn_gemm_operand *operand) {
    operand->batch_stride = stack->dims[0] > 1 ? stack->strides[0] : 0;
    for (int inner = 2; inner >= 1 && operand->batch_stride >= 0; inner--) {
        int outer = 3 - inner;
        operand->is_column_major = inner == 1;
        operand->pitch = stack->dims[outer] > 1 ? stack->strides[outer] : stack->dims[inner];
        if ((stack->dims[inner] == 1 || stack->strides[inner] == 1) &&
            operand->pitch >= stack->dims[inner] && operand->pitch <= INT32_MAX) {
            return true;
        }
    }
    return false;
}

/* A library takes any stack of matrices, but it cannot give or take moments. */
static bool suits_solvers(const sn_problem *problem, sn_role role, const sn_gemm_operand *operand) {
    int64_t pitch = operand->pitch * (int64_t)snug_dtype_size(problem->operand_dtype);
    return role != SN_ROLE_INPUT || !sn_problem_has_moments(problem) ||
           (!operand->is_column_major && (pitch | operand->alignment) % SN_LIBRARY_ALIGNMENT == 0);
}

/* `view` is the input of `role`, with as many elements as the stack. */
static snug_status feed_operand(const sn_step *step, sn_role role, const sn_tensor *view,
                                const sn_type *stack_type, sn_gemm_operand *operand) {
    const sn_layer *layer = step->state;
    sn_tensor stack;
    operand->alignment = SN_MIN(step->inputs[role].alignment, SN_LIBRARY_ALIGNMENT);
    if (view->dtype == stack_type->dtype && sn_tensor_reshape(view, stack_type, &stack) &&
        describe_stack(&stack, operand) && suits_solvers(&layer->problem, role, operand)) {
        return SNUG_OK;
    }
    *operand = (sn_gemm_operand){
        .alignment = SN_LIBRARY_ALIGNMENT,
        .pitch = stack_type->dims[2],
        .batch_stride = stack_type->dims[0] > 1 ? stack_type->dims[1] * stack_type->dims[2] : 0,
    };
    return sn_layer_feed_copy(step->state, role, view, stack_type->dtype, SN_LAYOUT_ROW_MAJOR);
}

static snug_status pose(const sn_step *step, sn_problem *problem) {
    sn_tensor left = as_matrices(step, SN_ROLE_INPUT);
    sn_tensor right = as_matrices(step, SN_ROLE_WEIGHTS);
    sn_gemm_problem *gemm = &problem->gemm;
    gemm->rows = left.dims[left.rank - 2];
    gemm->depth = left.dims[left.rank - 1];
    gemm->columns = right.dims[right.rank - 1];
    if (batch_count(&right) == 1) {
        /* One matrix serves all, so the left ones are rows of a single GEMM. */
        gemm->batch = 1;
        gemm->rows *= batch_count(&left);
    } else {
        left = stretch_batch(&left, &right);
        right = stretch_batch(&right, &left);
        gemm->batch = batch_count(&left);
    }
    snug_dtype dtype = problem->operand_dtype;
    const sn_type left_stack = {dtype, 3, {gemm->batch, gemm->rows, gemm->depth}};
    const sn_type right_stack = {dtype, 3, {gemm->batch, gemm->depth, gemm->columns}};
    size_t size = 0;
    SN_TRY(sn_type_bytes(&left_stack, &size));
    SN_TRY(sn_type_bytes(&right_stack, &size));
    SN_TRY(feed_operand(step, SN_ROLE_INPUT, &left, &left_stack, &gemm->left));
    return feed_operand(step, SN_ROLE_WEIGHTS, &right, &right_stack, &gemm->right);
}

static snug_status plan(sn_step *step) {
    sn_layer *layer = sn_layer_begin(step, operand_dtype(step->node));
    SN_TRY(pose(step, &layer->problem));
    SN_TRY(sn_layer_feed_as(step, SN_ROLE_BIAS, layer->problem.dtype, SN_LAYOUT_ROW_MAJOR));
    SN_TRY(sn_layer_feed_as(step, SN_ROLE_RESIDUAL, layer->problem.dtype, SN_LAYOUT_ROW_MAJOR));
    SN_TRY(sn_layer_choose(step));
    return sn_layer_end(step, NULL);
}

static void ready_tuning(const sn_kernel *kernel) {
    sn_cuda_device *device = sn_cuda(kernel->device);
    if (sn_cublas_open(device) != SNUG_OK) {
        sn_cuda_warn(device, SN_CUDA_WARN_OF_CUBLAS,
                     "GEMMs are tuned among Snug's own kernels alone, and may be slower");
    }
}

const sn_kernel_class sn_cuda_matmul_layer = {
    .name = "matrix",
    .accepts = accepts,
    .prepare = prepare,
    .arrange = arrange,
    .plan = plan,
    .release_step = sn_layer_release_step,
    .step_state_size = sizeof(sn_layer),
    .launch = sn_layer_launch,
    .tune = sn_layer_tune,
    .ready_tuning = ready_tuning,
};
