/* The kernel classes of NonZero, TopK, NonMaxSuppression, RoiAlign and the scatters. */
#include "backend/cuda/kernels/picks.h"

#include "backend/cuda/kernels/operands.h"
#include "backend/scatter.h"
#include "ops/select/select.h"

static bool is_countable(const sn_operand *operand) {
    return sn_tensor_count(&operand->tensor) < SN_CUDA_MAX_ITEMS / 2;
}

/* Without a frame, or if the output is not used, it has no address. */
static sn_tensor output_at(const sn_step *step, const sn_frame *frame, int index) {
    if (index >= step->output_count) {
        return (sn_tensor){0};
    }
    const sn_operand *operand = &step->outputs[index];
    bool bound = frame != NULL && operand->tensor.dtype != SNUG_DTYPE_NONE;
    return bound ? sn_bind(frame, operand) : operand->tensor;
}

/* NonZero. */

static bool nonzero_accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return sn_node_is(node, "NonZero") && sn_value_used(node->outputs[SN_NONZERO_MARKS]);
}

static snug_status nonzero_plan(sn_step *step) {
    return sn_cuda_verdict(is_countable(&step->inputs[0]));
}

static snug_status nonzero_launch(const sn_step *step, const sn_frame *frame) {
    const sn_tensor input = sn_cuda_input(step, frame, 0);
    sn_mark_nonzero_args args = {
        .length = sn_tensor_count(&input),
        .marks = output_at(step, frame, SN_NONZERO_MARKS).data,
        .counts = output_at(step, frame, SN_NONZERO_STARTS).data,
    };
    if (!sn_tensor_reshape(&input, &(sn_type){input.dtype, 1, {args.length}}, &args.input)) {
        args.input = input;
    }
    return sn_cuda_mark_nonzero(frame->stream, &args, sn_cuda_output(step, frame).data);
}

const sn_kernel_class sn_cuda_nonzero_kernel = {
    .name = "nonzero",
    .accepts = nonzero_accepts,
    .plan = nonzero_plan,
    .launch = nonzero_launch,
};

/* TopK. */

static bool top_k_accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return sn_node_is(node, "TopK") && snug_dtype_size(node->inputs[0]->type.dtype) <= 4;
}

static sn_cuda_ranking top_k_describe(const sn_step *step, const sn_frame *frame,
                                      sn_top_k_args *args) {
    const sn_tensor input = sn_cuda_input(step, frame, 0);
    const sn_tensor outputs[] = {output_at(step, frame, 0), output_at(step, frame, 1)};
    *args = sn_top_k_tensors(step->node, &input, &outputs[0], &outputs[1]);
    int last = input.rank - 1;
    return (sn_cuda_ranking){
        .input = args->input,
        .rows = sn_tensor_count(&input) / args->input.dims[last],
        .length = args->input.dims[last],
        .keep = args->values.dims[last],
        .descending = sn_node_int(step->node, "largest", 1) != 0,
    };
}

static snug_status top_k_plan(sn_step *step) {
    SN_TRY(sn_cuda_verdict(is_countable(&step->inputs[0])));
    sn_top_k_args args;
    const sn_cuda_ranking ranking = top_k_describe(step, NULL, &args);
    step->workspace_size = sn_cuda_ranking_bytes(&ranking);
    return SNUG_OK;
}

static snug_status top_k_launch(const sn_step *step, const sn_frame *frame) {
    sn_top_k_args args;
    const sn_cuda_ranking ranking = top_k_describe(step, frame, &args);
    return sn_cuda_top_k(frame->stream, &ranking, &args, sn_workspace(frame, step));
}

const sn_kernel_class sn_cuda_top_k_kernel = {
    .name = "top_k",
    .accepts = top_k_accepts,
    .plan = top_k_plan,
    .launch = top_k_launch,
};

/* NonMaxSuppression. */

static bool suppression_accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return sn_node_is(node, "NonMaxSuppression");
}

static sn_cuda_suppression_job suppression_describe(const sn_step *step, const sn_frame *frame) {
    sn_tensor inputs[SN_NMS_INPUTS];
    for (int i = 0; i < SN_NMS_INPUTS; i++) {
        inputs[i] = sn_cuda_input(step, frame, i);
    }
    const sn_tensor scores = inputs[SN_NMS_SCORES];
    return (sn_cuda_suppression_job){
        .scores =
            {
                .input = scores,
                .rows = scores.dims[0] * scores.dims[1],
                .length = scores.dims[2],
                .keep = scores.dims[2],
                .descending = true,
                .filters = true,
                .rule = sn_read_suppression(step->node, inputs),
            },
        .boxes = inputs[SN_NMS_BOXES],
        .output = output_at(step, frame, 1),
        .total = output_at(step, frame, 0).data,
    };
}

static snug_status suppression_plan(sn_step *step) {
    SN_TRY(sn_cuda_verdict(is_countable(&step->inputs[SN_NMS_SCORES])));
    const sn_cuda_suppression_job job = suppression_describe(step, NULL);
    step->workspace_size = sn_cuda_suppression_bytes(&job);
    return SNUG_OK;
}

static snug_status suppression_launch(const sn_step *step, const sn_frame *frame) {
    const sn_cuda_suppression_job job = suppression_describe(step, frame);
    return sn_cuda_suppress(frame->stream, &job, sn_workspace(frame, step));
}

const sn_kernel_class sn_cuda_suppression_kernel = {
    .name = "suppression",
    .accepts = suppression_accepts,
    .plan = suppression_plan,
    .launch = suppression_launch,
};

/* RoiAlign. */

static bool roi_align_accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return sn_node_is(node, "RoiAlign") && sn_cuda_takes_reals(node);
}

static void roi_align_arrange(const sn_step *step, sn_layout *inputs, sn_layout *outputs) {
    inputs[0] = sn_cuda_unless_innermost(&step->inputs[0].tensor, 1, SN_LAYOUT_CHANNELS_LAST);
    outputs[0] = SN_LAYOUT_CHANNELS_LAST;
}

static snug_status roi_align_plan(sn_step *step) {
    return sn_cuda_verdict(is_countable(&step->outputs[0]));
}

static snug_status roi_align_launch(const sn_step *step, const sn_frame *frame) {
    sn_roi_align_args args;
    SN_TRY(sn_cuda_verdict(sn_cuda_element_arguments(step, frame, &args, sizeof args)));
    return sn_cuda_roi_align(frame->stream, &args);
}

const sn_kernel_class sn_cuda_roi_align_kernel = {
    .name = "roi_align",
    .accepts = roi_align_accepts,
    .arrange = roi_align_arrange,
    .plan = roi_align_plan,
    .launch = roi_align_launch,
};

/* ScatterElements and ScatterND. */

static snug_status scatter_move(const sn_frame *frame, const sn_scatter_claimed_args *args) {
    return sn_cuda_scatter_runs(frame->stream, args);
}

static snug_status scatter_launch(const sn_step *step, const sn_frame *frame) {
    return sn_scatter_launch(step, frame, scatter_move);
}

const sn_kernel_class sn_cuda_scatter_kernel = {
    .name = "scatter",
    .accepts = sn_scatter_accepts,
    .prepare = sn_scatter_prepare,
    .arrange = sn_scatter_arrange,
    .plan = sn_scatter_plan,
    .launch = scatter_launch,
};
