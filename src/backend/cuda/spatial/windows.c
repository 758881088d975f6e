/* The kernel classes of Col2Im, and of the pools that `pool` does not take: LpPool, MaxPool with
 * indices, and those of three spatial axes. */
#include "backend/cuda/spatial/windows.h"

#include "backend/cuda/common/operands.h"

/* Threads visit the taps in the padding too; the reference kernels do not. */
#define MOST_TAPS (1 << 12)

/* True if every position in the padded tensors fits an int. */
static bool is_small(const sn_step *step, const sn_window *window) {
    bool fits = window->rank >= 1 && window->rank <= 3 &&
                sn_cuda_has_small_count(&step->inputs[0]) &&
                sn_cuda_has_small_count(&step->outputs[0]);
    int64_t taps = 1;
    for (int axis = 0; fits && axis < window->rank; axis++) {
        int64_t largest = SN_MAX(SN_MAX(window->kernel[axis], window->dilations[axis]),
                                 SN_MAX(window->pads_begin[axis], window->pads_end[axis]));
        fits = SN_MAX(largest, window->strides[axis]) <= MOST_TAPS;
        taps *= fits ? window->kernel[axis] : 1;
    }
    return fits && taps <= MOST_TAPS;
}

static bool pool_accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    if (sn_node_is(node, "LpPool")) {
        return sn_node_int(node, "p", 2) <= 2 && sn_cuda_takes_reals(node);
    }
    if (!sn_node_is(node, "MaxPool") && !sn_node_is(node, "AveragePool")) {
        return false;
    }
    const sn_type *input = &node->inputs[0]->type;
    bool has_indices = node->output_count > 1 && sn_value_used(node->outputs[1]);
    return (has_indices || input->rank == 5) && node->outputs[0]->type.dtype == input->dtype &&
           (input->dtype == SNUG_FLOAT32 || sn_dtype_is_half(input->dtype));
}

static bool pool_describe(const sn_step *step, const sn_frame *frame, sn_pool_args *args) {
    return sn_cuda_reference_arguments(step, frame, args, sizeof *args) &&
           is_small(step, &args->window);
}

static snug_status pool_plan(sn_step *step) {
    sn_pool_args args;
    return sn_cuda_verdict(pool_describe(step, NULL, &args));
}

static snug_status pool_launch(const sn_step *step, const sn_frame *frame) {
    sn_pool_args args;
    SN_TRY(sn_cuda_verdict(pool_describe(step, frame, &args)));
    sn_cuda_pool_kind kind = sn_node_is(step->node, "MaxPool")  ? SN_CUDA_MAX_POOL
                             : sn_node_is(step->node, "LpPool") ? SN_CUDA_LP_POOL
                                                                : SN_CUDA_AVERAGE_POOL;
    return sn_cuda_volume_pool(frame->stream, &args, kind);
}

const sn_kernel_class sn_cuda_volume_pool_kernel = {
    .name = "volume_pool",
    .accepts = pool_accepts,
    .plan = pool_plan,
    .launch = pool_launch,
};

static bool col2im_accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return sn_node_is(node, "Col2Im") && sn_cuda_takes_reals(node);
}

static bool col2im_describe(const sn_step *step, const sn_frame *frame, sn_column_args *args) {
    return sn_cuda_reference_arguments(step, frame, args, sizeof *args) &&
           is_small(step, &args->window);
}

static snug_status col2im_plan(sn_step *step) {
    sn_column_args args;
    return sn_cuda_verdict(col2im_describe(step, NULL, &args));
}

static snug_status col2im_launch(const sn_step *step, const sn_frame *frame) {
    sn_column_args args;
    SN_TRY(sn_cuda_verdict(col2im_describe(step, frame, &args)));
    return sn_cuda_col2im(frame->stream, &args);
}

const sn_kernel_class sn_cuda_col2im_kernel = {
    .name = "col2im",
    .accepts = col2im_accepts,
    .plan = col2im_plan,
    .launch = col2im_launch,
};
