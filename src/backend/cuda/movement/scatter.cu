/* The scatters' last step: in wide units where one index stands for a contiguous run, or by fibers.
 */
#include "backend/cuda/common/walk.cuh"
#include "backend/cuda/movement/scatter.h"

namespace {

enum {
    UPDATE,
    TARGET,
    CLAIM,
    TURN,
    INDEX,
    WALKED
};

/* The first two of the walk's offsets, and those of `targets`, count units. */
struct Scattering {
    const void *updates;
    void *output;
    const uint32_t *claims;
    Walk<WALKED> walk;
    sn_tensor indices;
    sn_lookup claimed;
    sn_lookup targets;
};

template <typename Unit>
__global__ void __launch_bounds__(block_threads)
    scatter_kernel(const __grid_constant__ Scattering job) {
    int64_t at[WALKED] = {};
    job.walk.locate(thread_item(), at);
    await_inputs();
    if (thread_item() < job.walk.items &&
        sn_look_up(&job.claimed, &job.indices, at[INDEX], &at[CLAIM]) &&
        job.claims[at[CLAIM]] == at[TURN] &&
        sn_look_up(&job.targets, &job.indices, at[INDEX], &at[TARGET])) {
        static_cast<Unit *>(job.output)[at[TARGET]] =
            static_cast<const Unit *>(job.updates)[at[UPDATE]];
    }
}

enum {
    FIBER_UPDATE,
    FIBER_INDEX,
    FIBER_TARGET,
    FIBER_WALKED
};

struct Fibers {
    sn_tensor updates;
    sn_indexed target;
    Walk<FIBER_WALKED> heads;
    Walk<FIBER_WALKED> turns;
    sn_scatter_reduction reduction;
    int lane_bits; /* a fiber has 2 to this power of a warp's lanes */
};

/* A fiber's lanes each take a turn. Those that meet in one element go one after another. */
__global__ void __launch_bounds__(block_threads) fibers_kernel(const __grid_constant__ Fibers job) {
    const uint32_t lanes = 1U << job.lane_bits;
    const uint32_t fiber = thread_item() >> job.lane_bits;
    const uint32_t lower_lanes = (1U << threadIdx.x % warp_threads) - 1;
    int64_t head[FIBER_WALKED] = {};
    job.heads.locate(fiber, head);
    await_inputs();
    for (uint32_t first = 0; first < job.turns.items; first += lanes) {
        uint32_t turn = first + (threadIdx.x & (lanes - 1));
        int64_t at[FIBER_WALKED] = {head[0], head[1], head[2]};
        job.turns.locate(turn, at);
        bool waits =
            fiber < job.heads.items && turn < job.turns.items &&
            sn_look_up(&job.target.lookup, &job.target.indices, at[FIBER_INDEX], &at[FIBER_TARGET]);
        uint32_t ahead = 0;
        if (lanes > 1) {
            ahead = __match_any_sync(~0U, waits ? at[FIBER_TARGET] : INT64_MIN) & lower_lanes;
        }
        for (int place = __popc(ahead); __any_sync(~0U, waits); place--) {
            if (waits && place == 0) {
                sn_scatter_apply(job.reduction, &job.target.tensor, at[FIBER_TARGET], &job.updates,
                                 at[FIBER_UPDATE]);
                waits = false;
            }
            __syncwarp();
        }
    }
}

} // namespace

snug_status sn_cuda_scatter_fibers(snug_stream stream, const sn_scatter_fiber_args *args) {
    const sn_indexed &target = args->target;
    Fibers job = {args->updates, target, {}, {}, args->reduction, 0};
    for (int axis = args->updates.rank - 1; axis >= 0; axis--) {
        job.heads.add(args->updates.dims[axis],
                      {args->updates.strides[axis], target.indices.strides[axis],
                       target.tensor.strides[axis]});
    }
    for (int axis = args->update_turns.rank - 1; axis >= 0; axis--) {
        job.turns.add(args->update_turns.dims[axis],
                      {args->update_turns.strides[axis], args->index_turns.strides[axis], 0});
    }
    /* Fibers that fill the device by themselves and lie side by side do best with a lane each. */
    constexpr int64_t plenty = 1 << 18;
    bool turns_are_adjacent = job.turns.strides[0][FIBER_UPDATE] == 1;
    int64_t most_threads = turns_are_adjacent ? SN_CUDA_MAX_ITEMS / 2 : plenty;
    while (1 << job.lane_bits < SN_MIN(job.turns.items, warp_threads) &&
           job.heads.items << job.lane_bits < most_threads / 2) {
        job.lane_bits++;
    }
    return launch(fibers_kernel, grid_over(job.heads.items << job.lane_bits), stream, job);
}

snug_status sn_cuda_scatter_runs(snug_stream stream, const sn_scatter_claimed_args *args) {
    const sn_indexed &claims = args->claims;
    int64_t bits = elements_in_unit(args->updates) | elements_in_unit(args->output.tensor);
    for (int i = 0; i < args->output.lookup.length; i++) {
        bits |= args->output.lookup.strides[i];
    }
    int vector_size = int(bits & -bits);
    const sn_tensor updates = in_units(args->updates, vector_size);
    const sn_tensor output = in_units(args->output.tensor, vector_size);
    Scattering job = {updates.data,
                      output.data,
                      static_cast<const uint32_t *>(claims.tensor.data),
                      {},
                      claims.indices,
                      claims.lookup,
                      args->output.lookup};
    for (int axis = updates.rank - 1; axis >= 0; axis--) {
        job.walk.add(updates.dims[axis],
                     {updates.strides[axis], output.strides[axis], claims.tensor.strides[axis],
                      args->turns.strides[axis], claims.indices.strides[axis]});
    }
    for (int i = 0; i < job.targets.length; i++) {
        job.targets.strides[i] /= vector_size;
    }
    return with_unit(vector_size * snug_dtype_size(updates.dtype), [&](auto unit) {
        return launch(scatter_kernel<decltype(unit)>, grid_over(job.walk.items), stream, job);
    });
}
