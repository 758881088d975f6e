/* Resize along one or two axes, as two filters: along x into a ring of lines, then along y.
 *
 * x is the resized axis that lies further in. What lies inside it in the output is a pixel. Three
 * or four axes take a second pass, with the first one's result in the workspace. */
#include <string.h>

#include "backend/cpu/kernels.h"
#include "ops/resize/elements.h"

/* A filter is made when a step is planned, in host memory that no budget covers. */
#define LONGEST_FILTER ((int64_t)1 << 22)

#define QUAD 4
typedef float quad __attribute__((vector_size(QUAD * sizeof(float))));
typedef int32_t quad_bits __attribute__((vector_size(sizeof(quad))));

/* The input positions that one output position reads. */
typedef struct tap_range {
    int64_t first;
    int64_t count;
} tap_range;

typedef struct filter {
    int64_t size;   /* output positions */
    int64_t widest; /* of the ranges */
    int64_t input_step, output_step;
    bool doubles; /* each input position is copied to two of the output */
    tap_range *spans;
    float *weights; /* `widest` for each position */
} filter;

typedef struct resize_pass {
    const sn_routines *routines;
    filter y, x;
    sn_tensor planes[2]; /* the remaining axes of the output and the input */
    int64_t channels, channel_step;
    sn_share ring;
} resize_pass;

typedef struct resize_step {
    int pass_count;
    resize_pass passes[2];
    sn_share halfway;
} resize_step;

static bool accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return sn_node_is(node, "Resize") && sn_cpu_all_float32(node);
}

static int64_t within(int64_t position, int64_t size) {
    return SN_MAX(0, SN_MIN(position, size - 1));
}

/* Taps beyond an edge read the edge, so their weights go to it. */
static tap_range weigh(const sn_resizing *resizing, int axis, int64_t index, float *weights) {
    int64_t size = resizing->axes[axis].input;
    sn_resize_taps taps = sn_resize_taps_of(resizing, axis, index);
    int64_t first = within(taps.first, size);
    tap_range result = {first, within(taps.last, size) - first + 1};
    double total = 0;
    for (; weights != NULL && taps.tap <= taps.last; taps.tap++) {
        double weight = sn_resize_weight(resizing, &taps);
        weights[within(taps.tap, size) - first] += (float)weight;
        total += weight;
    }
    for (int64_t tap = 0; weights != NULL && tap < result.count; tap++) {
        weights[tap] = (float)(weights[tap] / total);
    }
    return result;
}

/* `ends` are the output and the input. An axis of -1 stands for one of size 1. */
static snug_status make_filter(const sn_tensor ends[2], const sn_resizing *resizing, int axis,
                               filter *made) {
    bool blends = axis >= 0 && resizing->mode != SN_RESIZE_NEAREST;
    *made = (filter){.size = 1, .widest = 1};
    if (axis >= 0) {
        made->size = resizing->axes[axis].output;
        made->input_step = ends[1].strides[axis];
        made->output_step = ends[0].strides[axis];
    }
    for (int64_t index = 0; index < made->size && blends; index++) {
        tap_range taps = weigh(resizing, axis, index, NULL);
        made->widest = SN_MAX(made->widest, taps.count);
    }
    made->spans = sn_alloc((size_t)made->size, sizeof(tap_range));
    made->weights = sn_alloc((size_t)made->size, (size_t)made->widest * sizeof(float));
    if (made->spans == NULL || made->weights == NULL) {
        return sn_fail_host_memory();
    }
    made->doubles = !blends && made->size % 2 == 0;
    for (int64_t index = 0; index < made->size; index++) {
        float *weights = made->weights + index * made->widest;
        if (blends) {
            made->spans[index] = weigh(resizing, axis, index, weights);
        } else {
            made->spans[index] =
                (tap_range){axis >= 0 ? sn_resize_nearest(&resizing->axes[axis], index) : 0, 1};
            weights[0] = 1;
            made->doubles &= made->spans[index].first == index / 2;
        }
    }
    return SNUG_OK;
}

/* `order` lists the axes from the outermost to the innermost. */
static snug_status split_axes(const sn_tensor ends[2], const int *order, const int resized[2],
                              resize_pass *state) {
    unsigned inside = 0;
    unsigned outside = 0;
    bool is_inside = true;
    for (int index = ends[0].rank - 1; index >= 0; index--) {
        int axis = order[index];
        if (axis == resized[0] || axis == resized[1]) {
            is_inside = false;
        } else {
            *(is_inside ? &inside : &outside) |= 1u << axis;
        }
    }
    sn_tensor pixel[2];
    for (int index = 0; index < 2; index++) {
        pixel[index] = sn_tensor_pick_axes(&ends[index], inside);
        state->planes[index] = sn_tensor_pick_axes(&ends[index], outside);
    }
    sn_tensors_collapse(pixel, 2);
    sn_tensors_collapse(state->planes, 2);
    state->channels = pixel[1].dims[0];
    state->channel_step = pixel[1].strides[0];
    return pixel[1].rank == 1 ? SNUG_OK : sn_cpu_decline("scattered pixels");
}

static int64_t line_count(const resize_pass *state) {
    return sn_tensor_count(&state->planes[0]) * state->y.size;
}

static double line_cost(const resize_pass *state) {
    return (double)state->x.size * (4 + (double)state->channels / 2);
}

static snug_status plan_pass(sn_step *step, const sn_resizing *resizing, const sn_tensor ends[2],
                             const int *order, const int resized[2]) {
    resize_step *state = step->state;
    resize_pass *pass = &state->passes[state->pass_count++];
    pass->routines = sn_cpu_routines(step);
    SN_TRY(split_axes(ends, order, resized, pass));
    SN_TRY(make_filter(ends, resizing, resized[0], &pass->x));
    SN_TRY(make_filter(ends, resizing, resized[1], &pass->y));
    int workers = sn_cpu_workers(step->kernel->device, line_count(pass), line_cost(pass));
    return sn_cpu_add_workspace(step, workers, pass->y.widest > 1 ? 2 * pass->y.widest : 0,
                                (size_t)(pass->x.size * pass->channels) * sizeof(float),
                                &pass->ring);
}

static snug_status plan_two_passes(sn_step *step, const sn_resizing *resizing, const int *order,
                                   const int resized[4]) {
    resize_step *state = step->state;
    sn_tensor ends[3] = {step->outputs[0].tensor, step->outputs[0].tensor, step->inputs[0].tensor};
    sn_tensor *halfway = &ends[1];
    size_t count = 1;
    for (int index = halfway->rank - 1; index >= 0; index--) {
        int axis = order[index];
        if (axis == resized[2] || axis == resized[3]) {
            halfway->dims[axis] = resizing->axes[axis].input;
        }
        halfway->strides[axis] = (int64_t)count;
        if (!sn_mul_size(count, (size_t)halfway->dims[axis], &count) || count > SN_MAX_BYTES) {
            return sn_cpu_decline("so large a first pass");
        }
    }
    SN_TRY(sn_cpu_add_workspace(step, 1, (int64_t)count, sizeof(float), &state->halfway));
    SN_TRY(plan_pass(step, resizing, ends + 1, order, resized));
    return plan_pass(step, resizing, ends, order, resized + 2);
}

static snug_status plan(sn_step *step) {
    resize_step *state = sn_cpu_step_state(step, sizeof *state);
    if (state == NULL) {
        return sn_fail_host_memory();
    }
    sn_tensor inputs[4] = {0};
    for (int index = 0; index < step->input_count; index++) {
        inputs[index] = step->inputs[index].tensor;
    }
    sn_resizing resizing = sn_node_resizing(step->node, inputs);
    if (resizing.crops) {
        return sn_cpu_decline("a crop");
    }
    const sn_tensor ends[2] = {step->outputs[0].tensor, step->inputs[0].tensor};
    int order[SN_MAX_RANK];
    sn_tensor_axis_order(&ends[0], order);
    int resized[4] = {-1, -1, -1, -1}; /* from the innermost on */
    size_t found = 0;
    for (int index = ends[0].rank - 1; index >= 0; index--) {
        if (!resizing.axes[order[index]].resized) {
            continue;
        }
        if (found == SN_COUNT_OF(resized)) {
            return sn_cpu_decline("more than four resized axes");
        }
        if (resizing.axes[order[index]].output > LONGEST_FILTER) {
            return sn_cpu_decline("so long an axis");
        }
        resized[found++] = order[index];
    }
    return found <= 2 ? plan_pass(step, &resizing, ends, order, resized)
                      : plan_two_passes(step, &resizing, order, resized);
}

static void release_step(sn_step *step) {
    resize_step *state = step->state;
    for (int index = 0; state != NULL && index < state->pass_count; index++) {
        resize_pass *pass = &state->passes[index];
        sn_free(pass->x.spans);
        sn_free(pass->x.weights);
        sn_free(pass->y.spans);
        sn_free(pass->y.weights);
    }
    sn_cpu_release_step(step);
}

/* For the many neighbouring taps of an antialiased plane, QUAD at a time. A tap of weight zero must
 * not pass a NaN on. */
static float sum_taps(const float *values, const float *weights, int64_t count) {
    quad sums = {0};
    int64_t tap = 0;
    for (; tap + QUAD <= count; tap += QUAD) {
        quad some_values, some_weights;
        memcpy(&some_values, values + tap, sizeof some_values);
        memcpy(&some_weights, weights + tap, sizeof some_weights);
        sums += (quad)((quad_bits)(some_values * some_weights) & (some_weights != 0));
    }
    float sum = (sums[0] + sums[2]) + (sums[1] + sums[3]);
    for (; tap < count; tap++) {
        sum += weights[tap] != 0 ? weights[tap] * values[tap] : 0;
    }
    return sum;
}

static void filter_line(const resize_pass *state, float *line, const float *input) {
    const filter *x = &state->x;
    if (x->doubles && state->channels == 1 && x->input_step == 1) {
        int64_t count = x->size / 2;
#pragma omp simd
        for (int64_t index = 0; index < count; index++) {
            line[2 * index] = line[2 * index + 1] = input[index];
        }
        return;
    }
    if (x->widest == 1 && state->channels == 1) {
        for (int64_t index = 0; index < x->size; index++) {
            line[index] = x->weights[index] * input[x->spans[index].first * x->input_step];
        }
        return;
    }
    if (x->widest > QUAD && state->channels == 1 && x->input_step == 1) {
        for (int64_t index = 0; index < x->size; index++) {
            tap_range taps = x->spans[index];
            line[index] = sum_taps(input + taps.first, x->weights + index * x->widest, taps.count);
        }
        return;
    }
    bool vectors = state->channel_step == 1 && state->channels >= 4;
    for (int64_t index = 0; index < x->size; index++, line += state->channels) {
        tap_range taps = x->spans[index];
        const float *weights = x->weights + index * x->widest;
        const float *first = input + taps.first * x->input_step;
        if (vectors) {
            state->routines->blend(line, first, x->input_step, weights, taps.count,
                                   state->channels);
            continue;
        }
        for (int64_t channel = 0; channel < state->channels; channel++) {
            float sum = -0.0f;
            for (int64_t tap = 0; tap < taps.count; tap++) {
                float value = first[tap * x->input_step + channel * state->channel_step];
                sum += weights[tap] != 0 ? weights[tap] * value : 0;
            }
            line[channel] = sum;
        }
    }
}

/* Filtered lines [first, end) of the current plane, lying in order from the start of `lines`. */
typedef struct window {
    float *lines;
    int64_t first, end;
} window;

/* There is room for two spans, so lines move back to the start only now and then. */
static const float *cover(const resize_pass *state, window *held, const float *plane,
                          tap_range taps) {
    int64_t length = state->x.size * state->channels;
    if (taps.first < held->first || taps.first >= held->end) {
        held->first = held->end = taps.first;
    } else if (taps.first + taps.count > held->first + 2 * state->y.widest) {
        memmove(held->lines, held->lines + (taps.first - held->first) * length,
                (size_t)((held->end - taps.first) * length) * sizeof(float));
        held->first = taps.first;
    }
    for (; held->end < taps.first + taps.count; held->end++) {
        filter_line(state, held->lines + (held->end - held->first) * length,
                    plane + held->end * state->y.input_step);
    }
    return held->lines + (taps.first - held->first) * length;
}

typedef struct resize_job {
    const sn_step *step;
    const sn_frame *frame;
    const resize_pass *pass;
    const float *input;
    float *output;
} resize_job;

static void resize_lines(const void *context, int64_t begin, int64_t end, int worker) {
    const resize_job *job = context;
    const resize_pass *state = job->pass;
    const filter *y = &state->y;
    int64_t length = state->x.size * state->channels;
    window held = {.lines = sn_cpu_share(job->frame, job->step, state->ring, worker)};
    sn_cpu_cursor plane =
        sn_cpu_cursor_at(state->planes[0].dims, state->planes[0].rank, begin / y->size);
    for (int64_t index = begin, at = begin % y->size; index < end; index++, at++) {
        if (at == y->size) {
            at = held.first = held.end = 0;
            sn_cpu_cursor_advance(&plane);
        }
        const float *from = job->input + sn_cpu_cursor_offset(&plane, state->planes[1].strides);
        float *to = job->output + sn_cpu_cursor_offset(&plane, state->planes[0].strides) +
                    at * y->output_step;
        tap_range taps = y->spans[at];
        if (y->widest > 1) {
            state->routines->blend(to, cover(state, &held, from, taps), length,
                                   y->weights + at * y->widest, taps.count, length);
        } else if (index > begin && at > 0 && y->spans[at - 1].first == taps.first) {
            memcpy(to, to - y->output_step, (size_t)length * sizeof *to);
        } else {
            filter_line(state, to, from + taps.first * y->input_step);
        }
    }
}

static snug_status launch(const sn_step *step, const sn_frame *frame) {
    const resize_step *state = step->state;
    resize_job job = {.step = step, .frame = frame, .input = sn_input_address(frame, step, 0)};
    for (int index = 0; index < state->pass_count; index++, job.input = job.output) {
        job.pass = &state->passes[index];
        job.output = index + 1 < state->pass_count ? sn_cpu_share(frame, step, state->halfway, 0)
                                                   : sn_address(frame, &step->outputs[0]);
        sn_cpu_parallel(frame->device, line_count(job.pass), line_cost(job.pass), resize_lines,
                        &job);
    }
    return SNUG_OK;
}

const sn_kernel_class sn_cpu_resize = {
    .name = "resize",
    .accepts = accepts,
    .plan = plan,
    .release_step = release_step,
    .launch = launch,
};
