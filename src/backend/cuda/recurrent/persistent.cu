/* A small RNN, GRU or LSTM in one launch. A block takes one sample in one direction through all of
 * time, with its state in shared memory and its weights in the caches. */
#include "backend/cuda/recurrent/cells.cuh"

namespace {

/* A row is one gate of one hidden unit. There is a thread for each. */
constexpr int most_units = SN_CUDA_MOST_PERSISTENT_UNITS;
constexpr int most_rows = most_gates * most_units;
constexpr int lanes_per_row = 8;

struct State {
    alignas(16) float hidden[most_units];
    alignas(16) float reset[most_units]; /* a GRU's hidden state times its reset gate */
    float given[most_rows];
    float recalled[most_rows];
    float bias[most_rows]; /* of what is recalled */
};

/* Multiplies these rows of the weights by `vector`. All threads of the block must call it. */
template <typename T>
__device__ void recall(const sn_tensor &weights, int first, int end, const float *vector,
                       State &state) {
    constexpr int N = vector_width<T>;
    const T *matrix = static_cast<const T *>(weights.data) + blockIdx.y * weights.strides[0];
    int units = int(weights.dims[2]);
    int lane = int(threadIdx.x % lanes_per_row);
#pragma unroll 1
    for (int start = first; start < end; start += most_rows / lanes_per_row) {
        int row = start + int(threadIdx.x / lanes_per_row);
        const T *own = matrix + min(row, end - 1) * weights.strides[1];
        float sum = 0;
#pragma unroll 4
        for (int k = lane * N; k < units; k += lanes_per_row * N) {
            const Floats<N> factors = load<N>(own + k);
            const Floats<N> values = load<N>(vector + k);
            UNROLLED_FOR(element, N) {
                sum += factors[element] * values[element];
            }
        }
        for (int apart = lanes_per_row / 2; apart > 0; apart /= 2) {
            sum += __shfl_xor_sync(~0U, sum, apart);
        }
        if (lane == 0 && row < end) {
            state.recalled[row] = sum + state.bias[row];
        }
    }
}

/* Fills in the sums of all gates. `given` and `bias` are those of this thread's row. */
template <typename T>
__device__ void sum_gates(const sn_recurrence_args &args, T given, float bias, State &state) {
    int own = int(threadIdx.x);
    int rows = int(args.weights.dims[1]);
    int units = int(args.weights.dims[2]);
    bool resets_first = args.kind == SN_CELL_GRU && !args.linear_before_reset;
    recall<T>(args.weights, 0, resets_first ? 2 * units : rows, state.hidden, state);
    state.given[own] = float(given) + bias;
    __syncthreads();
    if (resets_first) {
        if (own < units) {
            float sum = state.given[units + own] + state.recalled[units + own];
            state.reset[own] = state.hidden[own] * activate(args, int(blockIdx.y), 0, sum);
        }
        __syncthreads();
        recall<T>(args.weights, 2 * units, rows, state.reset, state);
        __syncthreads();
    }
}

template <typename T>
__global__ void __launch_bounds__(most_rows)
    persistent_recurrence_kernel(const __grid_constant__ sn_recurrence_args args) {
    __shared__ State state;
    int sample = int(blockIdx.x);
    int direction = int(blockIdx.y);
    int own = int(threadIdx.x);
    int rows = int(args.weights.dims[1]);
    int units = int(args.weights.dims[2]);
    int row = min(own, rows - 1);
    int steps = int(args.projected.dims[0]);
    const T *projected = static_cast<const T *>(args.projected.data) +
                         sn_offset_of(&args.projected, 0, sample, direction * rows + row, 0);
    await_inputs();
    int length = sn_is_present(&args.lengths)
                     ? int(sn_get_index(&args.lengths, sample, 0, steps + 1, args.fault))
                     : steps;
    auto bias = float(sn_get(&args.bias, direction, row, 0, 0));
    state.bias[own] = float(sn_get(&args.bias, direction, rows + row, 0, 0));
    HiddenUnit unit = {};
    if (own < units) {
        unit.hidden = float(sn_get(&args.first_hidden, direction, sample, own, 0));
        unit.cell = float(sn_get(&args.first_cell, direction, sample, own, 0));
        unit.read_peepholes(args, direction, own);
        state.hidden[own] = unit.hidden;
    }
    __syncthreads();
    for (int step = 0; step < length; step++) {
        int time = args.reverse || direction == 1 ? length - 1 - step : step;
        sum_gates(args, projected[time * args.projected.strides[0]], bias, state);
        if (own < units) {
            Floats<most_gates> given;
            Floats<most_gates> recalled;
            UNROLLED_FOR(gate, most_gates) {
                given[gate] = gate < args.kind ? state.given[gate * units + own] : 0;
                recalled[gate] = gate < args.kind ? state.recalled[gate * units + own] : 0;
            }
            unit.advance(args, direction, given, recalled);
            state.hidden[own] = unit.hidden;
            sn_put(&args.output, time, direction, sample, own, unit.hidden);
        }
        __syncthreads();
    }
    if (own < units) {
        for (int time = max(length, 0); time < steps; time++) {
            sn_put(&args.output, time, direction, sample, own, 0);
        }
        sn_put(&args.last_hidden, direction, sample, own, 0, length > 0 ? unit.hidden : 0);
        sn_put(&args.last_cell, direction, sample, own, 0, length > 0 ? unit.cell : 0);
    }
}

} // namespace

snug_status sn_cuda_persistent_recurrence(snug_stream stream, const sn_recurrence_args *args) {
    const Grid grid = {dim3(unsigned(args->projected.dims[1]), unsigned(args->weights.dims[0])),
                       dim3(most_rows)};
    return with_real(args->weights.dtype, [&](auto real) {
        return launch(persistent_recurrence_kernel<decltype(real)>, grid, stream, *args);
    });
}
