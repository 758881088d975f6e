/* CumSum. A group of threads goes along a row in turns. In each, a thread sums a few neighbouring
 * elements, and learns the total of the threads before it through shared memory. */
#include "backend/cuda/common/walk.cuh"
#include "backend/cuda/reduce/cum_sum.h"
#include "backend/cuda/reduce/rows.cuh"

namespace {

constexpr int elements_per_turn = 8;

struct Scan {
    void *output;
    const void *input;
    Walk<2> walk; /* over rows: the output, then the input */
    BlockReducer group;
    int64_t strides[2];
    int length;
    bool is_exclusive;
    bool is_reversed;
};

/* Returns the sum over the members before this one, and gives `total` that over all. */
__device__ float sum_before(const BlockReducer &group, float value, float &total) {
    __shared__ float sums[block_threads];
    int own = int(threadIdx.x);
    sums[own] = value;
    __syncthreads();
    for (int apart = 1; apart < group.size(); apart *= 2) {
        value += group.member() >= apart ? sums[own - (apart << group.first_bit)] : 0;
        __syncthreads();
        sums[own] = value;
        __syncthreads();
    }
    float before = group.member() > 0 ? sums[own - (1 << group.first_bit)] : 0;
    total = sums[own | (group.size() - 1) << group.first_bit];
    __syncthreads();
    return before;
}

template <typename T>
__global__ void __launch_bounds__(block_threads) cum_sum_kernel(const __grid_constant__ Scan job) {
    int64_t at[2] = {};
    job.walk.locate(job.group.item(), at);
    T *output = static_cast<T *>(job.output) + at[0];
    const T *input = static_cast<const T *>(job.input) + at[1];
    int end = job.group.item() < job.walk.items ? job.length : 0;
    auto place = [&](int index) { return job.is_reversed ? job.length - 1 - index : index; };
    await_inputs();
    double carried = 0; /* in float, a long row would drift */
    for (int start = 0; start < job.length; start += job.group.size() * elements_per_turn) {
        int first = start + job.group.member() * elements_per_turn;
        Floats<elements_per_turn + 1> sums = {};
        UNROLLED_FOR(element, elements_per_turn) {
            int index = first + element;
            float value = index < end ? float(input[place(index) * job.strides[1]]) : 0;
            sums[element + 1] = sums[element] + value;
        }
        float total = 0;
        auto before = float(carried + sum_before(job.group, sums[elements_per_turn], total));
        carried += total;
        UNROLLED_FOR(element, elements_per_turn) {
            if (first + element < end) {
                output[place(first + element) * job.strides[0]] =
                    T(before + (job.is_exclusive ? sums[element] : sums[element + 1]));
            }
        }
    }
}

} // namespace

snug_status sn_cuda_cum_sum(snug_stream stream, const sn_cuda_cum_sum_job *job) {
    const sn_tensor &output = job->rows.output;
    const sn_tensor &input = job->rows.input;
    int last = input.rank - 1;
    Scan scan = {output.data, input.data};
    for (int axis = last - 1; axis >= 0; axis--) {
        scan.walk.add(input.dims[axis], {output.strides[axis], input.strides[axis]});
    }
    scan.strides[0] = output.strides[last];
    scan.strides[1] = input.strides[last];
    scan.length = int(job->rows.length);
    scan.is_exclusive = job->is_exclusive;
    scan.is_reversed = job->is_reversed;
    scan.group = reducer_for_rows(job->rows.count, sn_divide_up(scan.length, elements_per_turn),
                                  input.strides[last] == 1, snug_dtype_size(input.dtype));
    return with_real(input.dtype, [&](auto real) {
        return launch(cum_sum_kernel<decltype(real)>, scan.group.grid(job->rows.count), stream,
                      scan);
    });
}
