/* The kernel class of a network's first convolution, the stem. */
#include "backend/cuda/conv/stem.h"

#include "backend/cuda/common/attributes.h"
#include "backend/cuda/conv/filters.h"
#include "backend/cuda/conv/pictures.h"
#include "ops/conv/epilogue.h"
#include "ops/element.h"

static bool stem_accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    if (!sn_cuda_has_constant_filters(node)) {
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
    return sn_cuda_narrow_window(&window, &filters, &filters, &narrow) &&
           sn_cuda_stem_fits(&narrow, filters.dims[0]);
}

static snug_status stem_prepare(sn_kernel *kernel, sn_weights *weights) {
    SN_TRY(sn_cuda_pack_bias(kernel, weights));
    const sn_value *filters = kernel->node->inputs[1];
    const sn_dim *dims = filters->type.dims;
    int64_t taps = dims[2] * dims[3];
    sn_tensor to = {.dtype = kernel->node->outputs[0]->type.dtype};
    size_t size = (size_t)sn_cuda_stem_weight_count(dims[0], taps) * snug_dtype_size(to.dtype);
    SN_TRY(weights->add(weights, size, &((sn_cuda_filters *)kernel->state)->weights, &to.data));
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
        .activation = sn_cuda_activation(step),
    };
    const sn_window window = sn_cuda_step_window(step);
    return sn_cuda_narrow_window(&window, &job->input, &job->output, &job->window) &&
           sn_tensor_count(&job->output) / job->output.dims[1] < SN_CUDA_MAX_ITEMS;
}

static snug_status stem_plan(sn_step *step) {
    sn_cuda_stem_job job;
    return sn_cuda_verdict(stem_describe(step, NULL, &job));
}

static snug_status stem_launch(const sn_step *step, const sn_frame *frame) {
    const sn_cuda_filters *self = step->kernel->state;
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
    .release = sn_cuda_release_filters,
    .arrange = stem_arrange,
    .plan = stem_plan,
    .launch = stem_launch,
};
