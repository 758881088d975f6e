/* One step in time of RNN, GRU and LSTM. A warp takes one hidden unit of one sample: its lanes
 * share the products of the state with that unit's weights. The warps of a block take neighbouring
 * samples, so they find the same weights in the cache. */
#include "backend/cuda/recurrent/cells.cuh"

namespace {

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
    HiddenUnit unit = {float(args.hidden[at.index]), float(args.cell[at.index])};
    if (args.phase == SN_PHASE_RESET) {
        args.cell[at.index] = unit.hidden * activate(args, direction, 0, given[1] + recalled[1]);
        return;
    }
    if (is_active) {
        unit.read_peepholes(args, direction, at.unit);
        unit.advance(args, direction, given, recalled);
    }
    if (args.kind == SN_CELL_LSTM) {
        args.cell[at.index] = unit.cell;
    }
    args.next_hidden[at.index] = unit.hidden;
    sn_put(&args.output, at.time, at.direction, at.sample, at.unit, is_active ? unit.hidden : 0);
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
