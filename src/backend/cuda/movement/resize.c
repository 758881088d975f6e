/* The kernel class of Resize. */
#include "backend/cuda/movement/resize.h"

#include <string.h>

#include "backend/cuda/common/operands.h"

static bool picks_bytes(const sn_node *node) {
    snug_dtype dtype = node->outputs[0]->type.dtype;
    return (dtype == SNUG_INT8 || dtype == SNUG_UINT8) &&
           strcmp(sn_node_string(node, "mode", "nearest"), "nearest") == 0;
}

static bool resize_accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return sn_node_is(node, "Resize") && (sn_cuda_takes_reals(node) || picks_bytes(node));
}

/* Channels stay innermost only if they make whole vectors: else rows give the better stores. */
static void resize_arrange(const sn_step *step, sn_layout *inputs, sn_layout *outputs) {
    const sn_tensor *input = &step->inputs[0].tensor;
    if (input->rank != 4) {
        return;
    }
    sn_layout wish = step->node->outputs[0]->layout;
    bool by_channels =
        input->dims[1] * (int64_t)snug_dtype_size(input->dtype) % 16 == 0 &&
        (wish == SN_LAYOUT_CHANNELS_LAST || (wish == SN_LAYOUT_ANY && input->strides[1] == 1));
    outputs[0] = by_channels ? SN_LAYOUT_CHANNELS_LAST : SN_LAYOUT_ROW_MAJOR;
    inputs[0] = by_channels ? sn_cuda_unless_innermost(input, 1, outputs[0]) : SN_LAYOUT_ANY;
}

static snug_status resize_prepare(sn_kernel *kernel, sn_weights *weights) {
    (void)weights;
    kernel->strided_output = true;
    return SNUG_OK;
}

/* True for what sn_cuda_resize takes. */
static bool is_plain(const sn_resize_args *args) {
    const sn_resizing *resizing = &args->resizing;
    return args->input.rank == 4 && !resizing->axes[0].resized && !resizing->axes[1].resized &&
           resizing->mode != SN_RESIZE_CUBIC && !resizing->antialias && !resizing->crops &&
           sn_cuda_is_small(args->input.dims[2]) && sn_cuda_is_small(args->input.dims[3]) &&
           sn_cuda_is_small(args->output.dims[1]) && sn_cuda_is_small(args->output.dims[2]) &&
           sn_cuda_is_small(args->output.dims[3]) &&
           sn_tensor_count(&args->output) / args->output.dims[0] < SN_CUDA_MAX_ITEMS;
}

/* Puts an axis of size 1 before the others. */
static void add_leading_axis(sn_resize_args *args) {
    sn_tensor *tensors[] = {&args->output, &args->input};
    for (int axis = args->input.rank; axis > 0; axis--) {
        args->resizing.axes[axis] = args->resizing.axes[axis - 1];
        for (int i = 0; i < 2; i++) {
            tensors[i]->dims[axis] = tensors[i]->dims[axis - 1];
            tensors[i]->strides[axis] = tensors[i]->strides[axis - 1];
        }
    }
    args->resizing.axes[0] = (sn_resize_axis){.input = 1, .output = 1, .scale = 1};
    for (int i = 0; i < 2; i++) {
        tensors[i]->dims[0] = 1;
        tensors[i]->rank++;
    }
}

static bool resize_describe(const sn_step *step, const sn_frame *frame, sn_resize_args *args) {
    if (!sn_cuda_reference_arguments(step, frame, args, sizeof *args)) {
        return false;
    }
    if (is_plain(args)) {
        return true;
    }
    const sn_resize_axis *axes = args->resizing.axes;
    while (args->input.rank < 5 && (args->input.rank < 3 || axes[0].resized || axes[1].resized)) {
        add_leading_axis(args);
    }
    return args->input.rank <= 5 && !axes[0].resized && !axes[1].resized &&
           sn_cuda_has_small_count(&step->inputs[0]) && sn_cuda_has_small_count(&step->outputs[0]);
}

static snug_status resize_plan(sn_step *step) {
    sn_resize_args args;
    return sn_cuda_verdict(resize_describe(step, NULL, &args));
}

static snug_status resize_launch(const sn_step *step, const sn_frame *frame) {
    sn_resize_args args;
    SN_TRY(sn_cuda_verdict(resize_describe(step, frame, &args)));
    return (is_plain(&args) ? sn_cuda_resize : sn_cuda_resample)(frame->stream, &args);
}

const sn_kernel_class sn_cuda_resize_kernel = {
    .name = "resize",
    .accepts = resize_accepts,
    .prepare = resize_prepare,
    .arrange = resize_arrange,
    .plan = resize_plan,
    .launch = resize_launch,
};
