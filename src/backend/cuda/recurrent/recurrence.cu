/* One step in time of RNN, GRU and LSTM. A warp takes one hidden unit of one sample: its lanes
 * share the products of the state with that unit's weights. The warps of a block take neighbouring
 * samples, so they find the same weights in the cache. */
#include "backend/cuda/common/vector_types.cuh"
#include "backend/cuda/recurrent/recurrence.h"

namespace {

constexpr int most_gates = 4;

struct Step {
    sn_recurrence_args args;
    sn_divisor samples;
    sn_divisor units;
    uint32_t count;
};

/* Gives every lane each gate's product with the state, plus the bias of that product. */
template <typename T>
__device__ Floats<most_gates> recall(const sn_recurrence_args &args, const sn_unit &at) {
    const sn_tensor &weights = args.weights;
    int units = int(weights.dims[2]);
    const T *row =
        static_cast<const T *>(weights.data) + sn_offset_of(&weights, at.direction, at.unit, 0, 0);
    int64_t gate_stride = units * weights.strides[1];
    bool uses_reset_state =
        args.kind == SN_CELL_GRU && !args.linear_before_reset && args.phase == SN_PHASE_STEP;
    int64_t first = at.index - at.unit;
    Floats<most_gates> sums = filled<most_gates>(0);
#pragma unroll 4
    for (int k = int(threadIdx.x % warp_threads); k < units; k += warp_threads) {
        float hidden = float(args.hidden[first + k]);
        float reset = uses_reset_state ? float(args.cell[first + k]) : hidden;
        UNROLLED_FOR(gate, most_gates) {
            if (gate < args.kind) {
                float weight = float(row[gate * gate_stride + k * weights.strides[2]]);
                sums[gate] += weight * (gate == 2 ? reset : hidden);
            }
        }
    }
    UNROLLED_FOR(gate, most_gates) {
        for (int apart = warp_threads / 2; apart > 0; apart /= 2) {
            sums[gate] += __shfl_xor_sync(~0U, sums[gate], apart);
        }
        if (gate < args.kind) {
            int64_t column = weights.dims[1] + gate * units + at.unit;
            sums[gate] += float(sn_get(&args.bias, at.direction, column, 0, 0));
        }
    }
    return sums;
}

/* Not inlined, because it holds every activation. */
__device__ __noinline__ float activate(const sn_recurrence_args &args, int direction, int squash,
                                       float x, bool clips = true) {
    auto limit = float(args.clip);
    x = !clips ? x : x < -limit ? -limit : x > limit ? limit : x;
    const sn_squash &function = args.squashes[direction][squash];
    return function.kind == SN_SQUASH_SIGMOID ? 1 / (1 + expf(-x))
           : function.kind == SN_SQUASH_TANH  ? tanhf(x)
                                              : float(sn_squashed(function, x));
}

/* The gates are input, output, forget and candidate. */
__device__ float lstm_step(const sn_recurrence_args &args, const sn_unit &at,
                           const Floats<most_gates> &sums) {
    Floats<3> peepholes;
    UNROLLED_FOR(gate, 3) {
        int64_t column = gate * args.weights.dims[2] + at.unit;
        peepholes[gate] = float(sn_get(&args.peepholes, at.direction, column, 0, 0));
    }
    int direction = int(at.direction);
    auto cell = float(args.cell[at.index]);
    float input = activate(args, direction, 0, sums[0] + peepholes[0] * cell);
    float forget = args.couples_gates ? 1 - input
                                      : activate(args, direction, 0, sums[2] + peepholes[2] * cell);
    cell = forget * cell + input * activate(args, direction, 1, sums[3]);
    args.cell[at.index] = cell;
    return activate(args, direction, 0, sums[1] + peepholes[1] * cell) *
           activate(args, direction, 2, cell, false);
}

template <typename T>
__global__ void __launch_bounds__(block_threads)
    recurrence_kernel(const __grid_constant__ Step job) {
    const sn_recurrence_args &args = job.args;
    uint32_t item = thread_item() / warp_threads;
    await_inputs();
    if (item >= job.count) {
        return;
    }
    sn_unit at;
    at.sample = peel(item, job.samples);
    at.unit = peel(item, job.units);
    int direction = int(item);
    at.direction = direction;
    at.index = (at.direction * job.samples.value + at.sample) * job.units.value + at.unit;
    int64_t length = args.projected.dims[0];
    if (sn_is_present(&args.lengths)) {
        length = sn_get_index(&args.lengths, at.sample, 0, length + 1, args.fault);
    }
    bool is_active = args.step < length;
    at.time = is_active && (args.reverse || direction == 1) ? length - 1 - args.step : args.step;
    Floats<most_gates> given;
    UNROLLED_FOR(gate, most_gates) {
        given[gate] = gate < args.kind ? float(sn_from_input(&args, &at, gate)) : 0;
    }
    const Floats<most_gates> recalled = recall<T>(args, at);
    if (threadIdx.x % warp_threads != 0) {
        return;
    }
    Floats<most_gates> sums;
    UNROLLED_FOR(gate, most_gates) {
        sums[gate] = given[gate] + recalled[gate];
    }
    auto hidden = float(args.hidden[at.index]);
    if (args.phase == SN_PHASE_RESET) {
        args.cell[at.index] = hidden * activate(args, direction, 0, sums[1]);
        return;
    }
    if (is_active && args.kind == SN_CELL_LSTM) {
        hidden = lstm_step(args, at, sums);
    } else if (is_active && args.kind == SN_CELL_GRU) {
        float update = activate(args, direction, 0, sums[0]);
        float reset = args.linear_before_reset ? activate(args, direction, 0, sums[1]) : 1;
        float candidate = activate(args, direction, 1, given[2] + reset * recalled[2]);
        hidden = (1 - update) * candidate + update * hidden;
    } else if (is_active) {
        hidden = activate(args, direction, 0, sums[0]);
    }
    args.next_hidden[at.index] = hidden;
    sn_put(&args.output, at.time, at.direction, at.sample, at.unit, is_active ? hidden : 0);
}

} // namespace

snug_status sn_cuda_recurrence_step(snug_stream stream, const sn_recurrence_args *args,
                                    int64_t count) {
    const Step job = {*args, sn_divisor_of(args->projected.dims[1]),
                      sn_divisor_of(args->weights.dims[2]), uint32_t(count)};
    return with_real(args->weights.dtype, [&](auto real) {
        return launch(recurrence_kernel<decltype(real)>, grid_over(count * warp_threads), stream,
                      job);
    });
}
