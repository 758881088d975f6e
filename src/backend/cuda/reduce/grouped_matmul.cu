/* GroupedMatMul, without tensor cores. A few threads share the sum of each result. They are
 * neighbours if the weights' depth lies innermost, and otherwise neighbours take other columns. */
#include "backend/cuda/common/block_reduce.cuh"
#include "backend/cuda/reduce/grouped_matmul.h"
#include "backend/cuda/reduce/rows.cuh"

namespace {

struct GroupedProduct {
    sn_grouped_product_args args;
    BlockReducer group;
    sn_divisor columns;
    sn_divisor choices;
    uint32_t results;
};

template <typename T>
__global__ void __launch_bounds__(block_threads)
    grouped_kernel(const __grid_constant__ GroupedProduct job) {
    const sn_grouped_product_args &args = job.args;
    uint32_t row = min(job.group.item(), job.results - 1);
    int column = peel(row, job.columns);
    int choice = peel(row, job.choices);
    await_inputs();
    int64_t group = sn_get_index(&args.groups, row, choice, args.weights.dims[0], args.fault);
    const T *input = static_cast<const T *>(args.input.data) + row * args.input.strides[0];
    const T *weights = static_cast<const T *>(args.weights.data) +
                       SN_MAX(group, 0) * args.weights.strides[0] +
                       column * args.weights.strides[2];
    float sum = 0;
#pragma unroll 8
    for (int k = job.group.member(); k < int(args.input.dims[1]); k += job.group.size()) {
        sum +=
            float(input[k * args.input.strides[1]]) * float(weights[k * args.weights.strides[1]]);
    }
    sum = job.group.reduce<Sum>(sum);
    if (job.group.item() < job.results && job.group.member() == 0) {
        sum = group >= 0 ? sum + float(sn_get(&args.bias, group, column, 0, 0)) : 0;
        static_cast<T *>(args.output.data)[sn_offset_of(&args.output, row, choice, column, 0)] =
            T(sum);
    }
}

} // namespace

snug_status sn_cuda_grouped_matmul(snug_stream stream, const sn_grouped_product_args *args) {
    const int64_t *dims = args->output.dims;
    int64_t results = dims[0] * dims[1] * dims[2];
    constexpr int terms_at_once = 8;
    const GroupedProduct job = {
        *args,
        reducer_for_rows(results, sn_divide_up(args->input.dims[1], terms_at_once),
                         args->weights.strides[1] == 1, snug_dtype_size(args->output.dtype)),
        sn_divisor_of(dims[2]), sn_divisor_of(dims[1]), uint32_t(results)};
    return with_real(args->output.dtype, [&](auto real) {
        return launch(grouped_kernel<decltype(real)>, job.group.grid(results), stream, job);
    });
}
