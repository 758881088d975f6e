/* The gathers, in wide units where one index stands for a contiguous run. */
#include "backend/cuda/common/walk.cuh"
#include "backend/cuda/movement/gather.h"

namespace {

struct Gathering {
    void *output;
    const void *data;
    Walk<3> walk; /* the output and the data in units, then the indices */
    sn_tensor indices;
    sn_lookup lookup; /* in units */
};

template <typename Unit>
__global__ void __launch_bounds__(block_threads)
    gather_kernel(const __grid_constant__ Gathering job) {
    int64_t at[3] = {};
    job.walk.locate(thread_item(), at);
    await_inputs();
    if (thread_item() >= job.walk.items) {
        return;
    }
    Unit unit = {};
    if (sn_look_up(&job.lookup, &job.indices, at[2], &at[1])) {
        unit = static_cast<const Unit *>(job.data)[at[1]];
    }
    static_cast<Unit *>(job.output)[at[0]] = unit;
}

int vector_size_for(const sn_gather_args &args) {
    const sn_indexed &data = args.data;
    int vector_size = SN_MIN(elements_in_unit(args.output), elements_in_unit(data.tensor));
    if (vector_size == 1 || data.indices.strides[args.output.rank - 1] != 0) {
        return 1;
    }
    int64_t bits = vector_size;
    for (int i = 0; i < data.lookup.length; i++) {
        bits |= data.lookup.strides[i];
    }
    return int(bits & -bits);
}

} // namespace

snug_status sn_cuda_gather(snug_stream stream, const sn_gather_args *args) {
    int vector_size = vector_size_for(*args);
    const sn_tensor output = in_units(args->output, vector_size);
    const sn_tensor data = in_units(args->data.tensor, vector_size);
    Gathering job = {output.data, data.data, {}, args->data.indices, args->data.lookup};
    for (int axis = output.rank - 1; axis >= 0; axis--) {
        job.walk.add(output.dims[axis],
                     {output.strides[axis], data.strides[axis], job.indices.strides[axis]});
    }
    for (int i = 0; i < job.lookup.length; i++) {
        job.lookup.strides[i] /= vector_size;
    }
    return with_unit(vector_size * snug_dtype_size(output.dtype), [&](auto unit) {
        return launch(gather_kernel<decltype(unit)>, grid_over(job.walk.items), stream, job);
    });
}
