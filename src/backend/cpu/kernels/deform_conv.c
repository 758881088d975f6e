/* DeformConv of float32 pictures, as a GEMM. For a block of output pixels, each tap is sampled from
 * the input with all its channels, and the resulting rows are multiplied by the filters. */
#include "backend/cpu/kernels/panels.h"
#include "backend/cpu/kernels/reference.h"
#include "backend/cpu/kernels/runs.h"

#define BLOCK_PIXELS 24

enum {
    INPUT,
    WEIGHTS,
    OFFSETS,
    BIAS,
};

typedef struct deform_step {
    sn_panels panels; /* of one group */
    int64_t depth;    /* taps x the channels of a group */
    double pixel_cost;
    sn_share packed; /* one for all workers */
    sn_share rows;   /* [pixel][group][tap][channel] */
} deform_step;

typedef struct deform_job {
    const sn_step *step;
    const sn_frame *frame;
    sn_deform_args args;
    sn_tensor pixels; /* the output without its channels */
} deform_job;

static bool accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return sn_node_is(node, "DeformConv") && sn_cpu_all_float32(node);
}

static snug_status prepare(sn_kernel *kernel, sn_weights *image) {
    (void)image;
    kernel->packing[WEIGHTS].layout = SN_LAYOUT_CHANNELS_LAST;
    return SNUG_OK;
}

static void arrange(const sn_step *step, sn_layout *inputs, sn_layout *outputs) {
    inputs[INPUT] = inputs[WEIGHTS] = outputs[0] = SN_LAYOUT_CHANNELS_LAST;
    if (sn_step_has_input(step, BIAS)) {
        inputs[BIAS] = SN_LAYOUT_ROW_MAJOR;
    }
}

static snug_status plan(sn_step *step) {
    const sn_tensor *weights = &step->inputs[WEIGHTS].tensor;
    if (weights->rank != 4) {
        return sn_cpu_decline("other than two spatial axes");
    }
    deform_step *state = sn_cpu_step_state(step, sizeof *state);
    if (state == NULL) {
        return sn_fail_host_memory();
    }
    int64_t groups = sn_node_int(step->node, "group", 1);
    state->panels = sn_cut_panels(sn_cpu_routines(step), weights->dims[0] / groups);
    state->depth = sn_dims_product(weights->dims + 1, 3);
    state->pixel_cost = (double)(groups * state->depth) * (2 + (double)state->panels.columns / 16);
    int64_t pixels = sn_tensor_count(&step->outputs[0].tensor) / weights->dims[0];
    int workers = sn_cpu_workers(step->kernel->device, pixels, state->pixel_cost);
    size_t row = (size_t)(groups * state->depth) * sizeof(float);
    SN_TRY(sn_cpu_add_workspace(step, 1, state->panels.padded_columns, row, &state->packed));
    return sn_cpu_add_workspace(step, workers, SN_MIN(pixels, BLOCK_PIXELS), row, &state->rows);
}

/* The up to four pixels around a position, with their weights. What is outside is left out. */
typedef struct bilinear_taps {
    int count;
    const float *pixels[4];
    float weights[4];
} bilinear_taps;

static bilinear_taps taps_around(const sn_tensor *input, int64_t image, const double position[2]) {
    bilinear_taps taps = {0};
    const double corner[2] = {floor(position[0]), floor(position[1])};
    for (int tap = 0; tap < 4; tap++) {
        double y = corner[0] + (tap >> 1);
        double x = corner[1] + (tap & 1);
        double weight = (1 - fabs(position[0] - y)) * (1 - fabs(position[1] - x));
        if (y >= 0 && y < (double)input->dims[2] && x >= 0 && x < (double)input->dims[3] &&
            weight != 0) {
            taps.pixels[taps.count] =
                (const float *)input->data + sn_offset_of(input, image, 0, (int64_t)y, (int64_t)x);
            taps.weights[taps.count++] = (float)weight;
        }
    }
    return taps;
}

static void interpolate(const bilinear_taps *taps, float mask, int64_t first, int64_t count,
                        float *samples) {
    float start =
        taps->count == 0 ? mask * 0 : 0; /* a mask of NaN counts outside the picture too */
#pragma omp simd
    for (int64_t at = 0; at < count; at++) {
        samples[at] = start;
    }
    for (int tap = 0; tap < taps->count; tap++) {
        const float *pixel = taps->pixels[tap] + first;
        float weight = mask * taps->weights[tap];
#pragma omp simd
        for (int64_t at = 0; at < count; at++) {
            samples[at] += weight * pixel[at];
        }
    }
}

/* `at` is the output pixel: image, any channel, y and x. */
static void sample_window(const deform_job *job, int64_t at[SN_MAX_RANK], float *row) {
    const sn_deform_args *args = &job->args;
    const deform_step *state = job->step->state;
    int64_t group_channels = args->weights.dims[1];
    int64_t offset_channels = args->input.dims[1] / args->offset_groups;
    int64_t tap_count = state->depth / group_channels;
    /* A stretch of channels lies within one group of offsets and one group of filters. */
    for (int64_t first = 0, count = 0; first < args->input.dims[1]; first += count) {
        count = SN_MIN(offset_channels - first % offset_channels,
                       group_channels - first % group_channels);
        int64_t offset_row = first / offset_channels * tap_count;
        float *samples = row + first / group_channels * state->depth + first % group_channels;
        int64_t tap[SN_MAX_RANK] = {0};
        for (tap[2] = 0; tap[2] < args->weights.dims[2]; tap[2]++) {
            for (tap[3] = 0; tap[3] < args->weights.dims[3]; tap[3]++, samples += group_channels) {
                double position[SN_MAX_SPATIAL_RANK] = {0};
                float mask = (float)sn_deform_tap(args, at, offset_row++, tap, position);
                const bilinear_taps taps = taps_around(&args->input, at[0], position);
                interpolate(&taps, mask, first, count, samples);
            }
        }
    }
}

static float *packed_group(const deform_job *job, int64_t group) {
    const deform_step *state = job->step->state;
    float *packed = sn_cpu_share(job->frame, job->step, state->packed, 0);
    return packed + group * state->depth * state->panels.padded_columns;
}

static void convolve_run(const void *context, const sn_cpu_cursor *start, int64_t count,
                         int worker) {
    const deform_job *job = context;
    const deform_step *state = job->step->state;
    int64_t groups = job->args.window.groups;
    float *rows = sn_cpu_share(job->frame, job->step, state->rows, worker);
    const float *sources[BLOCK_PIXELS];
    const float *biases[BLOCK_PIXELS];
    float *outputs[BLOCK_PIXELS];
    for (int64_t pixel = 0; pixel < count; pixel++) {
        int64_t at[SN_MAX_RANK] = {start->at[0], 0, start->at[1], start->at[2] + pixel};
        sample_window(job, at, rows + pixel * groups * state->depth);
        biases[pixel] = job->args.bias.data;
        outputs[pixel] = sn_floats_at(&job->pixels, start) + pixel * sn_last_stride(&job->pixels);
    }
    for (int64_t group = 0; group < groups; group++) {
        for (int64_t pixel = 0; pixel < count; pixel++) {
            sources[pixel] = rows + (pixel * groups + group) * state->depth;
        }
        const sn_row_product product = {
            .sources = sources,
            .addends = sn_is_present(&job->args.bias) ? biases : NULL,
            .outputs = outputs,
            .rows = count,
            .depth = state->depth,
            .column = group * state->panels.columns,
        };
        sn_multiply_panels(sn_cpu_routines(job->step), &state->panels, packed_group(job, group),
                           product);
    }
}

static snug_status launch(const sn_step *step, const sn_frame *frame) {
    const deform_step *state = step->state;
    deform_job job = {.step = step, .frame = frame};
    SN_TRY(SN_REFERENCE_ARGUMENTS(step, frame, deform, &job.args));
    const float *weights = job.args.weights.data;
    for (int64_t group = 0; group < job.args.window.groups; group++) {
        sn_pack_panels(&state->panels, packed_group(&job, group),
                       weights + group * state->panels.columns * state->depth, state->depth, 1,
                       state->depth);
    }
    job.pixels = sn_tensor_pick_axes(&job.args.output, ~(1u << 1));
    sn_cpu_each_run(frame->device, &job.pixels, BLOCK_PIXELS, state->pixel_cost, convolve_run,
                    &job);
    return SNUG_OK;
}

const sn_kernel_class sn_cpu_deform_conv = {
    .name = "deform_conv",
    .accepts = accepts,
    .prepare = prepare,
    .arrange = arrange,
    .plan = plan,
    .release_step = sn_cpu_release_step,
    .launch = launch,
};
