/* The kernel classes of Concat, Pad, Tile, the gathers and Resize. */
#include "backend/cuda/kernels/moves.h"

#include <stdlib.h>

#include "backend/cuda/kernels/operands.h"
#include "ops/rules.h"

static bool is_small(int64_t size) {
    return llabs(size) < SN_CUDA_MAX_ITEMS / 2;
}

/* Concat. */

static bool concat_accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return sn_node_is(node, "Concat");
}

static snug_status concat_plan(sn_step *step) {
    for (int i = 0; i < step->input_count; i++) {
        SN_TRY(sn_cuda_verdict(step->inputs[i].tensor.dtype == step->outputs[0].tensor.dtype));
    }
    return SNUG_OK;
}

static snug_status concat_launch(const sn_step *step, const sn_frame *frame) {
    sn_tensor rest = sn_cuda_output(step, frame);
    int axis = sn_node_axis(step->node, 0, rest.rank);
    int64_t stride = rest.strides[axis] * (int64_t)snug_dtype_size(rest.dtype);
    sn_tensor to[SN_CUDA_COPIES_TOGETHER];
    sn_tensor from[SN_CUDA_COPIES_TOGETHER];
    for (int first = 0; first < step->input_count; first += SN_CUDA_COPIES_TOGETHER) {
        int count = SN_MIN(step->input_count - first, SN_CUDA_COPIES_TOGETHER);
        for (int i = 0; i < count; i++) {
            from[i] = sn_cuda_input(step, frame, first + i);
            to[i] = rest;
            to[i].dims[axis] = from[i].dims[axis];
            rest.data = (char *)rest.data + from[i].dims[axis] * stride;
        }
        SN_TRY(sn_cuda_copy_together(frame->stream, to, from, count));
    }
    return SNUG_OK;
}

const sn_kernel_class sn_cuda_concat_kernel = {
    .name = "concat",
    .accepts = concat_accepts,
    .prepare = sn_cuda_convert_constants,
    .plan = concat_plan,
    .launch = concat_launch,
};

/* Pad and Tile. */

static bool pad_accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return sn_node_is(node, "Pad") || sn_node_is(node, "Tile");
}

static bool pad_describe(const sn_step *step, const sn_frame *frame, sn_pad_args *args) {
    if (!sn_cuda_element_arguments(step, frame, args, sizeof *args)) {
        return false;
    }
    for (int axis = 0; axis < args->input.rank; axis++) {
        if (!is_small(args->input.dims[axis]) || !is_small(args->before[axis])) {
            return false;
        }
    }
    snug_dtype dtype = args->output.dtype;
    return is_small(sn_tensor_count(&args->output)) && args->input.dtype == dtype &&
           (args->fill.dtype == dtype || args->fill.dtype == SNUG_DTYPE_NONE);
}

static snug_status pad_plan(sn_step *step) {
    sn_pad_args args;
    return sn_cuda_verdict(pad_describe(step, NULL, &args));
}

static snug_status pad_launch(const sn_step *step, const sn_frame *frame) {
    sn_pad_args args;
    SN_TRY(sn_cuda_verdict(pad_describe(step, frame, &args)));
    return sn_cuda_pad(frame->stream, &args);
}

const sn_kernel_class sn_cuda_pad_kernel = {
    .name = "pad",
    .accepts = pad_accepts,
    .prepare = sn_cuda_convert_constants,
    .plan = pad_plan,
    .launch = pad_launch,
};

/* Gather, GatherElements and GatherND. */

static bool gather_accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return sn_node_is(node, "Gather") || sn_node_is(node, "GatherElements") ||
           sn_node_is(node, "GatherND");
}

static bool gather_describe(const sn_step *step, const sn_frame *frame, sn_gather_args *args) {
    return sn_cuda_element_arguments(step, frame, args, sizeof *args) &&
           is_small(sn_tensor_count(&args->output)) &&
           args->data.tensor.dtype == args->output.dtype;
}

static snug_status gather_plan(sn_step *step) {
    sn_gather_args args;
    return sn_cuda_verdict(gather_describe(step, NULL, &args));
}

static snug_status gather_launch(const sn_step *step, const sn_frame *frame) {
    sn_gather_args args;
    SN_TRY(sn_cuda_verdict(gather_describe(step, frame, &args)));
    return sn_cuda_gather(frame->stream, &args);
}

const sn_kernel_class sn_cuda_gather_kernel = {
    .name = "gather",
    .accepts = gather_accepts,
    .prepare = sn_cuda_convert_constants,
    .plan = gather_plan,
    .launch = gather_launch,
};

/* Resize. */

static bool resize_accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return sn_node_is(node, "Resize") && sn_cuda_takes_reals(node);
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

static bool resize_describe(const sn_step *step, const sn_frame *frame, sn_resize_args *args) {
    const sn_resizing *resizing = &args->resizing;
    return sn_cuda_element_arguments(step, frame, args, sizeof *args) && args->input.rank == 4 &&
           !resizing->axes[0].resized && !resizing->axes[1].resized &&
           resizing->mode != SN_RESIZE_CUBIC && !resizing->antialias && !resizing->crops &&
           is_small(args->input.dims[2]) && is_small(args->input.dims[3]) &&
           is_small(sn_tensor_count(&args->output) / args->output.dims[0]);
}

static snug_status resize_plan(sn_step *step) {
    sn_resize_args args;
    return sn_cuda_verdict(resize_describe(step, NULL, &args));
}

static snug_status resize_launch(const sn_step *step, const sn_frame *frame) {
    sn_resize_args args;
    SN_TRY(sn_cuda_verdict(resize_describe(step, frame, &args)));
    return sn_cuda_resize(frame->stream, &args);
}

const sn_kernel_class sn_cuda_resize_kernel = {
    .name = "resize",
    .accepts = resize_accepts,
    .prepare = resize_prepare,
    .arrange = resize_arrange,
    .plan = resize_plan,
    .launch = resize_launch,
};
