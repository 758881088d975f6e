/* CumSum and its like. A group of threads goes along a row in turns. In each, a thread joins a few
 * neighbouring elements, and learns the total of the threads before it through shared memory. */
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

/* Within a turn, totals are Values. From turn to turn they are doubles, or a long row would drift.
 */
struct RunningSum {
    using Value = float;
    static constexpr float identity = 0;

    template <typename V> __device__ static V join(V a, V b) {
        return a + b;
    }
};

/* A part of a product may be out of float's range though the whole is not. */
struct RunningProduct {
    using Value = double;
    static constexpr float identity = 1;

    template <typename V> __device__ static V join(V a, V b) {
        return a * b;
    }
};

struct RunningLogSumExp {
    using Value = float;
    static constexpr float identity = -INFINITY;

    template <typename V> __device__ static V join(V a, V b) {
        float gap = a == b ? 0 : fabsf(float(a - b));
        return (a > b ? a : b) + log1pf(expf(-gap));
    }
};

/* Returns the total of the members before this one, and gives `total` that of all. */
template <typename Running, typename Value>
__device__ Value total_before(const BlockReducer &group, Value value, Value &total) {
    __shared__ Value totals[block_threads];
    int own = int(threadIdx.x);
    totals[own] = value;
    __syncthreads();
    for (int apart = 1; apart < group.size(); apart *= 2) {
        if (group.member() >= apart) {
            value = Running::join(totals[own - (apart << group.first_bit)], value);
        }
        __syncthreads();
        totals[own] = value;
        __syncthreads();
    }
    Value before = group.member() > 0 ? totals[own - (1 << group.first_bit)] : Running::identity;
    total = totals[own | (group.size() - 1) << group.first_bit];
    __syncthreads();
    return before;
}

template <typename T, typename Running>
__global__ void __launch_bounds__(block_threads) cum_sum_kernel(const __grid_constant__ Scan job) {
    using Value = typename Running::Value;
    int64_t at[2] = {};
    job.walk.locate(job.group.item(), at);
    T *output = static_cast<T *>(job.output) + at[0];
    const T *input = static_cast<const T *>(job.input) + at[1];
    int end = job.group.item() < job.walk.items ? job.length : 0;
    auto place = [&](int index) { return job.is_reversed ? job.length - 1 - index : index; };
    await_inputs();
    double carried = Running::identity;
    for (int start = 0; start < job.length; start += job.group.size() * elements_per_turn) {
        int first = start + job.group.member() * elements_per_turn;
        Value totals[elements_per_turn + 1] = {Running::identity};
        UNROLLED_FOR(element, elements_per_turn) {
            int index = first + element;
            Value value =
                index < end ? float(input[place(index) * job.strides[1]]) : Running::identity;
            totals[element + 1] = Running::join(totals[element], value);
        }
        Value total = 0;
        double earlier = total_before<Running>(job.group, totals[elements_per_turn], total);
        auto before = Value(Running::join(carried, earlier));
        carried = Running::join(carried, double(total));
        UNROLLED_FOR(element, elements_per_turn) {
            if (first + element < end) {
                Value own = job.is_exclusive ? totals[element] : totals[element + 1];
                output[place(first + element) * job.strides[0]] = T(Running::join(before, own));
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
        using T = decltype(real);
        auto kernel = job->kind == SN_SCAN_SUM       ? cum_sum_kernel<T, RunningSum>
                      : job->kind == SN_SCAN_PRODUCT ? cum_sum_kernel<T, RunningProduct>
                                                     : cum_sum_kernel<T, RunningLogSumExp>;
        return launch(kernel, scan.group.grid(job->rows.count), stream, scan);
    });
}
