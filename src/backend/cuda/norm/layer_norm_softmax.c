/* The kernel classes of Layer-, RMS- and LpNormalization, Softmax, LogSoftmax and SoftArgMax. */
#include "backend/cuda/norm/layer_norm_softmax.h"

#include "backend/cuda/common/operands.h"
#include "ops/elements.h"
#include "ops/norm/norm.h"

static bool layer_norm_accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    bool is_l2 = sn_node_is(node, "LpNormalization") && sn_node_int(node, "p", 2) == 2;
    return (sn_node_is(node, "LayerNormalization") || sn_node_is(node, "RMSNormalization") ||
            is_l2) &&
           sn_cuda_takes_reals(node);
}

static bool softmax_accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return (sn_node_is(node, "Softmax") || sn_node_is(node, "LogSoftmax")) &&
           sn_cuda_takes_reals(node);
}

static void norm_arrange(const sn_step *step, sn_layout *inputs, sn_layout *outputs) {
    const sn_tensor *input = &step->inputs[0].tensor;
    sn_norm norm = sn_node_norm(step->node, input);
    if (norm.end_axis - norm.first_axis > 1) {
        inputs[0] = SN_LAYOUT_ROW_MAJOR;
        outputs[0] = SN_LAYOUT_ROW_MAJOR;
    } else if (norm.end_axis == input->rank) {
        inputs[0] = sn_cuda_unless_innermost(input, norm.first_axis, SN_LAYOUT_ROW_MAJOR);
        outputs[0] = SN_LAYOUT_ROW_MAJOR;
    }
}

/* True if a parameter is the same for every row. */
static bool spares_outer_axes(const sn_step *step, int index, int row_axes) {
    const sn_tensor given = sn_cuda_input(step, NULL, index);
    return sn_dim_product(NULL, given.dims, SN_MAX(given.rank - row_axes, 0)) == 1;
}

static sn_cuda_norm_kind norm_kind(const sn_node *node) {
    if (sn_node_is(node, "LayerNormalization")) {
        return SN_CUDA_LAYER_NORM;
    }
    if (sn_node_is(node, "RMSNormalization")) {
        return SN_CUDA_RMS_NORM;
    }
    if (sn_node_is(node, "LpNormalization")) {
        return SN_CUDA_L2_NORM;
    }
    return sn_node_is(node, "Softmax") ? SN_CUDA_SOFTMAX : SN_CUDA_LOG_SOFTMAX;
}

static bool norm_describe(const sn_step *step, const sn_frame *frame, sn_cuda_norm_job *job) {
    const sn_tensor input = sn_cuda_input(step, frame, 0);
    const sn_tensor output = sn_cuda_output(step, frame);
    sn_norm norm = sn_node_norm(step->node, &input);
    int row_axes = norm.end_axis - norm.first_axis;
    *job = (sn_cuda_norm_job){.kind = norm_kind(step->node), .epsilon = norm.epsilon};
    return sn_cuda_find_rows(&output, &input, (1U << norm.end_axis) - (1U << norm.first_axis),
                             &job->rows) &&
           sn_cuda_find_parameter(step, frame, 1, norm.length, &job->scale) &&
           sn_cuda_find_parameter(step, frame, 2, norm.length, &job->bias) &&
           spares_outer_axes(step, 1, row_axes) && spares_outer_axes(step, 2, row_axes);
}

static snug_status norm_plan(sn_step *step) {
    sn_cuda_norm_job job;
    return sn_cuda_verdict(norm_describe(step, NULL, &job));
}

static snug_status norm_launch(const sn_step *step, const sn_frame *frame) {
    sn_cuda_norm_job job;
    SN_TRY(sn_cuda_verdict(norm_describe(step, frame, &job)));
    return sn_cuda_normalize(frame->stream, &job);
}

const sn_kernel_class sn_cuda_layer_norm_kernel = {
    .name = "layer norm",
    .accepts = layer_norm_accepts,
    .prepare = sn_cuda_norm_prepare,
    .arrange = norm_arrange,
    .plan = norm_plan,
    .launch = norm_launch,
};

const sn_kernel_class sn_cuda_softmax_kernel = {
    .name = "softmax",
    .accepts = softmax_accepts,
    .prepare = sn_cuda_norm_prepare,
    .arrange = norm_arrange,
    .plan = norm_plan,
    .launch = norm_launch,
};

static bool soft_accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return sn_node_is(node, "SoftArgMax");
}

static snug_status soft_prepare(sn_kernel *kernel, sn_weights *weights) {
    (void)weights;
    kernel->packing[1].dtype = SNUG_FLOAT32;
    kernel->strided_output = true;
    return SNUG_OK;
}

static bool soft_describe(const sn_step *step, const sn_frame *frame, sn_cuda_norm_job *job) {
    sn_soft_arg_max_args args;
    if (!sn_cuda_reference_arguments(step, frame, &args, sizeof args)) {
        return false;
    }
    *job = (sn_cuda_norm_job){.kind = SN_CUDA_SOFT_ARG_MAX, .scale = {args.bins.data, true}};
    const sn_tensor output = sn_tensor_broadcast(&args.output, &args.input);
    return (output.dtype == SNUG_FLOAT32 || output.dtype == args.input.dtype) &&
           args.bins.dtype == SNUG_FLOAT32 &&
           sn_tensor_has_layout(&args.bins, SN_LAYOUT_ROW_MAJOR) &&
           sn_cuda_find_rows(&output, &args.input, 1U << args.axis, &job->rows);
}

static snug_status soft_plan(sn_step *step) {
    sn_cuda_norm_job job;
    return sn_cuda_verdict(soft_describe(step, NULL, &job));
}

static snug_status soft_launch(const sn_step *step, const sn_frame *frame) {
    sn_cuda_norm_job job;
    SN_TRY(sn_cuda_verdict(soft_describe(step, frame, &job)));
    return sn_cuda_normalize(frame->stream, &job);
}

const sn_kernel_class sn_cuda_soft_arg_max_kernel = {
    .name = "softmax",
    .accepts = soft_accepts,
    .prepare = soft_prepare,
    .plan = soft_plan,
    .launch = soft_launch,
};
