/* MatMul through oneDNN, with broadcast batches and with either operand transposed in place. */
#include "backend/cpu/dnn/primitive.h"
#include "backend/cpu/kernels.h"

static bool accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return sn_node_is(node, "MatMul") && sn_cpu_all_float32(node);
}

static sn_tensor transposed(sn_tensor tensor) {
    sn_tensor_move_axis(&tensor, tensor.rank - 1, tensor.rank - 2);
    return tensor;
}

static bool lies_transposed(const sn_tensor *tensor) {
    if (tensor->rank < 2 || sn_tensor_has_layout(tensor, SN_LAYOUT_ROW_MAJOR)) {
        return false;
    }
    sn_tensor other = transposed(*tensor);
    return sn_tensor_has_layout(&other, SN_LAYOUT_ROW_MAJOR);
}

/* With other strides than these two kinds, oneDNN may resort to its reference implementation. */
static void arrange(const sn_step *step, sn_layout *inputs, sn_layout *outputs) {
    for (int index = 0; index < 2; index++) {
        if (!lies_transposed(&step->inputs[index].tensor)) {
            inputs[index] = SN_LAYOUT_ROW_MAJOR;
        }
    }
    outputs[0] = SN_LAYOUT_ROW_MAJOR;
}

static sn_tensor row_major(const sn_tensor *tensor) {
    sn_type type = sn_tensor_type(tensor);
    return sn_tensor_dense(&type, SN_LAYOUT_ROW_MAJOR, NULL);
}

/* At the product's rank, with the strides that oneDNN expects of axes of size 1. */
static sn_tensor operand_view(const sn_tensor *operand, int rank, bool is_right) {
    sn_tensor view = *operand;
    sn_tensor_raise_rank(&view, rank);
    if (operand->rank == 1 && is_right) {
        view = transposed(view);
    }
    if (!lies_transposed(operand)) {
        return row_major(&view);
    }
    view = transposed(view);
    return transposed(row_major(&view));
}

static snug_status pose(const sn_step *step, sn_dnn_problem *problem, double *cycles) {
    int rank = SN_MAX(2, SN_MAX(step->inputs[0].tensor.rank, step->inputs[1].tensor.rank));
    sn_tensor left = operand_view(&step->inputs[0].tensor, rank, false);
    sn_tensor right = operand_view(&step->inputs[1].tensor, rank, true);
    sn_tensor product = left;
    for (int axis = 0; axis < rank - 2; axis++) {
        product.dims[axis] = SN_MAX(left.dims[axis], right.dims[axis]);
    }
    product.dims[rank - 1] = right.dims[rank - 1];
    product = row_major(&product);
    *cycles = (double)sn_tensor_count(&product) * (1 + (double)left.dims[rank - 1] / 16);
    SN_TRY(sn_dnn_tensor_layout(&left, &problem->source));
    SN_TRY(sn_dnn_tensor_layout(&right, &problem->weights));
    return sn_dnn_tensor_layout(&product, &problem->destination);
}

static snug_status plan(sn_step *step) {
    sn_dnn_problem problem = {.operation = SN_DNN_MATMUL};
    double cycles = 0;
    snug_status status = pose(step, &problem, &cycles);
    if (status == SNUG_OK) {
        status = sn_dnn_plan_step(step, &problem, cycles);
    }
    sn_dnn_problem_release(&problem);
    return status;
}

const sn_kernel_class sn_cpu_dnn_matmul = {
    .name = "onednn",
    .accepts = accepts,
    .arrange = arrange,
    .plan = plan,
    .release_step = sn_dnn_release_step,
    .launch = sn_dnn_launch_step,
};
