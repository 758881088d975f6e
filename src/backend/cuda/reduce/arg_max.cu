/* ArgMax and ArgMin: a group of threads for each row. Each finds the best of its own elements.
 * Together they then find the best value, and the best position among those who hold it. */
#include "backend/cuda/common/block_reduce.cuh"
#include "backend/cuda/common/walk.cuh"
#include "backend/cuda/reduce/arg_max.h"

namespace {

struct ArgMax {
    int64_t *output;
    const void *input;
    Walk<2> walk; /* over rows: the output, then the input */
    BlockReducer reducer;
    int length;
    int64_t stride;
    float sign; /* a minimum is the maximum of the opposites */
    bool prefers_last;
};

template <typename T>
__global__ void __launch_bounds__(block_threads)
    arg_max_kernel(const __grid_constant__ ArgMax job) {
    int64_t at[2] = {};
    job.walk.locate(job.reducer.item(), at);
    bool exists = job.reducer.item() < job.walk.items;
    const T *row = static_cast<const T *>(job.input) + at[1];
    await_inputs();
    float best = -INFINITY;
    int position = -1;
#pragma unroll 4
    for (int index = job.reducer.member(); index < (exists ? job.length : 0);
         index += job.reducer.size()) {
        float value = job.sign * float(row[index * job.stride]);
        bool is_better = isnan(value) || value > best || (job.prefers_last && value == best);
        if (position < 0 || (is_better && !isnan(best))) {
            best = value;
            position = index;
        }
    }
    float extreme = job.reducer.reduce<Largest>(best);
    bool holds_it = position >= 0 && (best == extreme || isnan(best));
    float direction = job.prefers_last && !isnan(extreme) ? 1 : -1;
    float chosen = job.reducer.reduce<Largest>(holds_it ? direction * float(position) : -INFINITY);
    if (exists && job.reducer.member() == 0) {
        job.output[at[0]] = int(direction * chosen);
    }
}

} // namespace

snug_status sn_cuda_arg_max(snug_stream stream, const sn_cuda_arg_max_job *job) {
    const sn_cuda_rows &rows = job->rows;
    int last = rows.input.rank - 1;
    ArgMax search = {static_cast<int64_t *>(rows.output.data), rows.input.data};
    for (int axis = last - 1; axis >= 0; axis--) {
        search.walk.add(rows.input.dims[axis],
                        {rows.output.strides[axis], rows.input.strides[axis]});
    }
    search.length = int(rows.length);
    search.stride = rows.input.strides[last];
    search.sign = job->seeks_minimum ? -1 : 1;
    search.prefers_last = job->prefers_last;
    /* Along memory, a thread takes at least eight elements before a row gets a whole warp. */
    int least = SN_MIN(bits_to_hold(sn_divide_up(rows.length, 8)), warp_bits);
    search.reducer =
        search.stride == 1
            ? BlockReducer::along_memory(reducer_bits(rows.count, rows.length, least, block_bits))
            : reducer_for_columns(rows.count, snug_dtype_size(rows.input.dtype), 1, rows.length);
    return with_real(rows.input.dtype, [&](auto real) {
        return launch(arg_max_kernel<decltype(real)>, search.reducer.grid(rows.count), stream,
                      search);
    });
}
