/* Reductions, global pools among them. A thread's lanes lie along a row or across rows, whichever
 * is contiguous. Rows that were split into parts are finished by a second launch. */
#include "backend/cuda/kernels/folds.h"
#include "backend/cuda/kernels/team.cuh"
#include "backend/cuda/kernels/walk.cuh"

namespace {

constexpr int loads_in_flight = 8;

struct Reduction {
    void *output;
    const void *input;
    float *partials;
    Walk<2> walk; /* over packs of rows: the output, then the input */
    Teams teams;
    sn_reduce_kind kind;
    int rows_per_item;
    int64_t output_stride; /* between the rows of an item */
    int steps;             /* packs along a row */
    int steps_per_part;
    int64_t step_stride;
    float share; /* of an element in the result */
};

/* Folds in one element. A minimum is the opposite of a maximum. */
template <typename Fold, bool IsPlain>
__device__ float include(sn_reduce_kind kind, float folded, float value) {
    if constexpr (IsPlain) {
        return Fold::combine(folded, value);
    } else if constexpr (std::is_same_v<Fold, Largest>) {
        return larger(folded, kind == SN_REDUCE_MIN ? -value : value);
    } else {
        return folded + (kind == SN_REDUCE_L1 ? fabsf(value) : value * value);
    }
}

template <typename T, bool IsPlain>
__device__ void finish(const Reduction &job, int64_t at, float folded) {
    static_cast<T *>(job.output)[at] =
        T(!IsPlain && job.kind == SN_REDUCE_L2 ? sqrtf(folded) : folded * job.share);
}

template <typename T, int N, typename Fold, bool IsPlain>
__device__ Floats<N> fold_own_steps(const Reduction &job, const T *row) {
    Floats<N> folded = filled<N>(Fold::neutral);
    int first = int(blockIdx.y) * job.steps_per_part;
    int end = min(first + job.steps_per_part, job.steps);
    int apart = job.teams.size();
    float padding = !IsPlain && job.kind == SN_REDUCE_MIN ? INFINITY : Fold::neutral;
    int64_t leap = apart * job.step_stride;
    const T *from = row + (first + job.teams.member()) * job.step_stride;
#pragma unroll 1
    for (int step = first + job.teams.member(); step < end; step += loads_in_flight * apart) {
        Words<T, N> held[loads_in_flight];
        EACH_LANE(turn, loads_in_flight) {
            held[turn] = repeated<T, N>(padding);
            if (step + turn * apart < end) {
                held[turn] = load_words<N>(from);
            }
            from += leap;
        }
        EACH_LANE(turn, loads_in_flight) {
            Floats<N> values = widen<T, N>(held[turn]);
            EACH_LANE(lane, N) {
                folded[lane] = include<Fold, IsPlain>(job.kind, folded[lane], values[lane]);
            }
        }
    }
    return folded;
}

template <typename T, int N, typename Fold, bool IsPlain>
__global__ void __launch_bounds__(block_threads)
    reduce_kernel(const __grid_constant__ Reduction job) {
    uint32_t item = job.teams.item();
    bool exists = item < job.walk.items;
    int64_t at[2] = {};
    job.walk.locate(item, at);
    await_inputs();
    Floats<N> folded = filled<N>(Fold::neutral);
    if (exists) {
        folded =
            fold_own_steps<T, N, Fold, IsPlain>(job, static_cast<const T *>(job.input) + at[1]);
    }
    if (job.rows_per_item == 1) {
        float whole = Fold::neutral;
        EACH_LANE(lane, N) {
            whole = Fold::combine(whole, folded[lane]);
        }
        folded[0] = job.teams.fold<Fold>(whole);
    } else {
        job.teams.fold<Fold>(folded);
    }
    if (!exists || job.teams.member() != 0) {
        return;
    }
#pragma unroll 1
    for (int lane = 0; lane < job.rows_per_item; lane++) {
        if (job.partials != nullptr) {
            int64_t row = int64_t(item) * job.rows_per_item + lane;
            job.partials[row * gridDim.y + blockIdx.y] = folded[0];
        } else {
            finish<T, IsPlain>(job, at[0] + lane * job.output_stride, folded[0]);
        }
        EACH_LANE(next, N - 1) {
            folded[next] = folded[next + 1];
        }
    }
}

/* A warp per row. */
template <typename T, typename Fold>
__global__ void __launch_bounds__(block_threads)
    join_parts_kernel(const __grid_constant__ Reduction job, int parts) {
    const Teams warps = {warp_bits, 0};
    uint32_t row = warps.item();
    bool exists = row < job.walk.items * job.rows_per_item;
    int64_t at[2] = {row % job.rows_per_item * job.output_stride, 0};
    job.walk.locate(row / job.rows_per_item, at);
    await_inputs();
    float folded = Fold::neutral;
    for (int part = warps.member(); exists && part < parts; part += warp_threads) {
        folded = Fold::combine(folded, job.partials[int64_t(row) * parts + part]);
    }
    folded = warps.fold<Fold>(folded);
    if (exists && warps.member() == 0) {
        finish<T, false>(job, at[0], folded);
    }
}

Reduction arrange(const sn_cuda_reduce_job &job, bool along, int lanes) {
    const sn_tensor &output = job.rows.output;
    const sn_tensor &input = job.rows.input;
    int last = input.rank - 1;
    Reduction plan = {output.data, input.data, job.partials};
    plan.kind = job.kind;
    plan.share = job.kind == SN_REDUCE_MEAN ? 1 / float(job.rows.length) : 1;
    plan.share = job.kind == SN_REDUCE_MIN ? -1 : plan.share;
    plan.rows_per_item = along ? 1 : lanes;
    plan.output_stride = output.strides[last - 1];
    for (int axis = last - 1; axis >= 0; axis--) {
        int group = axis == last - 1 ? plan.rows_per_item : 1;
        plan.walk.add(input.dims[axis] / group,
                      {output.strides[axis] * group, input.strides[axis] * group});
    }
    plan.steps = int(job.rows.length / (along ? lanes : 1));
    plan.steps_per_part = int(sn_divide_up(plan.steps, job.parts));
    plan.step_stride = input.strides[last] * (along ? lanes : 1);
    int64_t turns = sn_divide_up(plan.steps_per_part, loads_in_flight);
    if (along) {
        int least = SN_MIN(bits_to_hold(sn_divide_up(plan.steps, loads_in_flight)), warp_bits);
        plan.teams =
            Teams::along_memory(team_bits(plan.walk.items * job.parts, turns, least, block_bits));
    } else {
        plan.teams = teams_for_columns(plan.walk.items, lanes * snug_dtype_size(input.dtype),
                                       job.parts, turns);
    }
    return plan;
}

template <typename T, int N, typename Fold, bool IsPlain>
snug_status reduce(snug_stream stream, const sn_cuda_reduce_job &job, bool along) {
    const Reduction plan = arrange(job, along, N);
    SN_TRY(launch(reduce_kernel<T, N, Fold, IsPlain>, plan.teams.grid(plan.walk.items, job.parts),
                  stream, plan));
    if (job.parts == 1) {
        return SNUG_OK;
    }
    return launch(join_parts_kernel<T, Fold>, Teams::along_memory(warp_bits).grid(job.rows.count),
                  stream, plan, job.parts);
}

} // namespace

snug_status sn_cuda_reduce(snug_stream stream, const sn_cuda_reduce_job *job) {
    const sn_tensor &input = job->rows.input;
    int last = input.rank - 1;
    bool along = input.strides[last] == 1 && job->rows.length > 1;
    bool is_extreme = job->kind == SN_REDUCE_MAX || job->kind == SN_REDUCE_MIN;
    return with_lanes(input.dtype, is_wide(input, along ? last : last - 1),
                      [&](auto real, auto lanes) {
                          using T = decltype(real);
                          if (job->kind == SN_REDUCE_SUM || job->kind == SN_REDUCE_MEAN) {
                              return reduce<T, lanes, Sum, true>(stream, *job, along);
                          }
                          return is_extreme ? reduce<T, lanes, Largest, false>(stream, *job, along)
                                            : reduce<T, lanes, Sum, false>(stream, *job, along);
                      });
}
