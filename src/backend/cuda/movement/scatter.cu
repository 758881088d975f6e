/* The scatters' last step, in wide units, where one index stands for a contiguous run. */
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

} // namespace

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
