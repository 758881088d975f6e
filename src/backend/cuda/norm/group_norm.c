/* The kernel class of GroupNormalization and InstanceNormalization. */
#include "backend/cuda/norm/group_norm.h"

#include "backend/cuda/common/operands.h"
#include "backend/cuda/reduce/rows.h"
#include "ops/elementwise/pointwise.h"
#include "ops/norm/norm.h"

static bool group_accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return (sn_node_is(node, "GroupNormalization") || sn_node_is(node, "InstanceNormalization")) &&
           sn_cuda_takes_reals(node);
}

static void group_arrange(const sn_step *step, sn_layout *inputs, sn_layout *outputs) {
    (void)step;
    inputs[0] = SN_LAYOUT_CHANNELS_LAST;
    outputs[0] = SN_LAYOUT_CHANNELS_LAST;
}

static bool group_describe(const sn_step *step, const sn_frame *frame,
                           sn_cuda_group_norm_job *job) {
    const sn_tensor input = sn_cuda_input(step, frame, 0);
    int64_t count = sn_tensor_count(&input);
    int64_t planes = input.dims[0] * input.dims[1];
    if (count >= SN_CUDA_MAX_ITEMS - (1 << 16)) {
        return false;
    }
    sn_norm norm = sn_node_norm(step->node, &input);
    *job = (sn_cuda_group_norm_job){
        .output = sn_cuda_output(step, frame).data,
        .input = input.data,
        .dtype = input.dtype,
        .images = (int)input.dims[0],
        .pixels = (int)(count / planes),
        .channels = (int)input.dims[1],
        .groups = (int)(norm.outer / input.dims[0]),
        .parts = sn_cuda_row_parts(step, planes, count / planes),
        .epsilon = norm.epsilon,
        .activation = sn_node_activation(step->node),
    };
    return sn_cuda_find_parameter(step, frame, 1, job->channels, &job->scale) &&
           sn_cuda_find_parameter(step, frame, 2, job->channels, &job->bias);
}

static snug_status group_plan(sn_step *step) {
    sn_cuda_group_norm_job job = {0};
    SN_TRY(sn_cuda_verdict(group_describe(step, NULL, &job)));
    step->workspace_size =
        2 * sizeof(float) * (size_t)(job.parts + 1) * (size_t)job.images * (size_t)job.channels;
    return SNUG_OK;
}

static snug_status group_launch(const sn_step *step, const sn_frame *frame) {
    sn_cuda_group_norm_job job;
    SN_TRY(sn_cuda_verdict(group_describe(step, frame, &job)));
    job.workspace = sn_workspace(frame, step);
    return sn_cuda_group_norm(frame->stream, &job);
}

const sn_kernel_class sn_cuda_group_norm_kernel = {
    .name = "group norm",
    .accepts = group_accepts,
    .prepare = sn_cuda_norm_prepare,
    .arrange = group_arrange,
    .plan = group_plan,
    .launch = group_launch,
};
