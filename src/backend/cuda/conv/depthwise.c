/* The kernel class of depthwise convolutions. */
#include "backend/cuda/conv/depthwise.h"

#include "backend/cuda/common/attributes.h"
#include "backend/cuda/conv/filters.h"
#include "backend/cuda/conv/pictures.h"
#include "ops/conv/epilogue.h"

static bool depthwise_accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    if (!sn_cuda_has_constant_filters(node) || !sn_cuda_takes_reals(node)) {
        return false;
    }
    const sn_value *filters = node->inputs[1];
    const sn_value *residual = sn_node_input(node, SN_RESIDUAL_INPUT);
    int64_t groups = sn_node_int(node, "group", 1);
    return groups > 1 && filters->type.dims[0] == groups && filters->type.dims[1] == 1 &&
           (residual == NULL || residual->type.dtype == node->outputs[0]->type.dtype);
}

static snug_status depthwise_prepare(sn_kernel *kernel, sn_weights *weights) {
    SN_TRY(sn_cuda_pack_bias(kernel, weights));
    const sn_value *filters = kernel->node->inputs[1];
    kernel->overwritable = SN_INPUT(SN_RESIDUAL_INPUT);
    kernel->strided_output = true;
    return sn_cuda_pack_transposed(weights, filters, filters->type.dims[0],
                                   kernel->node->outputs[0]->type.dtype,
                                   &((sn_cuda_filters *)kernel->state)->weights);
}

static bool depthwise_describe(const sn_step *step, const sn_frame *frame,
                               sn_cuda_depthwise_job *job) {
    const sn_tensor input = sn_cuda_input(step, frame, 0);
    const sn_window window = sn_cuda_step_window(step);
    *job = (sn_cuda_depthwise_job){
        .output = sn_cuda_as_picture(sn_cuda_output(step, frame)),
        .input = sn_cuda_as_picture(input),
        .residual = sn_cuda_as_picture(sn_cuda_input(step, frame, SN_RESIDUAL_INPUT)),
        .activation = sn_cuda_activation(step),
    };
    return sn_cuda_narrow_window(&window, &job->input, &job->output, &job->window);
}

static snug_status depthwise_plan(sn_step *step) {
    sn_cuda_depthwise_job job;
    return sn_cuda_verdict(depthwise_describe(step, NULL, &job));
}

static snug_status depthwise_launch(const sn_step *step, const sn_frame *frame) {
    const sn_cuda_filters *self = step->kernel->state;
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
    .release = sn_cuda_release_filters,
    .arrange = sn_cuda_window_arrange,
    .plan = depthwise_plan,
    .launch = depthwise_launch,
};
