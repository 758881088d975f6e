/* A concatenation with a scale and a shift for each channel, and a sum with its normalisation. */
#include "backend/cuda/kernels/activation.cuh"
#include "backend/cuda/kernels/fused.h"

namespace {

constexpr int most_row_threads = 1024;

/* A thread has one pack of `turns` pixels. */
struct Spread {
    sn_divisor packs;
    uint32_t items;
    int turns;
};

template <typename T>
__global__ void __launch_bounds__(block_threads)
    scaled_concat_kernel(const __grid_constant__ sn_cuda_scaled_job job, const Spread spread) {
    constexpr int N = full_lanes<T>;
    uint32_t item = thread_item();
    int channel = job.starts[0] + peel(item, spread.packs) * N;
    int part = 0;
#pragma unroll
    for (int step = SN_CUDA_SCALED_PARTS / 2; step > 0; step /= 2) {
        part += part + step < job.count && job.starts[part + step] <= channel ? step : 0;
    }
    const T *input = static_cast<const T *>(job.parts[part]) + (channel - job.starts[part]);
    int width = job.starts[part + 1] - job.starts[part];
    const Floats<N> scale = load<N>(job.scale + channel);
    const Floats<N> shift = load<N>(job.shift + channel);
    await_inputs();
    int64_t first = int64_t(item) * spread.turns;
    int64_t end = thread_item() < spread.items ? min(first + spread.turns, job.pixels) : 0;
#pragma unroll 1
    for (int64_t pixel = first; pixel < end; pixel++) {
        Floats<N> values = load<N>(input + pixel * width);
        EACH_LANE(lane, N) {
            values[lane] = fmaf(values[lane], scale[lane], shift[lane]);
        }
        activate<T>(values, job.activation);
        store(static_cast<T *>(job.output) + pixel * job.channels + channel, values);
    }
}

/* A block is several rows of one warp each, or one row of several warps. */
__device__ float sum_over_row(float value, float *exchange) {
    EACH_LANE(bit, 5) {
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
    summed_norm_kernel(const __grid_constant__ sn_cuda_summed_job job) {
    constexpr int N = full_lanes<T>;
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
        EACH_LANE(lane, N) {
            values[lane] += other[lane];
            total += values[lane];
        }
    }
    if (exists && job.sum != nullptr) {
        store(static_cast<T *>(job.sum) + at, values);
    }
    float mean = sum_over_row(total, exchange[0]) / float(job.length);
    float spread = 0;
    EACH_LANE(lane, N) {
        values[lane] = exists ? values[lane] - mean : 0;
        spread = fmaf(values[lane], values[lane], spread);
    }
    float factor = rsqrtf(sum_over_row(spread, exchange[1]) / float(job.length) + job.epsilon);
    EACH_LANE(lane, N) {
        values[lane] = values[lane] * factor * scale[lane] + shift[lane];
    }
    if (exists) {
        store(static_cast<T *>(job.output) + at, values);
    }
}

} // namespace

snug_status sn_cuda_scaled_concat(snug_stream stream, const sn_cuda_scaled_job *job) {
    return with_real(job->dtype, [&](auto real) {
        using T = decltype(real);
        int64_t packs = (job->starts[job->count] - job->starts[0]) / full_lanes<T>;
        bool is_large = packs * job->pixels > int64_t(current_chip().multiprocessors) * 8192;
        int turns = is_large ? 4 : 1;
        const Spread spread = {sn_divisor_of(packs),
                               uint32_t(packs * sn_divide_up(job->pixels, turns)), turns};
        return launch(scaled_concat_kernel<T>, grid_over(spread.items), stream, *job, spread);
    });
}

snug_status sn_cuda_summed_norm(snug_stream stream, const sn_cuda_summed_job *job) {
    return with_real(job->dtype, [&](auto real) {
        using T = decltype(real);
        auto warps = unsigned(sn_divide_up(job->length, full_lanes<T> * warp_threads));
        unsigned rows = warps == 1 ? 4 : 1;
        const Grid grid = {dim3(unsigned(sn_divide_up(job->rows, rows))),
                           dim3(warps * warp_threads, rows)};
        return launch(summed_norm_kernel<T>, grid, stream, *job);
    });
}
