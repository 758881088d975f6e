/* The kernel classes of a network's first convolution, and of Stem. */
#include "backend/cuda/conv/stem.h"

#include <stdlib.h>

#include "backend/cuda/common/attributes.h"
#include "backend/cuda/conv/filters.h"
#include "backend/cuda/conv/pictures.h"
#include "ops/conv/epilogue.h"
#include "ops/element.h"

/* From here on, the products are most of a stem's work, and strips make them faster. */
#define MANY_TAPS 25
#define MANY_FILTERS 48

static bool strip_stem_accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return (sn_node_is(node, "Stem") || sn_is_simple_stem(node)) &&
           node->inputs[1]->type.dims[0] <= SN_CUDA_MOST_STRIP_FILTERS;
}

static bool prefers_strips(const sn_device *device, const sn_node *node) {
    if (!strip_stem_accepts(device, node)) {
        return false;
    }
    const sn_dim *dims = node->inputs[1]->type.dims;
    return sn_stem_has_pool(node) || (dims[2] * dims[3] >= MANY_TAPS && dims[0] >= MANY_FILTERS);
}

static bool stem_accepts(const sn_device *device, const sn_node *node) {
    if (prefers_strips(device, node) ||
        (!sn_node_is(node, "Stem") && !sn_cuda_has_constant_filters(node))) {
        return false;
    }
    const sn_type *input = &node->inputs[0]->type;
    const sn_tensor filters = sn_tensor_dense(&node->inputs[1]->type, SN_LAYOUT_ROW_MAJOR, NULL);
    snug_dtype dtype = sn_stem_dtype(node);
    if (!sn_dtype_is_half(dtype) || (input->dtype != dtype && input->dtype != SNUG_FLOAT32) ||
        input->rank != 4 || filters.rank != 4 || filters.dims[0] % 8 != 0 ||
        filters.dims[1] > SN_STEM_CHANNELS || sn_node_int(node, "group", 1) != 1 ||
        sn_node_input(node, SN_RESIDUAL_INPUT) != NULL) {
        return false;
    }
    /* Only the pads depend on the input, so the weights can stand in for it. */
    const sn_window window = sn_node_window(node, &filters, &filters);
    sn_cuda_window narrow;
    return sn_cuda_narrow_window(&window, &filters, &filters, &narrow) &&
           sn_cuda_stem_fits(&narrow, filters.dims[0]);
}

static snug_status pack_weights(sn_kernel *kernel, sn_weights *weights, bool takes_strips) {
    SN_TRY(sn_cuda_pack_bias(kernel, weights));
    kernel->strided_output = true;
    const sn_value *filters = kernel->node->inputs[1];
    const sn_tensor from =
        sn_tensor_dense(&filters->type, SN_LAYOUT_ROW_MAJOR, filters->data->data);
    sn_tensor to = {.dtype = sn_stem_dtype(kernel->node)};
    int64_t count =
        takes_strips ? sn_cuda_strip_weight_count(from.dims) : sn_cuda_stem_weight_count(from.dims);
    SN_TRY(weights->add(weights, (size_t)count * snug_dtype_size(to.dtype),
                        &((sn_cuda_filters *)kernel->state)->weights, &to.data));
    for (int64_t index = 0; index < sn_tensor_count(&from); index++) {
        int64_t at[SN_MAX_RANK] = {0};
        sn_unravel(&from, index, at);
        int64_t place = takes_strips ? sn_cuda_strip_weight_at(from.dims, at)
                                     : sn_cuda_stem_weight_at(from.dims, at);
        sn_move(&to, place, &from, index);
    }
    return SNUG_OK;
}

static snug_status stem_prepare(sn_kernel *kernel, sn_weights *weights) {
    return pack_weights(kernel, weights, false);
}

static snug_status strip_stem_prepare(sn_kernel *kernel, sn_weights *weights) {
    return pack_weights(kernel, weights, true);
}

static bool has_small_planes(const sn_tensor *picture) {
    return (picture->dims[2] - 1) * llabs(picture->strides[2]) +
               (picture->dims[3] - 1) * llabs(picture->strides[3]) <=
           INT32_MAX;
}

static void stem_arrange(const sn_step *step, sn_layout *inputs, sn_layout *outputs) {
    inputs[0] = has_small_planes(&step->inputs[0].tensor) ? SN_LAYOUT_ANY : SN_LAYOUT_ROW_MAJOR;
    outputs[0] = SN_LAYOUT_CHANNELS_LAST;
}

static snug_status stem_plan(sn_step *step) {
    sn_cuda_stem_job *job = step->state;
    const sn_tensor *input = &step->inputs[0].tensor;
    const sn_tensor *output = &step->outputs[0].tensor;
    const sn_window window = sn_cuda_step_window(step);
    const sn_stem_pool pool = sn_stem_pool_of(step->node, input, &window);
    *job = (sn_cuda_stem_job){
        .activation = sn_cuda_activation(step),
        .dtype = pool.input.dtype,
        .sizes = {(int)pool.input.dims[2], (int)pool.input.dims[3]},
        .coding = sn_stem_coding(step->node),
    };
    return sn_cuda_verdict(sn_cuda_narrow_window(&window, input, output, &job->window) &&
                           sn_cuda_narrow_window(&pool.window, &pool.input, output, &job->pool) &&
                           sn_tensor_count(output) / output->dims[1] < SN_CUDA_MAX_ITEMS &&
                           has_small_planes(input));
}

static sn_cuda_stem_job bind_job(const sn_step *step, const sn_frame *frame) {
    const sn_cuda_filters *self = step->kernel->state;
    const char *image = frame->bases[SN_SPACE_WEIGHTS];
    sn_cuda_stem_job job = *(const sn_cuda_stem_job *)step->state;
    job.output = sn_cuda_output(step, frame);
    job.input = sn_cuda_input(step, frame, 0);
    job.weights = image + self->weights;
    job.bias = (const float *)(image + self->bias);
    return job;
}

static snug_status stem_launch(const sn_step *step, const sn_frame *frame) {
    const sn_cuda_stem_job job = bind_job(step, frame);
    return sn_cuda_stem(frame->stream, &job);
}

static snug_status strip_stem_launch(const sn_step *step, const sn_frame *frame) {
    const sn_cuda_stem_job job = bind_job(step, frame);
    return sn_cuda_strip_stem(frame->stream, &job);
}

const sn_kernel_class sn_cuda_stem_kernel = {
    .name = "stem",
    .accepts = stem_accepts,
    .prepare = stem_prepare,
    .release = sn_cuda_release_filters,
    .arrange = stem_arrange,
    .plan = stem_plan,
    .step_state_size = sizeof(sn_cuda_stem_job),
    .launch = stem_launch,
};

const sn_kernel_class sn_cuda_strip_stem_kernel = {
    .name = "strip stem",
    .accepts = strip_stem_accepts,
    .prepare = strip_stem_prepare,
    .release = sn_cuda_release_filters,
    .arrange = stem_arrange,
    .plan = stem_plan,
    .step_state_size = sizeof(sn_cuda_stem_job),
    .launch = strip_stem_launch,
};
