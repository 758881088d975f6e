/* MaxPool and AveragePool in one or two dimensions, over contiguous channels. */
#include <math.h>

#include "backend/cpu/kernels/layer.h"

typedef struct pool_step {
    sn_reduce_kind kind;
    sn_layer_images images;
    bool counts_pads;
} pool_step;

static bool accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    size_t rank = 0;
    sn_node_ints(node, "kernel_shape", &rank);
    return (sn_node_is(node, "MaxPool") || sn_node_is(node, "AveragePool")) && rank >= 1 &&
           rank <= 2 && sn_cpu_one_result(node) && sn_cpu_all_float32(node);
}

static snug_status prepare(sn_kernel *kernel, sn_weights *image) {
    (void)image;
    kernel->strided_output = true;
    return SNUG_OK;
}

static snug_status plan(sn_step *step) {
    pool_step *state = sn_cpu_step_state(step, sizeof *state);
    if (state == NULL) {
        return sn_fail_host_memory();
    }
    *state = (pool_step){
        .kind = sn_node_is(step->node, "MaxPool") ? SN_REDUCE_MAX : SN_REDUCE_SUM,
        .images = sn_layer_view(step),
        .counts_pads = sn_node_int(step->node, "count_include_pad", 0) != 0,
    };
    return SNUG_OK;
}

/* The taps of one window along an axis. */
typedef struct reach {
    int64_t first; /* input position */
    int64_t count;
    int64_t counted; /* by an average */
} reach;

/* How many taps, of a window that starts at `start`, lie before `limit`. */
static inline int64_t taps_before(const sn_window_axis *axis, int64_t start, int64_t limit) {
    int64_t distance = SN_MAX(0, limit - start);
    return SN_MIN(axis->kernel,
                  axis->dilation == 1 ? distance : sn_divide_up(distance, axis->dilation));
}

static inline reach reach_of(const sn_window_axis *axis, int64_t position, int64_t size,
                             bool counts_pads) {
    int64_t start = position * axis->stride - axis->pad_begin;
    int64_t skipped = taps_before(axis, start, 0);
    int64_t count = taps_before(axis, start, size) - skipped;
    return (reach){start + skipped * axis->dilation, count,
                   counts_pads ? taps_before(axis, start, size + axis->pad_end) : count};
}

static void pool_row(const sn_step *step, const float *image, int64_t y, float *output) {
    const pool_step *state = step->state;
    const sn_image_view *source = &state->images.source;
    reach rows = reach_of(&state->images.y, y, source->height, state->counts_pads);
    for (int64_t x = 0; x < state->images.output.width; x++, output += state->images.output.pixel) {
        reach pixels = reach_of(&state->images.x, x, source->width, state->counts_pads);
        if (rows.count == 0 || pixels.count == 0) {
            for (int64_t channel = 0; channel < source->channels; channel++) {
                output[channel] = state->kind == SN_REDUCE_MAX ? -INFINITY : 0;
            }
            continue;
        }
        sn_patch patch = {
            .start = image + rows.first * source->row + pixels.first * source->pixel,
            .rows = rows.count,
            .row_step = rows.count > 1 ? source->row * state->images.y.dilation : 0,
            .pixels = pixels.count,
            .pixel_step = pixels.count > 1 ? source->pixel * state->images.x.dilation : 0,
            .channels = source->channels,
        };
        float divisor =
            state->kind == SN_REDUCE_MAX ? 1 : (float)rows.counted * (float)pixels.counted;
        sn_cpu_routines(step)->reduce_patch(state->kind, output, &patch, 1 / divisor);
    }
}

static void pool_rows(const void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const sn_cpu_job *job = context;
    const pool_step *state = job->step->state;
    const float *source = sn_input_address(job->frame, job->step, 0);
    float *output = sn_address(job->frame, &job->step->outputs[0]);
    for (int64_t index = begin; index < end; index++) {
        int64_t image = index / state->images.output.height;
        int64_t y = index % state->images.output.height;
        pool_row(job->step, source + image * state->images.source.image, y,
                 output + image * state->images.output.image + y * state->images.output.row);
    }
}

static snug_status launch(const sn_step *step, const sn_frame *frame) {
    const pool_step *state = step->state;
    const sn_image_view *output = &state->images.output;
    double taps = (double)state->images.y.kernel * (double)state->images.x.kernel;
    sn_cpu_parallel(frame->device, output->count * output->height,
                    (double)output->width * (30 + taps * (double)output->channels / 6), pool_rows,
                    &(sn_cpu_job){step, frame});
    return SNUG_OK;
}

const sn_kernel_class sn_cpu_pool = {
    .name = "pool",
    .accepts = accepts,
    .prepare = prepare,
    .arrange = sn_layer_arrange,
    .plan = plan,
    .release_step = sn_cpu_release_step,
    .launch = launch,
};
