/* Three passes: the moments of each channel in each stretch of pixels, the statistics of each
 * group, and the result. A spread is a sum of squares about the mean, so a large mean costs no
 * accuracy. */
#include "backend/cpu/kernels/group_norm_pixels.h"

#include <string.h>

#include "ops/elementwise/pointwise.h"

/* Short enough to be summed in float, and to stay in the cache between two readings. */
#define STRETCH_PIXELS 128

static int64_t channels_of(const sn_step *step) {
    return step->inputs[0].tensor.dims[1];
}

snug_status sn_plan_group_norm_by_pixels(sn_step *step) {
    sn_group_norm_step *state = step->state;
    int64_t images = step->inputs[0].tensor.dims[0];
    size_t pair = 2 * (size_t)channels_of(step) * sizeof(float);
    state->stretches = sn_divide_up(state->pixels, STRETCH_PIXELS);
    SN_TRY(sn_cpu_add_workspace(step, 1, images * state->stretches, pair, &state->parts));
    return sn_cpu_add_workspace(step, 1, images, pair, &state->totals);
}

static float *pair_at(const sn_cpu_job *job, sn_share share, int64_t index) {
    return (float *)sn_cpu_share(job->frame, job->step, share, 0) +
           2 * index * channels_of(job->step);
}

static int64_t pixels_in(const sn_group_norm_step *state, int64_t stretch) {
    return SN_MIN(STRETCH_PIXELS, state->pixels - stretch % state->stretches * STRETCH_PIXELS);
}

/* In elements. Stretches are numbered through all images. */
static int64_t start_of(const sn_step *step, int64_t stretch) {
    const sn_group_norm_step *state = step->state;
    int64_t pixel =
        stretch / state->stretches * state->pixels + stretch % state->stretches * STRETCH_PIXELS;
    return pixel * channels_of(step);
}

static void measure_stretches(const void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const sn_cpu_job *job = context;
    const sn_group_norm_step *state = job->step->state;
    int64_t channels = channels_of(job->step);
    for (int64_t stretch = begin; stretch < end; stretch++) {
        const float *input =
            (float *)sn_input_address(job->frame, job->step, 0) + start_of(job->step, stretch);
        int64_t pixels = pixels_in(state, stretch);
        float *means = pair_at(job, state->parts, stretch);
        float *spreads = means + channels;
        const sn_patch patch = {.start = input,
                                .rows = 1,
                                .pixels = pixels,
                                .pixel_step = channels,
                                .channels = channels};
        sn_cpu_routines(job->step)->reduce_patch(SN_REDUCE_SUM, means, &patch, 1 / (float)pixels);
        memset(spreads, 0, (size_t)channels * sizeof *spreads);
        for (int64_t pixel = 0; pixel < pixels; pixel++, input += channels) {
#pragma omp simd
            for (int64_t channel = 0; channel < channels; channel++) {
                float gap = input[channel] - means[channel];
                spreads[channel] += gap * gap;
            }
        }
    }
}

static void measure_groups(const void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const sn_cpu_job *job = context;
    const sn_group_norm_step *state = job->step->state;
    const float *scale = sn_input_address(job->frame, job->step, 1);
    int64_t channels = channels_of(job->step);
    int64_t width = state->norm.length / state->pixels;
    for (int64_t group = begin; group < end; group++) {
        int64_t image = group * width / channels;
        int64_t first = group * width % channels;
        double count = 0;
        double mean = 0;
        double spread = 0;
        for (int64_t stretch = 0; stretch < state->stretches; stretch++) {
            const float *part = pair_at(job, state->parts, image * state->stretches + stretch);
            double pixels = (double)pixels_in(state, stretch);
            for (int64_t channel = first; channel < first + width; channel++) {
                double gap = part[channel] - mean;
                double share = pixels / (count + pixels);
                mean += gap * share;
                spread += part[channels + channel] + gap * gap * share * count;
                count += pixels;
            }
        }
        double factor = 1 / sqrt(spread / count + state->norm.epsilon);
        float *totals = pair_at(job, state->totals, image);
        for (int64_t channel = first; channel < first + width; channel++) {
            totals[channel] = (float)mean;
            totals[channels + channel] = (float)(factor * scale[channel]);
        }
    }
}

static void normalize_stretches(const void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const sn_cpu_job *job = context;
    const sn_group_norm_step *state = job->step->state;
    const float *bias = sn_input_address(job->frame, job->step, 2);
    const sn_activation activation = sn_node_activation(job->step->node);
    int64_t channels = channels_of(job->step);
    for (int64_t stretch = begin; stretch < end; stretch++) {
        int64_t start = start_of(job->step, stretch);
        const float *input = (float *)sn_input_address(job->frame, job->step, 0) + start;
        float *output = (float *)sn_address(job->frame, &job->step->outputs[0]) + start;
        const float *means = pair_at(job, state->totals, stretch / state->stretches);
        const float *factors = means + channels;
        int64_t count = pixels_in(state, stretch) * channels;
        for (int64_t at = 0; at < count; at += channels) {
#pragma omp simd
            for (int64_t channel = 0; channel < channels; channel++) {
                output[at + channel] =
                    (input[at + channel] - means[channel]) * factors[channel] + bias[channel];
            }
        }
        if (activation.code != SN_CODE_NONE) {
            sn_cpu_routines(job->step)->activate(&activation, output, count);
        }
    }
}

void sn_launch_group_norm_by_pixels(const sn_step *step, const sn_frame *frame) {
    const sn_group_norm_step *state = step->state;
    const sn_cpu_job job = {step, frame};
    int64_t stretches = step->inputs[0].tensor.dims[0] * state->stretches;
    double stretch_cost = (double)(pixels_in(state, 0) * channels_of(step)) / 2;
    double group_cost = 40 + 20 * (double)state->norm.length / STRETCH_PIXELS;
    sn_cpu_parallel(frame->device, stretches, stretch_cost, measure_stretches, &job);
    sn_cpu_parallel(frame->device, state->norm.outer, group_cost, measure_groups, &job);
    sn_cpu_parallel(frame->device, stretches, stretch_cost, normalize_stretches, &job);
}
