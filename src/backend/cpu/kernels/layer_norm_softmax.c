/* Softmax, LogSoftmax, Hardmax, and Layer-, RMS- and LpNormalization: each rewrites rows alone.
 *
 * Rows that are not contiguous go through the workspace, several at a time. */
#include <math.h>

#include "backend/cpu/kernels.h"
#include "ops/norm/norm.h"

#define STAGED_ROWS 16

typedef enum row_kind {
    SOFTMAX,
    LOG_SOFTMAX,
    LAYER,
    ROOT_MEAN_SQUARE,
    UNIT_LENGTH,
    HARDMAX,
    KIND_COUNT,
} row_kind;

enum {
    OUTPUT,
    INPUT,
    SCALE,
    BIAS,
    TENSOR_COUNT,
};

typedef struct row_step {
    row_kind kind;
    float epsilon;
    bool is_euclidean; /* for UNIT_LENGTH; otherwise the length is the sum of magnitudes */
    int64_t length;
    sn_tensor starts[TENSOR_COUNT]; /* of the rows */
    int64_t steps[TENSOR_COUNT];    /* within a row */
    sn_share staging;
} row_step;

static row_kind kind_of(const sn_node *node) {
    static const char *const names[KIND_COUNT] = {
        "Softmax",          "LogSoftmax",      "LayerNormalization",
        "RMSNormalization", "LpNormalization", "Hardmax"};
    row_kind kind = 0;
    while (kind < KIND_COUNT && !sn_node_is(node, names[kind])) {
        kind++;
    }
    return kind;
}

static bool accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    int64_t power = sn_node_int(node, "p", 2);
    return kind_of(node) != KIND_COUNT && sn_cpu_all_float32(node) && sn_cpu_one_result(node) &&
           (power == 1 || power == 2);
}

static void arrange(const sn_step *step, sn_layout *inputs, sn_layout *outputs) {
    sn_norm norm = sn_node_norm(step->node, &step->inputs[0].tensor);
    if (norm.end_axis - norm.first_axis > 1) {
        inputs[0] = outputs[0] = SN_LAYOUT_ROW_MAJOR;
    }
}

static double row_cost(const row_step *state) {
    return 40 + (double)state->length * (state->kind <= LOG_SOFTMAX ? 2 : 0.7);
}

static snug_status plan(sn_step *step) {
    row_step *state = sn_cpu_step_state(step, sizeof *state);
    if (state == NULL) {
        return sn_fail_host_memory();
    }
    const sn_tensor *output = &step->outputs[0].tensor;
    sn_norm norm = sn_node_norm(step->node, output);
    unsigned axes = (1u << norm.end_axis) - (1u << norm.first_axis);
    sn_tensor rows[TENSOR_COUNT];
    for (int index = 0; index < TENSOR_COUNT; index++) {
        bool given = index != OUTPUT && sn_step_has_input(step, index - INPUT);
        sn_tensor whole =
            given ? sn_tensor_broadcast(&step->inputs[index - INPUT].tensor, output) : *output;
        rows[index] = sn_tensor_pick_axes(&whole, axes);
        state->starts[index] = sn_tensor_pick_axes(&whole, ~axes);
    }
    sn_tensors_collapse(rows, TENSOR_COUNT);
    sn_tensors_collapse(state->starts, TENSOR_COUNT);
    for (int index = 0; index < TENSOR_COUNT; index++) {
        state->steps[index] = rows[index].strides[0];
        bool is_parameter = index >= SCALE && sn_step_has_input(step, index - INPUT);
        if (rows[index].rank > 1 || (is_parameter && state->steps[index] != 1)) {
            return sn_cpu_decline("a scale or a bias that stretches along the row");
        }
    }
    state->kind = kind_of(step->node);
    state->epsilon = norm.epsilon;
    state->is_euclidean = sn_node_int(step->node, "p", 2) == 2;
    state->length = norm.length;
    bool staged = state->steps[INPUT] != 1 || state->steps[OUTPUT] != 1;
    int64_t count = norm.outer * norm.inner;
    return sn_cpu_add_workspace(step, sn_cpu_workers(step->kernel->device, count, row_cost(state)),
                                staged ? SN_MIN(count, STAGED_ROWS) * norm.length : 0,
                                sizeof(float), &state->staging);
}

/* The first of equal elements wins, and so does a NaN. */
static void mark_largest(const sn_routines *routines, float *output, const float *input,
                         int64_t length) {
    float largest = routines->reduce_row(SN_REDUCE_MAX, input, length);
    int64_t at = 0;
    while (at < length - 1 && input[at] != largest && !isnan(input[at])) {
        at++;
    }
    memset(output, 0, (size_t)length * sizeof *output);
    output[at] = 1;
}

static void rewrite_row(const sn_routines *routines, const row_step *state,
                        float *const row[TENSOR_COUNT]) {
    if (state->kind == SOFTMAX) {
        routines->softmax(row[OUTPUT], row[INPUT], state->length, 1, NULL);
    } else if (state->kind == LOG_SOFTMAX) {
        routines->log_softmax(row[OUTPUT], row[INPUT], state->length);
    } else if (state->kind == HARDMAX) {
        mark_largest(routines, row[OUTPUT], row[INPUT], state->length);
    } else if (state->kind == UNIT_LENGTH) {
        float length =
            state->is_euclidean
                ? sqrtf(routines->reduce_row(SN_REDUCE_SUM_SQUARE, row[INPUT], state->length))
                : routines->reduce_row(SN_REDUCE_L1, row[INPUT], state->length);
        routines->normalize(row[OUTPUT], row[INPUT], state->length, 0, length == 0 ? 0 : 1 / length,
                            0, NULL, NULL);
    } else {
        sn_moments moments = routines->moments(row[INPUT], state->length, state->kind == LAYER);
        routines->normalize(row[OUTPUT], row[INPUT], state->length, moments.mean,
                            1 / sqrtf(moments.variance + state->epsilon), 0, row[SCALE], row[BIAS]);
    }
}

/* The copy of `count` neighbouring rows to the staging area. */
static sn_copy_chunk staging_chunk(const row_step *state, int tensor, const float *first,
                                   int64_t count, float *staging) {
    const sn_tensor *starts = &state->starts[tensor];
    return (sn_copy_chunk){
        .to = (char *)staging,
        .from = (const char *)first,
        .rows = count,
        .columns = state->length,
        .to_row = state->length,
        .to_column = 1,
        .from_row = starts->strides[starts->rank - 1],
        .from_column = state->steps[tensor],
    };
}

/* For `count` rows that are neighbours on the last axis of the starts. */
static void rewrite_run(const sn_step *step, float *const first[TENSOR_COUNT], int64_t count,
                        float *staging) {
    const row_step *state = step->state;
    int last = state->starts[OUTPUT].rank - 1;
    if (state->steps[INPUT] != 1) {
        sn_cpu_copy_chunk(staging_chunk(state, INPUT, first[INPUT], count, staging), sizeof(float));
    }
    for (int64_t at = 0; at < count; at++) {
        float *row[TENSOR_COUNT] = {NULL};
        for (int index = 0; index < TENSOR_COUNT; index++) {
            if (first[index] != NULL) {
                row[index] = state->steps[index] == 1
                                 ? first[index] + at * state->starts[index].strides[last]
                                 : staging + at * state->length;
            }
        }
        rewrite_row(sn_cpu_routines(step), state, row);
    }
    if (state->steps[OUTPUT] != 1) {
        sn_copy_chunk chunk = staging_chunk(state, OUTPUT, first[OUTPUT], count, staging);
        sn_cpu_copy_chunk(sn_copy_chunk_reversed(chunk), sizeof(float));
    }
}

static void rewrite_rows(const void *context, int64_t begin, int64_t end, int worker) {
    const sn_cpu_job *job = context;
    const row_step *state = job->step->state;
    const sn_tensor *shape = &state->starts[OUTPUT];
    int last = shape->rank - 1;
    for (int64_t row = begin, count = 0; row < end; row += count) {
        sn_cpu_cursor cursor = sn_cpu_cursor_at(shape->dims, shape->rank, row);
        count = SN_MIN(SN_MIN(end - row, STAGED_ROWS), shape->dims[last] - cursor.at[last]);
        float *first[TENSOR_COUNT];
        for (int index = 0; index < TENSOR_COUNT; index++) {
            float *base = index == OUTPUT ? sn_address(job->frame, &job->step->outputs[0])
                                          : sn_input_address(job->frame, job->step, index - INPUT);
            int64_t offset = sn_cpu_cursor_offset(&cursor, state->starts[index].strides);
            first[index] = base != NULL ? base + offset : NULL;
        }
        rewrite_run(job->step, first, count,
                    sn_cpu_share(job->frame, job->step, state->staging, worker));
    }
}

static snug_status launch(const sn_step *step, const sn_frame *frame) {
    const row_step *state = step->state;
    sn_cpu_parallel(frame->device, sn_tensor_count(&state->starts[OUTPUT]), row_cost(state),
                    rewrite_rows, &(sn_cpu_job){step, frame});
    return SNUG_OK;
}

const sn_kernel_class sn_cpu_layer_norm_softmax = {
    .name = "row_norm",
    .accepts = accepts,
    .prepare = sn_cpu_prepare_in_place,
    .arrange = arrange,
    .plan = plan,
    .release_step = sn_cpu_release_step,
    .launch = launch,
};
