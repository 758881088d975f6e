/* The reference kernel of RNN, GRU and LSTM: one hidden unit of one sample in one direction. */
#pragma once

#include "ops/access.h"

/* The value is the count of gates. */
typedef enum {
    SN_CELL_RNN = 1,
    SN_CELL_GRU = 3,
    SN_CELL_LSTM = 4
} sn_cell;

typedef enum {
    SN_SQUASH_SIGMOID,
    SN_SQUASH_TANH,
    SN_SQUASH_RELU,
    SN_SQUASH_AFFINE,
    SN_SQUASH_LEAKY_RELU,
    SN_SQUASH_THRESHOLDED_RELU,
    SN_SQUASH_SCALED_TANH,
    SN_SQUASH_HARD_SIGMOID,
    SN_SQUASH_ELU,
    SN_SQUASH_SOFTSIGN,
    SN_SQUASH_SOFTPLUS,
} sn_squash_kind;

typedef struct {
    sn_squash_kind kind;
    float alpha;
    float beta;
} sn_squash;

typedef enum {
    SN_PHASE_BEGIN,
    SN_PHASE_RESET,
    SN_PHASE_STEP,
    SN_PHASE_END
} sn_phase;

/* Time comes before the batch, whatever the node's layout. */
typedef struct {
    sn_tensor projected; /* [time, batch, directions * gates * units]: the input times W */
    sn_tensor weights;   /* [directions, gates * units, units] */
    sn_tensor bias;
    sn_tensor lengths;
    sn_tensor peepholes;
    sn_tensor first_hidden, first_cell, last_hidden, last_cell; /* [directions, batch, units] */
    sn_tensor output;                    /* [time, directions, batch, units] */
    double *hidden, *next_hidden, *cell; /* dense; a GRU keeps its reset state in `cell` */
    int32_t *fault;
    sn_squash squashes[2][3];
    sn_cell kind;
    sn_phase phase;
    int64_t step;
    double clip;
    bool reverse, couples_gates, linear_before_reset;
} sn_recurrence_args;

typedef struct {
    int64_t index, unit, sample, direction, time;
} sn_unit;

SN_ELEMENT double sn_squashed(sn_squash squash, double x) {
    double line = squash.alpha * x + squash.beta;
    switch (squash.kind) {
    case SN_SQUASH_SIGMOID:
        return 1 / (1 + exp(-x));
    case SN_SQUASH_TANH:
        return tanh(x);
    case SN_SQUASH_RELU:
        return x < 0 ? 0 : x;
    case SN_SQUASH_AFFINE:
        return line;
    case SN_SQUASH_LEAKY_RELU:
        return x < 0 ? squash.alpha * x : x;
    case SN_SQUASH_THRESHOLDED_RELU:
        return x > squash.alpha ? x : 0;
    case SN_SQUASH_SCALED_TANH:
        return squash.alpha * tanh(squash.beta * x);
    case SN_SQUASH_HARD_SIGMOID:
        return line < 0 ? 0 : line > 1 ? 1 : line;
    case SN_SQUASH_ELU:
        return x < 0 ? squash.alpha * expm1(x) : x;
    case SN_SQUASH_SOFTSIGN:
        return x / (1 + fabs(x));
    default:
        return fmax(x, 0.0) + log1p(exp(-fabs(x)));
    }
}

SN_ELEMENT double sn_gate(const sn_recurrence_args *args, const sn_unit *at, int squash, double x) {
    double clipped = x < -args->clip ? -args->clip : x > args->clip ? args->clip : x;
    return sn_squashed(args->squashes[at->direction][squash], clipped);
}

SN_ELEMENT double sn_from_input(const sn_recurrence_args *args, const sn_unit *at, int gate) {
    int64_t row = gate * args->weights.dims[2] + at->unit;
    int64_t column = at->direction * args->weights.dims[1] + row;
    return sn_get(&args->projected, at->time, at->sample, column, 0) +
           sn_get(&args->bias, at->direction, row, 0, 0);
}

SN_ELEMENT double sn_from_state(const sn_recurrence_args *args, const sn_unit *at, int gate,
                                const double *states) {
    const sn_tensor *weights = &args->weights;
    int64_t row = gate * weights->dims[2] + at->unit;
    int64_t start = sn_offset_of(weights, at->direction, row, 0, 0);
    const double *state = states + (at->index - at->unit);
    double sum = sn_get(&args->bias, at->direction, weights->dims[1] + row, 0, 0);
    for (int64_t k = 0; k < weights->dims[2]; k++) {
        sum += state[k] * sn_load_real(weights, start + k * weights->strides[2]);
    }
    return sum;
}

SN_ELEMENT double sn_gate_sum(const sn_recurrence_args *args, const sn_unit *at, int gate) {
    return sn_from_input(args, at, gate) + sn_from_state(args, at, gate, args->hidden);
}

/* ONNX orders the gates input, output, forget, candidate. */
SN_ELEMENT double sn_lstm_step(const sn_recurrence_args *args, const sn_unit *at) {
    double sums[4];
    double peepholes[4] = {0};
    for (int gate = 0; gate < 4; gate++) {
        sums[gate] = sn_gate_sum(args, at, gate);
        if (gate < 3) {
            int64_t column = gate * args->weights.dims[2] + at->unit;
            peepholes[gate] = sn_get(&args->peepholes, at->direction, column, 0, 0);
        }
    }
    double cell = args->cell[at->index];
    double input = sn_gate(args, at, 0, sums[0] + peepholes[0] * cell);
    double forget =
        args->couples_gates ? 1 - input : sn_gate(args, at, 0, sums[2] + peepholes[2] * cell);
    cell = forget * cell + input * sn_gate(args, at, 1, sums[3]);
    args->cell[at->index] = cell;
    return sn_gate(args, at, 0, sums[1] + peepholes[1] * cell) *
           sn_squashed(args->squashes[at->direction][2], cell);
}

/* ONNX orders the gates update, reset, candidate. */
SN_ELEMENT double sn_gru_step(const sn_recurrence_args *args, const sn_unit *at) {
    bool linear = args->linear_before_reset;
    double update = sn_gate(args, at, 0, sn_gate_sum(args, at, 0));
    double reset = linear ? sn_gate(args, at, 0, sn_gate_sum(args, at, 1)) : 1;
    double recalled = reset * sn_from_state(args, at, 2, linear ? args->hidden : args->cell);
    double candidate = sn_gate(args, at, 1, sn_from_input(args, at, 2) + recalled);
    return (1 - update) * candidate + update * args->hidden[at->index];
}

SN_ELEMENT void sn_recurrence_step(const sn_recurrence_args *args, sn_unit *at, int64_t length) {
    bool active = args->step < length;
    bool backwards = args->reverse || at->direction == 1;
    at->time = active && backwards ? length - 1 - args->step : args->step;
    double hidden = args->hidden[at->index];
    if (args->phase == SN_PHASE_RESET) {
        args->cell[at->index] = hidden * sn_gate(args, at, 0, sn_gate_sum(args, at, 1));
        return;
    }
    if (active) {
        hidden = args->kind == SN_CELL_LSTM  ? sn_lstm_step(args, at)
                 : args->kind == SN_CELL_GRU ? sn_gru_step(args, at)
                                             : sn_gate(args, at, 0, sn_gate_sum(args, at, 0));
    }
    args->next_hidden[at->index] = hidden;
    sn_put(&args->output, at->time, at->direction, at->sample, at->unit, active ? hidden : 0);
}

SN_ELEMENT void sn_recurrence_element(const sn_recurrence_args *args, int64_t index) {
    sn_unit at = {index, 0, 0, index, 0};
    at.unit = sn_peel(&at.direction, args->weights.dims[2]);
    at.sample = sn_peel(&at.direction, args->projected.dims[1]);
    int64_t length = args->projected.dims[0];
    if (sn_is_present(&args->lengths)) {
        length = sn_get_index(&args->lengths, at.sample, 0, length + 1, args->fault);
    }
    if (args->phase == SN_PHASE_BEGIN) {
        args->hidden[index] = sn_get(&args->first_hidden, at.direction, at.sample, at.unit, 0);
        args->cell[index] = sn_get(&args->first_cell, at.direction, at.sample, at.unit, 0);
    } else if (args->phase == SN_PHASE_END) {
        /* As in ONNX Runtime, a sample without steps ends in zeros. */
        bool ran = length > 0;
        sn_put(&args->last_hidden, at.direction, at.sample, at.unit, 0,
               ran ? args->hidden[index] : 0);
        sn_put(&args->last_cell, at.direction, at.sample, at.unit, 0, ran ? args->cell[index] : 0);
    } else {
        sn_recurrence_step(args, &at, length);
    }
}

#define SN_RECURRENT_ELEMENTS(X) X(recurrence)
