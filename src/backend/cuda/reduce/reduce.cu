/* Reductions, global pools among them. A thread's lanes lie along a row or across rows, whichever
 * is contiguous. Rows that were split into parts are finished by a second launch. */
#include "backend/cuda/common/block_reduce.cuh"
#include "backend/cuda/common/walk.cuh"
#include "backend/cuda/reduce/reduce.h"

namespace {

constexpr int loads_in_flight = 8;

struct Reduction {
    void *output;
    const void *input;
    float *partials;
    Walk<2> walk; /* over packs of rows: the output, then the input */
    BlockReducer reducer;
    sn_reduce_kind kind;
    int rows_per_item;
    int64_t output_stride; /* between the rows of an item */
    int steps;             /* packs along a row */
    int steps_per_part;
    int64_t step_stride;
    float share; /* of an element in the result */
};

/* Takes in one element. A minimum is the opposite of a maximum. */
template <typename Operation, bool IsPlain>
__device__ float include(sn_reduce_kind kind, float reduced, float value) {
    if constexpr (IsPlain) {
        return Operation::combine(reduced, value);
    } else if constexpr (std::is_same_v<Operation, Largest>) {
        return larger(reduced, kind == SN_REDUCE_MIN ? -value : value);
    } else {
        return reduced + (kind == SN_REDUCE_L1 ? fabsf(value) : value * value);
    }
}

template <typename T, bool IsPlain>
__device__ void finish(const Reduction &job, int64_t at, float reduced) {
    static_cast<T *>(job.output)[at] =
        T(!IsPlain && job.kind == SN_REDUCE_L2 ? sqrtf(reduced) : reduced * job.share);
}

template <typename T, int N, typename Operation, bool IsPlain>
__device__ Floats<N> reduce_own_steps(const Reduction &job, const T *row) {
    Floats<N> reduced = filled<N>(Operation::neutral);
    int first = int(blockIdx.y) * job.steps_per_part;
    int end = min(first + job.steps_per_part, job.steps);
    int apart = job.reducer.size();
    float padding = !IsPlain && job.kind == SN_REDUCE_MIN ? INFINITY : Operation::neutral;
    int64_t leap = apart * job.step_stride;
    const T *from = row + (first + job.reducer.member()) * job.step_stride;
#pragma unroll 1
    for (int step = first + job.reducer.member(); step < end; step += loads_in_flight * apart) {
        Words<T, N> held[loads_in_flight];
        UNROLLED_FOR(turn, loads_in_flight) {
            held[turn] = repeated<T, N>(padding);
            if (step + turn * apart < end) {
                held[turn] = load_words<N>(from);
            }
            from += leap;
        }
        UNROLLED_FOR(turn, loads_in_flight) {
            Floats<N> values = widen<T, N>(held[turn]);
            UNROLLED_FOR(element, N) {
                reduced[element] =
                    include<Operation, IsPlain>(job.kind, reduced[element], values[element]);
            }
        }
    }
    return reduced;
}

template <typename T, int N, typename Operation, bool IsPlain>
__global__ void __launch_bounds__(block_threads)
    reduce_kernel(const __grid_constant__ Reduction job) {
    uint32_t item = job.reducer.item();
    bool exists = item < job.walk.items;
    int64_t at[2] = {};
    job.walk.locate(item, at);
    await_inputs();
    Floats<N> reduced = filled<N>(Operation::neutral);
    if (exists) {
        reduced = reduce_own_steps<T, N, Operation, IsPlain>(
            job, static_cast<const T *>(job.input) + at[1]);
    }
    if (job.rows_per_item == 1) {
        float whole = Operation::neutral;
        UNROLLED_FOR(element, N) {
            whole = Operation::combine(whole, reduced[element]);
        }
        reduced[0] = job.reducer.reduce<Operation>(whole);
    } else {
        job.reducer.reduce<Operation>(reduced);
    }
    if (!exists || job.reducer.member() != 0) {
        return;
    }
#pragma unroll 1
    for (int lane = 0; lane < job.rows_per_item; lane++) {
        if (job.partials != nullptr) {
            int64_t row = int64_t(item) * job.rows_per_item + lane;
            job.partials[row * gridDim.y + blockIdx.y] = reduced[0];
        } else {
            finish<T, IsPlain>(job, at[0] + lane * job.output_stride, reduced[0]);
        }
        UNROLLED_FOR(next, N - 1) {
            reduced[next] = reduced[next + 1];
        }
    }
}

/* A warp per row. */
template <typename T, typename Operation>
__global__ void __launch_bounds__(block_threads)
    join_parts_kernel(const __grid_constant__ Reduction job, int parts) {
    const BlockReducer warps = {warp_bits, 0};
    uint32_t row = warps.item();
    bool exists = row < job.walk.items * job.rows_per_item;
    int64_t at[2] = {row % job.rows_per_item * job.output_stride, 0};
    job.walk.locate(row / job.rows_per_item, at);
    await_inputs();
    float reduced = Operation::neutral;
    for (int part = warps.member(); exists && part < parts; part += warp_threads) {
        reduced = Operation::combine(reduced, job.partials[int64_t(row) * parts + part]);
    }
    reduced = warps.reduce<Operation>(reduced);
    if (exists && warps.member() == 0) {
        finish<T, false>(job, at[0], reduced);
    }
}

Reduction arrange(const sn_cuda_reduce_job &job, bool along, int vector_size) {
    const sn_tensor &output = job.rows.output;
    const sn_tensor &input = job.rows.input;
    int last = input.rank - 1;
    Reduction plan = {output.data, input.data, job.partials};
    plan.kind = job.kind;
    plan.share = job.kind == SN_REDUCE_MEAN ? 1 / float(job.rows.length) : 1;
    plan.share = job.kind == SN_REDUCE_MIN ? -1 : plan.share;
    plan.rows_per_item = along ? 1 : vector_size;
    plan.output_stride = output.strides[last - 1];
    for (int axis = last - 1; axis >= 0; axis--) {
        int group = axis == last - 1 ? plan.rows_per_item : 1;
        plan.walk.add(input.dims[axis] / group,
                      {output.strides[axis] * group, input.strides[axis] * group});
    }
    plan.steps = int(job.rows.length / (along ? vector_size : 1));
    plan.steps_per_part = int(sn_divide_up(plan.steps, job.parts));
    plan.step_stride = input.strides[last] * (along ? vector_size : 1);
    int64_t turns = sn_divide_up(plan.steps_per_part, loads_in_flight);
    if (along) {
        int least = SN_MIN(bits_to_hold(sn_divide_up(plan.steps, loads_in_flight)), warp_bits);
        plan.reducer = BlockReducer::along_memory(
            reducer_bits(plan.walk.items * job.parts, turns, least, block_bits));
    } else {
        plan.reducer = reducer_for_columns(
            plan.walk.items, vector_size * snug_dtype_size(input.dtype), job.parts, turns);
    }
    return plan;
}

template <typename T, int N, typename Operation, bool IsPlain>
snug_status launch_reduce(snug_stream stream, const sn_cuda_reduce_job &job, bool along) {
    const Reduction plan = arrange(job, along, N);
    SN_TRY(launch(reduce_kernel<T, N, Operation, IsPlain>,
                  plan.reducer.grid(plan.walk.items, job.parts), stream, plan));
    if (job.parts == 1) {
        return SNUG_OK;
    }
    return launch(join_parts_kernel<T, Operation>,
                  BlockReducer::along_memory(warp_bits).grid(job.rows.count), stream, plan,
                  job.parts);
}

} // namespace

snug_status sn_cuda_reduce(snug_stream stream, const sn_cuda_reduce_job *job) {
    const sn_tensor &input = job->rows.input;
    int last = input.rank - 1;
    bool along = input.strides[last] == 1 && job->rows.length > 1;
    bool is_extreme = job->kind == SN_REDUCE_MAX || job->kind == SN_REDUCE_MIN;
    return with_vector_width(
        input.dtype, is_wide(input, along ? last : last - 1), [&](auto real, auto vector_size) {
            using T = decltype(real);
            if (job->kind == SN_REDUCE_SUM || job->kind == SN_REDUCE_MEAN) {
                return launch_reduce<T, vector_size, Sum, true>(stream, *job, along);
            }
            return is_extreme ? launch_reduce<T, vector_size, Largest, false>(stream, *job, along)
                              : launch_reduce<T, vector_size, Sum, false>(stream, *job, along);
        });
}
