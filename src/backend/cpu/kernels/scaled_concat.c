/* ScaledConcat in one pass over its parts, a block of pixels at a time. */
#include "backend/cpu/kernels.h"
#include "ops/fused/fused.h"

/* So much of the output stays in the first cache while the parts fill it. */
#define BLOCK_FLOATS 4096

static bool accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return sn_node_is(node, "ScaledConcat") && sn_cpu_all_float32(node);
}

static void arrange(const sn_step *step, sn_layout *inputs, sn_layout *outputs) {
    for (int index = 0; index < step->input_count; index++) {
        bool is_part = index < sn_scaled_parts(step->node);
        inputs[index] = is_part ? SN_LAYOUT_CHANNELS_LAST : SN_LAYOUT_ROW_MAJOR;
    }
    outputs[0] = SN_LAYOUT_CHANNELS_LAST;
}

static void join_pixels(const void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const sn_cpu_job *job = context;
    const sn_step *step = job->step;
    int parts = sn_scaled_parts(step->node);
    int64_t width = step->outputs[0].tensor.dims[1];
    const float *scale = sn_input_address(job->frame, step, parts);
    const float *shift = sn_input_address(job->frame, step, parts + 1);
    const sn_activation *activation = step->state;
    sn_clamp clamp = sn_activation_clamp(activation);
    int64_t block = sn_divide_up(BLOCK_FLOATS, width);
    for (int64_t first = begin; first < end; first += block) {
        float *output = (float *)sn_address(job->frame, &step->outputs[0]) + first * width;
        sn_patch patch = {.rows = 1, .pixels = SN_MIN(block, end - first)};
        int64_t at = 0;
        for (int part = 0; part < parts; part++, at += patch.channels) {
            patch.pixel_step = patch.channels = step->inputs[part].tensor.dims[1];
            patch.start =
                (const float *)sn_input_address(job->frame, step, part) + first * patch.channels;
            sn_cpu_routines(step)->scale_pixels(output + at, width, &patch, scale + at, shift + at,
                                                &clamp);
        }
        if (!clamp.suffices) {
            sn_cpu_routines(step)->activate(activation, output, patch.pixels * width);
        }
    }
}

static snug_status plan(sn_step *step) {
    sn_activation *activation = sn_cpu_step_state(step, sizeof *activation);
    if (activation == NULL) {
        return sn_fail_host_memory();
    }
    *activation = sn_node_activation(step->node);
    return SNUG_OK;
}

static snug_status launch(const sn_step *step, const sn_frame *frame) {
    const sn_tensor *output = &step->outputs[0].tensor;
    sn_cpu_parallel(frame->device, sn_tensor_count(output) / output->dims[1],
                    (double)output->dims[1] / 2, join_pixels, &(sn_cpu_job){step, frame});
    return SNUG_OK;
}

const sn_kernel_class sn_cpu_scaled_concat = {
    .name = "scaled_concat",
    .accepts = accepts,
    .arrange = arrange,
    .plan = plan,
    .release_step = sn_cpu_release_step,
    .launch = launch,
};
