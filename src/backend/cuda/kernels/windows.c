/* The kernel classes of pools, depthwise convolutions and stems. */
#include "backend/cuda/kernels/windows.h"

#include "backend/cuda/kernels/operands.h"
#include "ops/conv/epilogue.h"
#include "ops/conv/window.h"
#include "ops/element.h"
#include "ops/elementwise/pointwise.h"

/* Leaves room in an int for sums of a few sizes, and for the tiles that overhang an edge. */
#define LARGEST_EXTENT (1 << 27)

/* A pool's threads visit the taps in the padding too; the element functions do not. */
#define MOST_POOL_TAPS (1 << 16)

static bool is_picture(int rank) {
    return rank == 3 || rank == 4;
}

/* A sequence becomes a picture of height 1. */
static sn_tensor as_picture(sn_tensor tensor) {
    if (tensor.rank == 3) {
        tensor.rank = 4;
        tensor.dims[3] = tensor.dims[2];
        tensor.strides[3] = tensor.strides[2];
        tensor.dims[2] = 1;
    }
    return tensor;
}

static bool narrow_window(const sn_window *window, const sn_tensor *input, const sn_tensor *output,
                          sn_cuda_window *narrow) {
    *narrow = (sn_cuda_window){.kernel = {1, 1}, .strides = {1, 1}, .dilations = {1, 1}};
    for (int axis = 0; axis < window->rank; axis++) {
        int to = axis + 2 - window->rank;
        int64_t padded = input->dims[2 + to] + window->pads_begin[axis] + window->pads_end[axis] +
                         window->overhang[axis];
        if (padded > LARGEST_EXTENT || window->strides[axis] > LARGEST_EXTENT ||
            window->dilations[axis] > LARGEST_EXTENT) {
            return false;
        }
        narrow->kernel[to] = (int)window->kernel[axis];
        narrow->strides[to] = (int)window->strides[axis];
        narrow->dilations[to] = (int)window->dilations[axis];
        narrow->pads_begin[to] = (int)window->pads_begin[axis];
        narrow->pads_end[to] = (int)window->pads_end[axis];
    }
    return sn_tensor_count(output) / output->dims[0] < SN_CUDA_MAX_ITEMS;
}

static void arrange(const sn_step *step, sn_layout *inputs, sn_layout *outputs) {
    if (!is_picture(step->inputs[0].tensor.rank)) {
        return;
    }
    inputs[0] = sn_cuda_unless_innermost(&step->inputs[0].tensor, 1, SN_LAYOUT_CHANNELS_LAST);
    outputs[0] = SN_LAYOUT_CHANNELS_LAST;
    if (sn_step_has_input(step, SN_RESIDUAL_INPUT)) {
        inputs[SN_RESIDUAL_INPUT] = sn_cuda_unless_innermost(
            &step->inputs[SN_RESIDUAL_INPUT].tensor, 1, SN_LAYOUT_CHANNELS_LAST);
    }
}

/* Pools. */

static bool pool_accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return (sn_node_is(node, "MaxPool") || sn_node_is(node, "AveragePool")) &&
           sn_cuda_takes_reals(node);
}

static snug_status pool_prepare(sn_kernel *kernel, sn_weights *weights) {
    (void)weights;
    kernel->strided_output = true;
    return SNUG_OK;
}

static bool pool_describe(const sn_step *step, const sn_frame *frame, sn_cuda_pool_job *job) {
    const sn_tensor input = sn_cuda_input(step, frame, 0);
    if (!is_picture(input.rank)) {
        return false;
    }
    const sn_window window = sn_node_window(step->node, &input, NULL);
    *job = (sn_cuda_pool_job){
        .output = as_picture(sn_cuda_output(step, frame)),
        .input = as_picture(input),
        .is_max = sn_node_is(step->node, "MaxPool"),
        .counts_pads = window.count_include_pad,
    };
    return narrow_window(&window, &job->input, &job->output, &job->window) &&
           window.kernel[0] * window.kernel[1] <= MOST_POOL_TAPS;
}

static snug_status pool_plan(sn_step *step) {
    sn_cuda_pool_job job;
    return sn_cuda_verdict(pool_describe(step, NULL, &job));
}

static snug_status pool_launch(const sn_step *step, const sn_frame *frame) {
    sn_cuda_pool_job job;
    SN_TRY(sn_cuda_verdict(pool_describe(step, frame, &job)));
    return sn_cuda_pool(frame->stream, &job);
}

const sn_kernel_class sn_cuda_pool_kernel = {
    .name = "pool",
    .accepts = pool_accepts,
    .prepare = pool_prepare,
    .arrange = arrange,
    .plan = pool_plan,
    .launch = pool_launch,
};

/* Depthwise convolutions. */

/* Offsets in the weight image. */
typedef struct packed {
    size_t weights;
    size_t bias;
} packed;

static bool has_constant_filters(const sn_node *node) {
    if (!sn_node_is(node, "Conv")) {
        return false;
    }
    const sn_value *filters = node->inputs[1];
    const sn_value *bias = sn_node_input(node, SN_BIAS_INPUT);
    return filters->is_constant && is_picture(filters->type.rank) &&
           sn_type_count(&filters->type) > 0 &&
           (bias == NULL ||
            (bias->is_constant && sn_type_count(&bias->type) == filters->type.dims[0]));
}

static bool depthwise_accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    if (!has_constant_filters(node) || !sn_cuda_takes_reals(node)) {
        return false;
    }
    const sn_value *filters = node->inputs[1];
    const sn_value *residual = sn_node_input(node, SN_RESIDUAL_INPUT);
    int64_t groups = sn_node_int(node, "group", 1);
    return groups > 1 && filters->type.dims[0] == groups && filters->type.dims[1] == 1 &&
           (residual == NULL || residual->type.dtype == node->outputs[0]->type.dtype);
}

/* Stores a constant of `channels` rows transposed. An omitted one has a column of zeros. */
static snug_status pack_transposed(sn_weights *weights, const sn_value *value, int64_t channels,
                                   snug_dtype dtype, size_t *offset) {
    int64_t taps = value != NULL ? sn_type_count(&value->type) / channels : 1;
    sn_tensor to = {.dtype = dtype};
    SN_TRY(weights->add(weights, (size_t)(taps * channels) * snug_dtype_size(dtype), offset,
                        &to.data));
    if (value == NULL) {
        return SNUG_OK;
    }
    const sn_tensor from = {.data = value->data->data, .dtype = value->type.dtype};
    for (int64_t channel = 0; channel < channels; channel++) {
        for (int64_t tap = 0; tap < taps; tap++) {
            sn_move(&to, tap * channels + channel, &from, channel * taps + tap);
        }
    }
    return SNUG_OK;
}

/* Sets the state, and leaves the weights for the caller to pack. */
static snug_status pack_bias(sn_kernel *kernel, sn_weights *weights) {
    packed *self = sn_alloc(1, sizeof *self);
    if (self == NULL) {
        return sn_fail_host_memory();
    }
    kernel->state = self;
    kernel->packing[1].is_private = true;
    kernel->packing[SN_BIAS_INPUT].is_private = true;
    return pack_transposed(weights, sn_node_input(kernel->node, SN_BIAS_INPUT),
                           kernel->node->inputs[1]->type.dims[0], SNUG_FLOAT32, &self->bias);
}

static snug_status depthwise_prepare(sn_kernel *kernel, sn_weights *weights) {
    SN_TRY(pack_bias(kernel, weights));
    const sn_value *filters = kernel->node->inputs[1];
    kernel->overwritable = SN_INPUT(SN_RESIDUAL_INPUT);
    kernel->strided_output = true;
    return pack_transposed(weights, filters, filters->type.dims[0],
                           kernel->node->outputs[0]->type.dtype,
                           &((packed *)kernel->state)->weights);
}

static void release_packed(sn_kernel *kernel) {
    sn_free(kernel->state);
}

static bool depthwise_describe(const sn_step *step, const sn_frame *frame,
                               sn_cuda_depthwise_job *job) {
    const sn_tensor input = sn_cuda_input(step, frame, 0);
    const sn_window window = sn_node_window(step->node, &input, &step->inputs[1].tensor);
    *job = (sn_cuda_depthwise_job){
        .output = as_picture(sn_cuda_output(step, frame)),
        .input = as_picture(input),
        .residual = as_picture(sn_cuda_input(step, frame, SN_RESIDUAL_INPUT)),
        .activation = sn_node_activation(step->node),
    };
    return narrow_window(&window, &job->input, &job->output, &job->window);
}

static snug_status depthwise_plan(sn_step *step) {
    sn_cuda_depthwise_job job;
    return sn_cuda_verdict(depthwise_describe(step, NULL, &job));
}

static snug_status depthwise_launch(const sn_step *step, const sn_frame *frame) {
    const packed *self = step->kernel->state;
    const char *image = frame->bases[SN_SPACE_WEIGHTS];
    sn_cuda_depthwise_job job;
    SN_TRY(sn_cuda_verdict(depthwise_describe(step, frame, &job)));
    job.weights = image + self->weights;
    job.bias = (const float *)(image + self->bias);
    return sn_cuda_depthwise(frame->stream, &job);
}

const sn_kernel_class sn_cuda_depthwise_kernel = {
    .name = "depthwise",
    .accepts = depthwise_accepts,
    .prepare = depthwise_prepare,
    .release = release_packed,
    .arrange = arrange,
    .plan = depthwise_plan,
    .launch = depthwise_launch,
};

/* Stems. */

static bool stem_accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    if (!has_constant_filters(node)) {
        return false;
    }
    const sn_type *input = &node->inputs[0]->type;
    const sn_tensor filters = sn_tensor_dense(&node->inputs[1]->type, SN_LAYOUT_ROW_MAJOR, NULL);
    snug_dtype dtype = node->outputs[0]->type.dtype;
    if (!sn_dtype_is_half(dtype) || (input->dtype != dtype && input->dtype != SNUG_FLOAT32) ||
        input->rank != 4 || filters.rank != 4 || filters.dims[0] % 8 != 0 ||
        filters.dims[1] > SN_CUDA_STEM_CHANNELS || sn_node_int(node, "group", 1) != 1 ||
        sn_node_input(node, SN_RESIDUAL_INPUT) != NULL) {
        return false;
    }
    /* Only the pads depend on the input, so the weights can stand in for it. */
    const sn_window window = sn_node_window(node, &filters, &filters);
    sn_cuda_window narrow;
    return narrow_window(&window, &filters, &filters, &narrow) &&
           sn_cuda_stem_fits(&narrow, filters.dims[0]);
}

static snug_status stem_prepare(sn_kernel *kernel, sn_weights *weights) {
    SN_TRY(pack_bias(kernel, weights));
    const sn_value *filters = kernel->node->inputs[1];
    const sn_dim *dims = filters->type.dims;
    int64_t taps = dims[2] * dims[3];
    sn_tensor to = {.dtype = kernel->node->outputs[0]->type.dtype};
    size_t size = (size_t)sn_cuda_stem_weight_count(dims[0], taps) * snug_dtype_size(to.dtype);
    SN_TRY(weights->add(weights, size, &((packed *)kernel->state)->weights, &to.data));
    const sn_tensor from = {.data = filters->data->data, .dtype = filters->type.dtype};
    for (int64_t index = 0; index < dims[0] * dims[1] * taps; index++) {
        int64_t plane = index / taps;
        sn_move(&to, sn_cuda_stem_weight_at(taps, plane / dims[1], index % taps, plane % dims[1]),
                &from, index);
    }
    return SNUG_OK;
}

static void stem_arrange(const sn_step *step, sn_layout *inputs, sn_layout *outputs) {
    (void)step;
    inputs[0] = SN_LAYOUT_ANY;
    outputs[0] = SN_LAYOUT_CHANNELS_LAST;
}

static bool stem_describe(const sn_step *step, const sn_frame *frame, sn_cuda_stem_job *job) {
    *job = (sn_cuda_stem_job){
        .output = sn_cuda_output(step, frame),
        .input = sn_cuda_input(step, frame, 0),
        .activation = sn_node_activation(step->node),
    };
    const sn_window window = sn_node_window(step->node, &job->input, &step->inputs[1].tensor);
    return narrow_window(&window, &job->input, &job->output, &job->window) &&
           sn_tensor_count(&job->output) / job->output.dims[1] < SN_CUDA_MAX_ITEMS;
}

static snug_status stem_plan(sn_step *step) {
    sn_cuda_stem_job job;
    return sn_cuda_verdict(stem_describe(step, NULL, &job));
}

static snug_status stem_launch(const sn_step *step, const sn_frame *frame) {
    const packed *self = step->kernel->state;
    const char *image = frame->bases[SN_SPACE_WEIGHTS];
    sn_cuda_stem_job job;
    SN_TRY(sn_cuda_verdict(stem_describe(step, frame, &job)));
    job.weights = image + self->weights;
    job.bias = (const float *)(image + self->bias);
    return sn_cuda_stem(frame->stream, &job);
}

const sn_kernel_class sn_cuda_stem_kernel = {
    .name = "stem",
    .accepts = stem_accepts,
    .prepare = stem_prepare,
    .release = release_packed,
    .arrange = stem_arrange,
    .plan = stem_plan,
    .launch = stem_launch,
};
