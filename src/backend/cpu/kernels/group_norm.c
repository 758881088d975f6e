/* GroupNormalization and InstanceNormalization: the kernel class, and the form in which each group
 * is contiguous. */
#include <math.h>

#include "backend/cpu/kernels/group_norm_pixels.h"
#include "ops/elementwise/pointwise.h"

/* With fewer, the channels of a pixel would leave the vectors mostly empty. */
#define FEWEST_INNER_CHANNELS 8

static bool accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return (sn_node_is(node, "GroupNormalization") || sn_node_is(node, "InstanceNormalization")) &&
           sn_cpu_all_float32(node);
}

static void arrange(const sn_step *step, sn_layout *inputs, sn_layout *outputs) {
    const sn_tensor *input = &step->inputs[0].tensor;
    bool by_pixels = input->dims[1] >= FEWEST_INNER_CHANNELS && input->strides[1] == 1;
    inputs[0] = outputs[0] = by_pixels ? SN_LAYOUT_CHANNELS_LAST : SN_LAYOUT_ROW_MAJOR;
    inputs[1] = inputs[2] = SN_LAYOUT_ROW_MAJOR;
}

static snug_status plan(sn_step *step) {
    sn_group_norm_step *state = sn_cpu_step_state(step, sizeof *state);
    if (state == NULL) {
        return sn_fail_host_memory();
    }
    const sn_tensor *input = &step->inputs[0].tensor;
    state->norm = sn_node_norm(step->node, input);
    state->pixels = sn_dims_product(input->dims + 2, input->rank - 2);
    return sn_tensor_has_layout(input, SN_LAYOUT_ROW_MAJOR) ? SNUG_OK
                                                            : sn_plan_group_norm_by_pixels(step);
}

static void normalize_groups(const void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const sn_cpu_job *job = context;
    const sn_routines *routines = sn_cpu_routines(job->step);
    const sn_group_norm_step *state = job->step->state;
    const sn_norm *norm = &state->norm;
    const sn_tensor *shape = &job->step->inputs[0].tensor;
    const float *input = sn_input_address(job->frame, job->step, 0);
    const float *scale = sn_input_address(job->frame, job->step, 1);
    const float *bias = sn_input_address(job->frame, job->step, 2);
    float *output = sn_address(job->frame, &job->step->outputs[0]);
    int64_t pixels = state->pixels;
    const sn_activation activation = sn_node_activation(job->step->node);
    for (int64_t group = begin; group < end; group++) {
        int64_t start = group * norm->length;
        sn_moments moments = routines->moments(input + start, norm->length, true);
        float factor = 1 / sqrtf(moments.variance + norm->epsilon);
        for (int64_t at = start; at < start + norm->length; at += pixels) {
            int64_t channel = at / pixels % shape->dims[1];
            routines->normalize(output + at, input + at, pixels, moments.mean,
                                factor * scale[channel], bias[channel], NULL, NULL);
            if (activation.code != SN_CODE_NONE) {
                routines->activate(&activation, output + at, pixels);
            }
        }
    }
}

static snug_status launch(const sn_step *step, const sn_frame *frame) {
    const sn_group_norm_step *state = step->state;
    const sn_norm *norm = &state->norm;
    if (state->stretches > 0) {
        sn_launch_group_norm_by_pixels(step, frame);
        return SNUG_OK;
    }
    sn_cpu_parallel(frame->device, norm->outer, 40 + (double)norm->length, normalize_groups,
                    &(sn_cpu_job){step, frame});
    return SNUG_OK;
}

const sn_kernel_class sn_cpu_group_norm = {
    .name = "group_norm",
    .accepts = accepts,
    .prepare = sn_cpu_prepare_in_place,
    .arrange = arrange,
    .plan = plan,
    .release_step = sn_cpu_release_step,
    .launch = launch,
};
