/* A sum of two tensors and its layer norm, with each row held in registers. */
#include "backend/cuda/common/vector_types.cuh"
#include "backend/cuda/fused/add_layer_norm.h"

namespace {

constexpr int most_row_threads = 1024;

/* A block is several rows of one warp each, or one row of several warps. */
__device__ float sum_over_row(float value, float *exchange) {
    UNROLLED_FOR(bit, 5) {
        value += __shfl_xor_sync(~0U, value, 1 << bit);
    }
    if (blockDim.x == warp_threads) {
        return value;
    }
    if (threadIdx.x % warp_threads == 0) {
        exchange[threadIdx.x / warp_threads] = value;
    }
    __syncthreads();
    float total = 0;
    for (unsigned warp = 0; warp < blockDim.x / warp_threads; warp++) {
        total += exchange[warp];
    }
    return total;
}

template <typename T>
__global__ void __launch_bounds__(most_row_threads)
    add_layer_norm_kernel(const __grid_constant__ sn_cuda_add_layer_norm_job job) {
    constexpr int N = vector_width<T>;
    __shared__ float exchange[2][most_row_threads / warp_threads];
    int64_t row = int64_t(blockIdx.x) * blockDim.y + threadIdx.y;
    int column = int(threadIdx.x) * N;
    bool exists = row < job.rows && column < job.length;
    const Floats<N> scale = exists ? load<N>(job.scale + column) : filled<N>(0);
    const Floats<N> shift =
        exists && job.shift != nullptr ? load<N>(job.shift + column) : filled<N>(0);
    await_inputs();
    int64_t at = row * job.length + column;
    Floats<N> values = filled<N>(0);
    float total = 0;
    if (exists) {
        values = load<N>(static_cast<const T *>(job.terms[0]) + at);
        const Floats<N> other = load<N>(static_cast<const T *>(job.terms[1]) + at);
        UNROLLED_FOR(element, N) {
            values[element] += other[element];
            total += values[element];
        }
    }
    if (exists && job.sum != nullptr) {
        store(static_cast<T *>(job.sum) + at, values);
    }
    float mean = sum_over_row(total, exchange[0]) / float(job.length);
    float spread = 0;
    UNROLLED_FOR(element, N) {
        values[element] = exists ? values[element] - mean : 0;
        spread = fmaf(values[element], values[element], spread);
    }
    float factor = rsqrtf(sum_over_row(spread, exchange[1]) / float(job.length) + job.epsilon);
    UNROLLED_FOR(element, N) {
        values[element] = values[element] * factor * scale[element] + shift[element];
    }
    if (exists) {
        store(static_cast<T *>(job.output) + at, values);
    }
}

} // namespace

snug_status sn_cuda_add_layer_norm(snug_stream stream, const sn_cuda_add_layer_norm_job *job) {
    return with_real(job->dtype, [&](auto real) {
        using T = decltype(real);
        auto warps = unsigned(sn_divide_up(job->length, vector_width<T> * warp_threads));
        unsigned rows = warps == 1 ? 4 : 1;
        const Grid grid = {dim3(unsigned(sn_divide_up(job->rows, rows))),
                           dim3(warps * warp_threads, rows)};
        return launch(add_layer_norm_kernel<T>, grid, stream, *job);
    });
}
