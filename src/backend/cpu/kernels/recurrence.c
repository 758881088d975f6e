/* RNN, GRU and LSTM in float32. Samples and directions never meet, so a thread takes a block of
 * samples in one direction through all the steps, with a small GEMM for each gate. */
#include <string.h>

#include "backend/cpu/kernels/panels.h"
#include "backend/cpu/kernels/reference.h"

#define BLOCK_SAMPLES 12

enum {
    PROJECTED,
    WEIGHTS,
    BIAS,
};

/* The vectors of `units` floats that a sample has: its gates' sums, then these. */
enum {
    HIDDEN = SN_CELL_LSTM,
    CELL, /* a GRU keeps its reset state here */
    VECTOR_COUNT,
};

typedef struct recurrence_step {
    sn_panels panels; /* of one gate */
    int64_t blocks;   /* of samples */
    int64_t tasks;
    double task_cost;
    sn_share packed; /* one for all workers */
    sn_share vectors;
} recurrence_step;

typedef struct recurrence_job {
    const sn_step *step;
    const sn_frame *frame;
    sn_recurrence_args args;
} recurrence_job;

/* A block of samples in one direction. */
typedef struct recurrence_task {
    const sn_recurrence_args *args;
    const sn_routines *routines;
    const sn_panels *panels;
    const float *packed; /* this direction's gates */
    const float *bias;   /* this direction's, or NULL */
    int64_t units;
    int64_t direction;
    int64_t first, count;
    float *vectors[VECTOR_COUNT][BLOCK_SAMPLES];
    int64_t lengths[BLOCK_SAMPLES];
    int64_t times[BLOCK_SAMPLES]; /* that the current step reads and writes */
} recurrence_task;

static bool accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    bool suits = sn_node_is(node, "Recurrence") && node->outputs[0]->type.dtype == SNUG_FLOAT32;
    for (int index = PROJECTED; index <= BIAS && suits; index++) {
        const sn_value *input = sn_node_input(node, index);
        suits = input == NULL || input->type.dtype == SNUG_FLOAT32;
    }
    return suits;
}

static void arrange(const sn_step *step, sn_layout *inputs, sn_layout *outputs) {
    if (!sn_axis_is_contiguous(&step->inputs[PROJECTED].tensor, 2)) {
        inputs[PROJECTED] = SN_LAYOUT_ROW_MAJOR;
    }
    if (sn_step_has_input(step, BIAS)) {
        inputs[BIAS] = SN_LAYOUT_ROW_MAJOR;
    }
    outputs[0] = SN_LAYOUT_ROW_MAJOR;
}

/* SN_CODE_NONE for the rare ones. */
static sn_code code_of(sn_squash squash) {
    switch (squash.kind) {
    case SN_SQUASH_SIGMOID:
        return SN_CODE_SIGMOID;
    case SN_SQUASH_TANH:
        return SN_CODE_TANH;
    case SN_SQUASH_RELU:
        return SN_CODE_RELU;
    default:
        return SN_CODE_NONE;
    }
}

static bool is_plain(const sn_recurrence_args *args) {
    bool plain = args->clip == INFINITY && !args->couples_gates && !sn_is_present(&args->peepholes);
    for (int index = 0; index < 6; index++) {
        plain &= code_of(args->squashes[index / 3][index % 3]) != SN_CODE_NONE;
    }
    return plain;
}

static snug_status plan(sn_step *step) {
    sn_recurrence_args args;
    SN_TRY(SN_REFERENCE_ARGUMENTS(step, NULL, recurrence, &args));
    if (!is_plain(&args)) {
        return sn_cpu_decline("peepholes, clipping, coupled gates or a rare activation");
    }
    recurrence_step *state = sn_cpu_step_state(step, sizeof *state);
    if (state == NULL) {
        return sn_fail_host_memory();
    }
    int64_t directions = args.weights.dims[0];
    int64_t units = args.weights.dims[2];
    int64_t samples = args.projected.dims[1];
    state->panels = sn_cut_panels(sn_cpu_routines(step), units);
    state->blocks = sn_divide_up(samples, BLOCK_SAMPLES);
    state->tasks = directions * state->blocks;
    int64_t rows = sn_divide_up(samples, state->blocks);
    state->task_cost = (double)(args.projected.dims[0] * rows) * (double)args.weights.dims[1] *
                       (2 + (double)units / 16);
    int workers = sn_cpu_workers(step->kernel->device, state->tasks, state->task_cost);
    size_t vector = (size_t)units * sizeof(float);
    SN_TRY(sn_cpu_add_workspace(step, 1, directions * args.kind * state->panels.padded_columns,
                                vector, &state->packed));
    return sn_cpu_add_workspace(step, workers, rows * VECTOR_COUNT, vector, &state->vectors);
}

/* Sets a gate's sums to the vector `source` times the gate's recurrent weights, plus their bias. */
static void recall(const recurrence_task *task, int gate, int source) {
    const float *biases[BLOCK_SAMPLES];
    for (int64_t sample = 0; sample < task->count && task->bias != NULL; sample++) {
        biases[sample] = task->bias + (task->args->kind + gate) * task->units;
    }
    const sn_row_product product = {
        .sources = (const float *const *)task->vectors[source],
        .addends = task->bias != NULL ? biases : NULL,
        .outputs = task->vectors[gate],
        .rows = task->count,
        .depth = task->units,
    };
    sn_multiply_panels(task->routines, task->panels,
                       task->packed + gate * task->units * task->panels->padded_columns, product);
}

/* target = target OP other, over a vector of units. */
static void combine(const recurrence_task *task, sn_code code, float *target, const float *other) {
    task->routines->real_loops[code](target, target, other, other, task->units);
}

static void squash(const recurrence_task *task, int which, float *vector) {
    const sn_activation activation = {.code =
                                          code_of(task->args->squashes[task->direction][which])};
    task->routines->activate(&activation, vector, task->units);
}

/* Adds the input's part to a gate's sums, and applies the activation `which`. */
static float *open_gate(const recurrence_task *task, int64_t sample, int gate, int which) {
    const sn_tensor *projected = &task->args->projected;
    int64_t column = (task->direction * task->args->kind + gate) * task->units;
    float *sums = task->vectors[gate][sample];
    combine(task, SN_CODE_ADD, sums,
            (const float *)projected->data +
                sn_offset_of(projected, task->times[sample], task->first + sample, column, 0));
    if (task->bias != NULL) {
        combine(task, SN_CODE_ADD, sums, task->bias + gate * task->units);
    }
    squash(task, which, sums);
    return sums;
}

/* Each of the next three advances the hidden state of a sample whose gates have been recalled. */

static void advance_rnn(const recurrence_task *task, int64_t sample) {
    memcpy(task->vectors[HIDDEN][sample], open_gate(task, sample, 0, 0),
           (size_t)task->units * sizeof(float));
}

/* ONNX orders the gates update, reset, candidate. */
static void advance_gru(const recurrence_task *task, int64_t sample) {
    float *hidden = task->vectors[HIDDEN][sample];
    if (task->args->linear_before_reset) {
        combine(task, SN_CODE_MUL, task->vectors[2][sample], open_gate(task, sample, 1, 0));
    }
    const float *update = open_gate(task, sample, 0, 0);
    const float *candidate = open_gate(task, sample, 2, 1);
#pragma omp simd
    for (int64_t unit = 0; unit < task->units; unit++) {
        hidden[unit] = (1 - update[unit]) * candidate[unit] + update[unit] * hidden[unit];
    }
}

/* ONNX orders the gates input, output, forget, candidate. */
static void advance_lstm(const recurrence_task *task, int64_t sample) {
    float *hidden = task->vectors[HIDDEN][sample];
    float *cell = task->vectors[CELL][sample];
    const float *input = open_gate(task, sample, 0, 0);
    const float *forget = open_gate(task, sample, 2, 0);
    const float *candidate = open_gate(task, sample, 3, 1);
#pragma omp simd
    for (int64_t unit = 0; unit < task->units; unit++) {
        hidden[unit] = cell[unit] = forget[unit] * cell[unit] + input[unit] * candidate[unit];
    }
    squash(task, 2, hidden);
    combine(task, SN_CODE_MUL, hidden, open_gate(task, sample, 1, 0));
}

static void recall_gates(const recurrence_task *task) {
    const sn_recurrence_args *args = task->args;
    bool resets_first = args->kind == SN_CELL_GRU && !args->linear_before_reset;
    for (int gate = 0; gate < (int)args->kind - resets_first; gate++) {
        recall(task, gate, HIDDEN);
    }
    for (int64_t sample = 0; sample < task->count && resets_first; sample++) {
        const float *reset = open_gate(task, sample, 1, 0);
        task->routines->real_loops[SN_CODE_MUL](
            task->vectors[CELL][sample], task->vectors[HIDDEN][sample], reset, reset, task->units);
    }
    if (resets_first) {
        recall(task, 2, CELL);
    }
}

static void take_step(recurrence_task *task, int64_t step) {
    const sn_recurrence_args *args = task->args;
    bool backwards = args->reverse || task->direction == 1;
    for (int64_t sample = 0; sample < task->count; sample++) {
        int64_t length = task->lengths[sample];
        task->times[sample] = step < length && backwards ? length - 1 - step : step;
    }
    recall_gates(task);
    size_t bytes = (size_t)task->units * sizeof(float);
    for (int64_t sample = 0; sample < task->count; sample++) {
        float *output =
            (float *)args->output.data + sn_offset_of(&args->output, task->times[sample],
                                                      task->direction, task->first + sample, 0);
        if (step >= task->lengths[sample]) {
            memset(output, 0, bytes);
            continue;
        }
        if (args->kind == SN_CELL_LSTM) {
            advance_lstm(task, sample);
        } else if (args->kind == SN_CELL_GRU) {
            advance_gru(task, sample);
        } else {
            advance_rnn(task, sample);
        }
        memcpy(output, task->vectors[HIDDEN][sample], bytes);
    }
}

static void begin_sample(recurrence_task *task, int64_t sample, float *memory) {
    const sn_recurrence_args *args = task->args;
    int64_t index = task->first + sample;
    int64_t steps = args->projected.dims[0];
    task->lengths[sample] = sn_is_present(&args->lengths)
                                ? sn_get_index(&args->lengths, index, 0, steps + 1, args->fault)
                                : steps;
    for (int vector = 0; vector < VECTOR_COUNT; vector++) {
        task->vectors[vector][sample] = memory + (sample * VECTOR_COUNT + vector) * task->units;
    }
    for (int64_t unit = 0; unit < task->units; unit++) {
        task->vectors[HIDDEN][sample][unit] =
            (float)sn_get(&args->first_hidden, task->direction, index, unit, 0);
        task->vectors[CELL][sample][unit] =
            (float)sn_get(&args->first_cell, task->direction, index, unit, 0);
    }
}

/* As in ONNX Runtime, a sample without steps ends in zeros. */
static void end_sample(const recurrence_task *task, int64_t sample) {
    bool ran = task->lengths[sample] > 0;
    int64_t index = task->first + sample;
    for (int64_t unit = 0; unit < task->units; unit++) {
        sn_put(&task->args->last_hidden, task->direction, index, unit, 0,
               ran ? task->vectors[HIDDEN][sample][unit] : 0);
        sn_put(&task->args->last_cell, task->direction, index, unit, 0,
               ran ? task->vectors[CELL][sample][unit] : 0);
    }
}

static float *packed_gate(const recurrence_job *job, int64_t direction, int gate) {
    const recurrence_step *state = job->step->state;
    float *packed = sn_cpu_share(job->frame, job->step, state->packed, 0);
    return packed + (direction * job->args.kind + gate) * state->panels.columns *
                        state->panels.padded_columns;
}

static void run_tasks(const void *context, int64_t begin, int64_t end, int worker) {
    const recurrence_job *job = context;
    const recurrence_step *state = job->step->state;
    const sn_recurrence_args *args = &job->args;
    int64_t samples = args->projected.dims[1];
    for (int64_t index = begin; index < end; index++) {
        int64_t direction = index / state->blocks;
        int64_t block = index % state->blocks;
        recurrence_task task = {
            .args = args,
            .routines = sn_cpu_routines(job->step),
            .panels = &state->panels,
            .packed = packed_gate(job, direction, 0),
            .bias = sn_is_present(&args->bias)
                        ? (float *)args->bias.data + direction * args->bias.strides[0]
                        : NULL,
            .units = state->panels.columns,
            .direction = direction,
            .first = sn_share_start(samples, state->blocks, block),
        };
        task.count = sn_share_start(samples, state->blocks, block + 1) - task.first;
        for (int64_t sample = 0; sample < task.count; sample++) {
            begin_sample(&task, sample,
                         sn_cpu_share(job->frame, job->step, state->vectors, worker));
        }
        for (int64_t step = 0; step < args->projected.dims[0]; step++) {
            take_step(&task, step);
        }
        for (int64_t sample = 0; sample < task.count; sample++) {
            end_sample(&task, sample);
        }
    }
}

static snug_status launch(const sn_step *step, const sn_frame *frame) {
    const recurrence_step *state = step->state;
    recurrence_job job = {.step = step, .frame = frame};
    SN_TRY(SN_REFERENCE_ARGUMENTS(step, frame, recurrence, &job.args));
    const sn_tensor *weights = &job.args.weights;
    int64_t units = state->panels.columns;
    for (int64_t direction = 0; direction < weights->dims[0]; direction++) {
        for (int gate = 0; gate < (int)job.args.kind; gate++) {
            const float *matrix =
                (float *)weights->data + sn_offset_of(weights, direction, gate * units, 0, 0);
            sn_pack_panels(&state->panels, packed_gate(&job, direction, gate), matrix, units,
                           weights->strides[2], weights->strides[1]);
        }
    }
    sn_cpu_parallel(frame->device, state->tasks, state->task_cost, run_tasks, &job);
    return SNUG_OK;
}

const sn_kernel_class sn_cpu_recurrence = {
    .name = "recurrence",
    .accepts = accepts,
    .arrange = arrange,
    .plan = plan,
    .release_step = sn_cpu_release_step,
    .launch = launch,
};
