/* A concatenation with a scale and a shift for each channel. */
#include "backend/cuda/common/activation.cuh"
#include "backend/cuda/fused/scaled_concat.h"

namespace {

/* A thread has one pack of `turns` pixels. */
struct Spread {
    sn_divisor vectors;
    uint32_t items;
    int turns;
};

template <typename T>
__global__ void __launch_bounds__(block_threads)
    scaled_concat_kernel(const __grid_constant__ sn_cuda_scaled_concat_job job,
                         const Spread spread) {
    constexpr int N = vector_width<T>;
    uint32_t item = thread_item();
    int channel = job.starts[0] + peel(item, spread.vectors) * N;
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
        UNROLLED_FOR(element, N) {
            values[element] = fmaf(values[element], scale[element], shift[element]);
        }
        activate<T>(values, job.activation);
        store(static_cast<T *>(job.output) + pixel * job.channels + channel, values);
    }
}

} // namespace

snug_status sn_cuda_scaled_concat(snug_stream stream, const sn_cuda_scaled_concat_job *job) {
    return with_real(job->dtype, [&](auto real) {
        using T = decltype(real);
        int64_t vectors = (job->starts[job->count] - job->starts[0]) / vector_width<T>;
        bool is_large = vectors * job->pixels > int64_t(current_chip().multiprocessors) * 8192;
        int turns = is_large ? 4 : 1;
        const Spread spread = {sn_divisor_of(vectors),
                               uint32_t(vectors * sn_divide_up(job->pixels, turns)), turns};
        return launch(scaled_concat_kernel<T>, grid_over(spread.items), stream, *job, spread);
    });
}
