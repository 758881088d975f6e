/* The kernel classes of SqueezeExcite and of the fused depthwise convolutions. */
#include "backend/cuda/kernels/fused.h"

#include "backend/cuda/kernels/operands.h"
#include "ops/conv/epilogue.h"
#include "ops/conv/window.h"
#include "ops/fused/fused.h"

/* Leaves room in an int for the blocks that overhang the end. */
#define LARGEST_COUNT (1 << 30)

/* The elements in a row of a picture, such that those under a tile can be counted in an int. */
#define LONGEST_ROW (1 << 26)

/* Their slices must fit the second axis of a grid. */
#define MOST_CHANNELS (1 << 20)

/* Weights take the tensors' dtype, and biases, which follow them, float32. */
static snug_status prepare(sn_kernel *kernel, sn_weights *weights) {
    SN_TRY(sn_cuda_convert_constants(kernel, weights));
    kernel->packing[2].dtype = SNUG_FLOAT32;
    kernel->packing[4].dtype = SNUG_FLOAT32;
    kernel->overwritable = sn_node_is(kernel->node, "SqueezeExcite") ? SN_INPUT(0) : 0;
    return SNUG_OK;
}

static void arrange(const sn_step *step, sn_layout *inputs, sn_layout *outputs) {
    (void)step;
    inputs[0] = SN_LAYOUT_CHANNELS_LAST;
    outputs[0] = SN_LAYOUT_CHANNELS_LAST;
}

static bool lies_as_asked(const sn_step *step) {
    bool fits = step->outputs[0].alignment >= SN_PORT_ALIGNMENT;
    for (int i = 1; i < step->input_count; i++) {
        const sn_operand *input = &step->inputs[i];
        fits &=
            !sn_step_has_input(step, i) || (input->space == SN_SPACE_WEIGHTS &&
                                            input->tensor.dtype == step->kernel->packing[i].dtype);
    }
    return fits;
}

static sn_cuda_fused_layer layer_at(const sn_step *step, const sn_frame *frame, int weights,
                                    sn_activation activation) {
    return (sn_cuda_fused_layer){sn_cuda_input(step, frame, weights).data,
                                 sn_cuda_input(step, frame, weights + 1).data, activation};
}

/* SqueezeExcite. */

static bool excite_accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return sn_node_is(node, "SqueezeExcite") && sn_cuda_takes_reals(node);
}

static bool excite_describe(const sn_step *step, const sn_frame *frame, sn_cuda_excite_job *job) {
    const sn_tensor input = sn_cuda_input(step, frame, 0);
    int64_t pixels = sn_tensor_count(&input) / input.dims[0] / input.dims[1];
    *job = (sn_cuda_excite_job){
        .output = sn_cuda_output(step, frame).data,
        .input = input.data,
        .first = layer_at(step, frame, SN_EXCITE_FIRST, sn_node_inner_activation(step->node)),
        .second = layer_at(step, frame, SN_EXCITE_SECOND, sn_node_activation(step->node)),
        .dtype = input.dtype,
        .images = (int)input.dims[0],
        .pixels = (int)pixels,
        .channels = (int)input.dims[1],
        .hidden = (int)step->inputs[SN_EXCITE_FIRST].tensor.dims[1],
    };
    return input.dims[0] <= LARGEST_COUNT && pixels <= LARGEST_COUNT && lies_as_asked(step);
}

static snug_status excite_plan(sn_step *step) {
    sn_cuda_excite_job job;
    SN_TRY(sn_cuda_verdict(excite_describe(step, NULL, &job)));
    step->workspace_size = sn_cuda_excite_workspace(&job);
    step->variant = step->workspace_size == 0 ? "excite in a cluster" : "excite in two passes";
    return SNUG_OK;
}

static snug_status excite_launch(const sn_step *step, const sn_frame *frame) {
    sn_cuda_excite_job job;
    SN_TRY(sn_cuda_verdict(excite_describe(step, frame, &job)));
    job.workspace = sn_workspace(frame, step);
    return sn_cuda_excite(frame->stream, &job);
}

const sn_kernel_class sn_cuda_excite_kernel = {
    .name = "excite",
    .accepts = excite_accepts,
    .prepare = prepare,
    .arrange = arrange,
    .plan = excite_plan,
    .launch = excite_launch,
};

/* ExpandedDepthwise. */

static bool expansion_accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return sn_node_is(node, "ExpandedDepthwise") && sn_dtype_is_half(node->inputs[0]->type.dtype);
}

static bool describe_shape(const sn_step *step, sn_cuda_fused_shape *shape) {
    const sn_tensor *input = &step->inputs[0].tensor;
    const sn_tensor *output = &step->outputs[0].tensor;
    const sn_window window = sn_node_window(step->node, input, &step->inputs[1].tensor);
    *shape = (sn_cuda_fused_shape){
        .dtype = input->dtype,
        .images = (int)input->dims[0],
        .channels = (int)output->dims[1],
        .input_size = {(int)input->dims[2], (int)input->dims[3]},
        .output_size = {(int)output->dims[2], (int)output->dims[3]},
        .pads_begin = {(int)window.pads_begin[0], (int)window.pads_begin[1]},
        .window = (int)window.kernel[0],
        .stride = (int)window.strides[0],
    };
    return sn_tensor_count(output) / SN_FUSED_MULTIPLE < SN_CUDA_MAX_ITEMS &&
           output->dims[1] <= MOST_CHANNELS && input->dims[2] <= LARGEST_COUNT &&
           input->dims[3] * input->dims[1] <= LONGEST_ROW && lies_as_asked(step);
}

static bool expansion_describe(const sn_step *step, const sn_frame *frame,
                               sn_cuda_expansion_job *job) {
    *job = (sn_cuda_expansion_job){
        .output = sn_cuda_output(step, frame).data,
        .input = sn_cuda_input(step, frame, 0).data,
        .expansion = layer_at(step, frame, SN_EXPANSION, sn_node_inner_activation(step->node)),
        .depthwise = layer_at(step, frame, 1, sn_node_activation(step->node)),
        .depth = (int)step->inputs[0].tensor.dims[1],
    };
    return describe_shape(step, &job->shape);
}

static snug_status expansion_plan(sn_step *step) {
    sn_cuda_expansion_job job;
    return sn_cuda_verdict(expansion_describe(step, NULL, &job));
}

static snug_status expansion_launch(const sn_step *step, const sn_frame *frame) {
    sn_cuda_expansion_job job;
    SN_TRY(sn_cuda_verdict(expansion_describe(step, frame, &job)));
    return sn_cuda_expanded_depthwise(frame->stream, &job);
}

const sn_kernel_class sn_cuda_expansion_kernel = {
    .name = "expanded depthwise",
    .accepts = expansion_accepts,
    .prepare = prepare,
    .arrange = arrange,
    .plan = expansion_plan,
    .launch = expansion_launch,
};

/* NormalizedDepthwise. */

static bool norm_accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return sn_node_is(node, "NormalizedDepthwise") && sn_dtype_is_half(node->inputs[0]->type.dtype);
}

static snug_status norm_prepare(sn_kernel *kernel, sn_weights *weights) {
    SN_TRY(prepare(kernel, weights));
    kernel->packing[SN_NORMALIZED_SCALE].dtype = SNUG_FLOAT32;
    return SNUG_OK;
}

static snug_status norm_plan(sn_step *step) {
    sn_cuda_fused_shape shape;
    return sn_cuda_verdict(describe_shape(step, &shape));
}

static snug_status norm_launch(const sn_step *step, const sn_frame *frame) {
    sn_cuda_depthwise_norm_job job = {
        .output = sn_cuda_output(step, frame).data,
        .input = sn_input_address(frame, step, 0),
        .filters = sn_input_address(frame, step, 1),
        .bias = sn_input_address(frame, step, SN_BIAS_INPUT),
        .scale = sn_input_address(frame, step, SN_NORMALIZED_SCALE),
        .shift = sn_input_address(frame, step, SN_NORMALIZED_SHIFT),
        .epsilon = sn_node_float(step->node, "epsilon", 0),
    };
    SN_TRY(sn_cuda_verdict(describe_shape(step, &job.shape)));
    return sn_cuda_normalized_depthwise(frame->stream, &job);
}

const sn_kernel_class sn_cuda_depthwise_norm_kernel = {
    .name = "depthwise and norm",
    .accepts = norm_accepts,
    .prepare = norm_prepare,
    .arrange = arrange,
    .plan = norm_plan,
    .launch = norm_launch,
};
