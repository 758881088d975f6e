/* Reductions, global pools among them. A thread's lanes lie along a row or across rows, whichever
 * is contiguous. Rows that were split into parts are finished by a second launch. */
#include "backend/cuda/kernels/folds.h"
#include "backend/cuda/kernels/team.cuh"
#include "backend/cuda/kernels/walk.cuh"

namespace {

constexpr int loads_in_flight = 4;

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

/* What is folded in place of an element. A minimum is the opposite of a maximum. */
template <typename Fold> __device__ float term(sn_reduce_kind kind, float value) {
    if constexpr (std::is_same_v<Fold, Largest>) {
        return kind == SN_REDUCE_MIN ? -value : value;
    } else {
        value = kind == SN_REDUCE_L1 ? fabsf(value) : value;
        return kind == SN_REDUCE_L2 || kind == SN_REDUCE_SUM_SQUARE ? value * value : value;
    }
}

template <typename T> __device__ void finish(const Reduction &job, int64_t at, float folded) {
    static_cast<T *>(job.output)[at] =
        T(job.kind == SN_REDUCE_L2 ? sqrtf(folded) : folded * job.share);
}

template <typename T, int N, typename Fold>
__device__ Floats<N> fold_own_steps(const Reduction &job, const T *row) {
    Floats<N> folded = filled<N>(Fold::neutral);
    int first = int(blockIdx.y) * job.steps_per_part;
    int end = min(first + job.steps_per_part, job.steps);
    int apart = job.teams.size();
    for (int step = first + job.teams.member(); step < end; step += loads_in_flight * apart) {
        Words<T, N> held[loads_in_flight];
        EACH_LANE(turn, loads_in_flight) {
            held[turn] = load_words<N>(row + min(step + turn * apart, end - 1) * job.step_stride);
        }
        EACH_LANE(turn, loads_in_flight) {
            Floats<N> values = widen<T, N>(held[turn]);
            bool exists = step + turn * apart < end;
            EACH_LANE(lane, N) {
                float value = exists ? term<Fold>(job.kind, values[lane]) : Fold::neutral;
                folded[lane] = Fold::combine(folded[lane], value);
            }
        }
    }
    return folded;
}

template <typename T, int N, typename Fold>
__global__ void __launch_bounds__(block_threads) reduce_kernel(const Reduction job) {
    uint32_t item = job.teams.item();
    bool exists = item < job.walk.items;
    int64_t at[2] = {};
    job.walk.locate(item, at);
    await_inputs();
    Floats<N> folded = filled<N>(Fold::neutral);
    if (exists) {
        folded = fold_own_steps<T, N, Fold>(job, static_cast<const T *>(job.input) + at[1]);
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
    EACH_LANE(lane, N) {
        if (lane < job.rows_per_item && job.partials != nullptr) {
            int64_t row = int64_t(item) * job.rows_per_item + lane;
            job.partials[row * gridDim.y + blockIdx.y] = folded[lane];
        } else if (lane < job.rows_per_item) {
            finish<T>(job, at[0] + lane * job.output_stride, folded[lane]);
        }
    }
}

/* A warp per row. */
template <typename T, typename Fold>
__global__ void __launch_bounds__(block_threads) join_parts_kernel(const Reduction job, int parts) {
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
        finish<T>(job, at[0], folded);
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
    if (along) {
        int least = SN_MIN(bits_to_hold(sn_divide_up(plan.steps, loads_in_flight)), warp_bits);
        plan.teams = Teams::along_memory(
            team_bits(plan.walk.items * job.parts, plan.steps_per_part, least, block_bits));
    } else {
        plan.teams = teams_for_columns(plan.walk.items, job.parts, plan.steps_per_part);
    }
    return plan;
}

template <typename T, int N, typename Fold>
snug_status reduce(snug_stream stream, const sn_cuda_reduce_job &job, bool along) {
    const Reduction plan = arrange(job, along, N);
    SN_TRY(launch(reduce_kernel<T, N, Fold>, plan.teams.grid(plan.walk.items, job.parts), stream,
                  plan));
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
                          return is_extreme ? reduce<T, lanes, Largest>(stream, *job, along)
                                            : reduce<T, lanes, Sum>(stream, *job, along);
                      });
}
