/* What a hidden unit of RNN, GRU or LSTM does with the sums of its gates. */
#pragma once

#include "backend/cuda/common/vector_types.cuh"
#include "backend/cuda/recurrent/recurrence.h"

constexpr int most_gates = 4;

/* Not inlined, because it holds every activation. */
static __device__ __noinline__ float activate(const sn_recurrence_args &args, int direction,
                                              int squash, float x, bool clips = true) {
    auto limit = float(args.clip);
    x = !clips ? x : x < -limit ? -limit : x > limit ? limit : x;
    const sn_squash &function = args.squashes[direction][squash];
    return function.kind == SN_SQUASH_SIGMOID ? 1 / (1 + expf(-x))
           : function.kind == SN_SQUASH_TANH  ? tanhf(x)
                                              : float(sn_squashed(function, x));
}

struct HiddenUnit {
    float hidden;
    float cell; /* an LSTM's */
    Floats<3> peepholes;

    __device__ void read_peepholes(const sn_recurrence_args &args, int direction, int64_t unit) {
        UNROLLED_FOR(gate, 3) {
            int64_t column = gate * args.weights.dims[2] + unit;
            peepholes[gate] = float(sn_get(&args.peepholes, direction, column, 0, 0));
        }
    }

    /* Takes a step in time. `given` comes from the input and `recalled` from the state. */
    __device__ void advance(const sn_recurrence_args &args, int direction,
                            const Floats<most_gates> &given, const Floats<most_gates> &recalled) {
        auto gate = [&](int index, int squash, float extra = 0) {
            return activate(args, direction, squash, given[index] + recalled[index] + extra);
        };
        if (args.kind == SN_CELL_LSTM) {
            /* The gates are input, output, forget and candidate. */
            float input = gate(0, 0, peepholes[0] * cell);
            float forget = args.couples_gates ? 1 - input : gate(2, 0, peepholes[2] * cell);
            cell = forget * cell + input * gate(3, 1);
            hidden = gate(1, 0, peepholes[1] * cell) * activate(args, direction, 2, cell, false);
        } else if (args.kind == SN_CELL_GRU) {
            /* The gates are update, reset and candidate. */
            float update = gate(0, 0);
            float reset = args.linear_before_reset ? gate(1, 0) : 1;
            float candidate = activate(args, direction, 1, given[2] + reset * recalled[2]);
            hidden = (1 - update) * candidate + update * hidden;
        } else {
            hidden = gate(0, 0);
        }
    }
};
