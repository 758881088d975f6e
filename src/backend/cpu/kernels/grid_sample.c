/* GridSample of float32 pictures and volumes. A point's taps are found once, for all channels. */
#include "backend/cpu/kernels/reference.h"
#include "backend/cpu/kernels/runs.h"

#define MOST_AXES 3
#define BLOCK_TAPS 1024 /* of all the points in a run */

/* The pixels that the points of a run read, as offsets within a channel. Those that stand for
 * zeros are left out. */
typedef struct sample_taps {
    int32_t ends[BLOCK_TAPS]; /* of each point's taps */
    int64_t offsets[BLOCK_TAPS];
    float weights[BLOCK_TAPS];
} sample_taps;

static bool accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return sn_node_is(node, "GridSample") && sn_cpu_all_float32(node);
}

/* The input is read as it lies: a few points of a large picture would not repay copying it. */
static void arrange(const sn_step *step, sn_layout *inputs, sn_layout *outputs) {
    (void)inputs;
    bool by_pixels = step->inputs[0].tensor.strides[1] == 1;
    outputs[0] = by_pixels ? SN_LAYOUT_CHANNELS_LAST : SN_LAYOUT_ROW_MAJOR;
}

static snug_status plan(sn_step *step) {
    return step->outputs[0].tensor.rank <= 2 + MOST_AXES
               ? SNUG_OK
               : sn_cpu_decline("more than three spatial axes");
}

/* Appends the taps of the point at `point` in the grid, and returns where they end. Each axis
 * multiplies those found so far by its own. */
static int32_t find_taps(const sn_grid_sample_args *args, int64_t point, sample_taps *taps,
                         int32_t first) {
    int axes = args->input.rank - 2;
    int width = 1 << args->tap_bits;
    int64_t *offsets = taps->offsets + first;
    float *weights = taps->weights + first;
    int32_t count = 1;
    offsets[0] = 0;
    weights[0] = 1;
    for (int axis = axes - 1; axis >= 0; axis--, point += args->grid.strides[axes + 1]) {
        int64_t size = args->input.dims[axis + 2];
        double place = sn_grid_place(args, point, size);
        int64_t lowest = width == 1 ? (int64_t)rint(place) : (int64_t)floor(place) - (width == 4);
        int64_t own_offsets[4];
        float own_weights[4];
        int32_t own = 0;
        for (int64_t index = lowest; index < lowest + width; index++) {
            int64_t pixel = sn_grid_pixel(args, index, size);
            own_offsets[own] = pixel * args->input.strides[axis + 2];
            own_weights[own] = (float)sn_grid_weight(width, fabs(place - (double)index));
            own += pixel >= 0;
        }
        for (int32_t tap = own - 1; tap >= 0; tap--) {
            for (int32_t earlier = 0; earlier < count; earlier++) {
                offsets[tap * count + earlier] = offsets[earlier] + own_offsets[tap];
                weights[tap * count + earlier] = weights[earlier] * own_weights[tap];
            }
        }
        count *= own;
    }
    return first + count;
}

/* For channels that are neighbours in both tensors. */
static void sample_pixels(const sample_taps *taps, int64_t count, const float *picture,
                          int64_t channels, float *output, int64_t pitch) {
    for (int64_t point = 0, tap = 0; point < count; point++, output += pitch) {
        memset(output, 0, (size_t)channels * sizeof *output);
        for (; tap < taps->ends[point]; tap++) {
            const float *pixel = picture + taps->offsets[tap];
            float weight = taps->weights[tap];
#pragma omp simd
            for (int64_t channel = 0; channel < channels; channel++) {
                output[channel] += weight * pixel[channel];
            }
        }
    }
}

static void sample_plane(const sample_taps *taps, int64_t count, const float *plane, float *output,
                         int64_t pitch) {
    for (int64_t point = 0, tap = 0; point < count; point++) {
        float sum = 0;
        for (; tap < taps->ends[point]; tap++) {
            sum += taps->weights[tap] * plane[taps->offsets[tap]];
        }
        output[point * pitch] = sum;
    }
}

typedef struct grid_sampling {
    sn_grid_sample_args args;
    sn_tensor points[3]; /* the output, the grid and the input, by image and point */
} grid_sampling;

static void sample_run(const void *context, const sn_cpu_cursor *start, int64_t count, int worker) {
    (void)worker;
    const grid_sampling *job = context;
    const sn_grid_sample_args *args = &job->args;
    const sn_tensor *grid = &job->points[1];
    int64_t first = sn_cpu_cursor_offset(start, grid->strides);
    sample_taps taps;
    for (int32_t point = 0, end = 0; point < count; point++) {
        end = taps.ends[point] = find_taps(args, first + point * sn_last_stride(grid), &taps, end);
    }
    float *output = sn_floats_at(&job->points[0], start);
    int64_t pitch = sn_last_stride(&job->points[0]);
    const float *picture = sn_floats_at(&job->points[2], start);
    int64_t channels = args->input.dims[1];
    if (args->input.strides[1] == 1 && args->output.strides[1] == 1) {
        sample_pixels(&taps, count, picture, channels, output, pitch);
        return;
    }
    for (int64_t channel = 0; channel < channels; channel++) {
        sample_plane(&taps, count, picture + channel * args->input.strides[1],
                     output + channel * args->output.strides[1], pitch);
    }
}

static snug_status launch(const sn_step *step, const sn_frame *frame) {
    grid_sampling job;
    const sn_grid_sample_args *args = &job.args;
    SN_TRY(SN_REFERENCE_ARGUMENTS(step, frame, grid_sample, &job.args));
    int axes = args->input.rank - 2;
    job.points[0] = sn_tensor_pick_axes(&args->output, ~(1u << 1));
    job.points[1] = sn_tensor_pick_axes(&args->grid, ~(1u << (axes + 1)));
    job.points[2] = job.points[0];
    job.points[2].data = args->input.data;
    for (int axis = 0; axis <= axes; axis++) {
        job.points[2].strides[axis] = axis == 0 ? args->input.strides[0] : 0;
    }
    sn_tensors_collapse(job.points, SN_COUNT_OF(job.points));
    /* A run stays within an image. */
    int64_t taps = (int64_t)1 << (args->tap_bits * axes);
    int64_t longest = sn_last_stride(&job.points[2]) == 0 ? BLOCK_TAPS / taps : 1;
    sn_cpu_each_run(frame->device, &job.points[0], longest,
                    150 + (double)(taps * args->input.dims[1]), sample_run, &job);
    return SNUG_OK;
}

const sn_kernel_class sn_cpu_grid_sample = {
    .name = "grid_sample",
    .accepts = accepts,
    .arrange = arrange,
    .plan = plan,
    .launch = launch,
};
