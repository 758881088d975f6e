/* ArgMax and ArgMin of float32. The first NaN beats everything. */
#include "backend/cpu/kernels/runs.h"
#include "ops/rules.h"

/* Lines that are searched side by side, where their own elements are not neighbours. */
#define BLOCK_LINES 256

typedef struct extreme_search {
    const sn_routines *routines;
    sn_lines lines;
    bool seeks_minimum;
    bool prefers_last; /* among equal extremes */
} extreme_search;

static bool accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return (sn_node_is(node, "ArgMax") || sn_node_is(node, "ArgMin")) &&
           node->inputs[0]->type.dtype == SNUG_FLOAT32;
}

/* The vector loops find the extremes of a run of lines. It remains to find where they are. */
static void find_extremes(const extreme_search *search, const float *input, int64_t count,
                          float *extremes) {
    const sn_lines *lines = &search->lines;
    sn_reduce_kind kind = search->seeks_minimum ? SN_REDUCE_MIN : SN_REDUCE_MAX;
    int64_t pitch = sn_last_stride(&lines->input);
    sn_patch patch = {.start = input,
                      .rows = 1,
                      .pixels = lines->length,
                      .pixel_step = lines->input_step,
                      .channels = pitch == 1 ? count : 1};
    for (int64_t line = 0; line < count; line += patch.channels) {
        patch.start = input + line * pitch;
        if (pitch != 1 && lines->input_step == 1) {
            extremes[line] = search->routines->reduce_row(kind, patch.start, lines->length);
        } else {
            search->routines->reduce_patch(kind, extremes + line, &patch, 1);
        }
    }
}

static int64_t position_of(const extreme_search *search, const float *line, float extreme) {
    int64_t step = search->lines.input_step;
    int64_t last = search->lines.length - 1;
    int64_t at = 0;
    if (isnan(extreme)) {
        while (at < last && !isnan(line[at * step])) {
            at++;
        }
    } else if (search->prefers_last) {
        for (at = last; at > 0 && line[at * step] != extreme;) {
            at--;
        }
    } else {
        while (at < last && line[at * step] != extreme) {
            at++;
        }
    }
    return at;
}

static void search_run(const void *context, const sn_cpu_cursor *start, int64_t count, int worker) {
    (void)worker;
    const extreme_search *search = context;
    const sn_lines *lines = &search->lines;
    const float *input = sn_floats_at(&lines->input, start);
    int64_t *output =
        (int64_t *)lines->output.data + sn_cpu_cursor_offset(start, lines->output.strides);
    float extremes[BLOCK_LINES];
    find_extremes(search, input, count, extremes);
    for (int64_t line = 0; line < count; line++) {
        output[line * sn_last_stride(&lines->output)] =
            position_of(search, input + line * sn_last_stride(&lines->input), extremes[line]);
    }
}

static snug_status launch(const sn_step *step, const sn_frame *frame) {
    const sn_tensor input = sn_bind(frame, &step->inputs[0]);
    int axis = sn_node_axis(step->node, 0, input.rank);
    sn_tensor output = sn_bind(frame, &step->outputs[0]);
    output = sn_reduce_keep_axes(&output, input.rank, 1u << axis);
    const extreme_search search = {
        .routines = sn_cpu_routines(step),
        .lines = sn_lines_along(&output, &input, axis),
        .seeks_minimum = sn_node_is(step->node, "ArgMin"),
        .prefers_last = sn_node_int(step->node, "select_last_index", 0) != 0,
    };
    sn_cpu_each_run(frame->device, &search.lines.input, BLOCK_LINES,
                    20 + (double)search.lines.length, search_run, &search);
    return SNUG_OK;
}

const sn_kernel_class sn_cpu_arg_max = {
    .name = "arg_max",
    .accepts = accepts,
    .launch = launch,
};
