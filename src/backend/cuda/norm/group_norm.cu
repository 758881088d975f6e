/* Group and instance normalisation with channels innermost, in three launches: moments for each
 * channel and part of an image, statistics for each group, and the result.
 *
 * The workspace has planes of images x channels floats: the means, the factors, then a mean and a
 * spread for each part. */
#include "backend/cuda/common/activation.cuh"
#include "backend/cuda/common/block_reduce.cuh"
#include "backend/cuda/norm/group_norm.h"

namespace {

using Job = sn_cuda_group_norm_job;

constexpr int means_plane = 0;
constexpr int factors_plane = 1;
constexpr int first_part_plane = 2;

__device__ float *plane(const Job &job, int index) {
    return job.workspace + int64_t(index) * job.images * job.channels;
}

__device__ int part_length(const Job &job) {
    return (job.pixels + job.parts - 1) / job.parts;
}

template <typename T> __device__ const T *pixel_of(const Job &job, int image, int pixel) {
    return static_cast<const T *>(job.input) + (int64_t(image) * job.pixels + pixel) * job.channels;
}

/* Each member takes a mean and a spread of its own pixels, by Welford's rule. Together they leave
 * the mean of the part, and the sum of squares about it. */
template <typename T, int N>
__global__ void __launch_bounds__(block_threads)
    measure_kernel(const Job job, const BlockReducer reducer, const sn_divisor vectors) {
    uint32_t image = reducer.item();
    int channel = peel(image, vectors) * N;
    bool exists = image < uint32_t(job.images);
    int first = min(int(blockIdx.y) * part_length(job), job.pixels);
    int end = exists ? min(first + part_length(job), job.pixels) : first;
    await_inputs();
    Floats<N> mean = {};
    Floats<N> spread = {};
    float count = 0;
#pragma unroll 4
    for (int pixel = first + reducer.member(); pixel < end; pixel += reducer.size()) {
        Floats<N> values = load<N>(pixel_of<T>(job, int(image), pixel) + channel);
        count += 1;
        float share = __fdividef(1, count);
        UNROLLED_FOR(element, N) {
            float gap = values[element] - mean[element];
            mean[element] += gap * share;
            spread[element] += gap * (values[element] - mean[element]);
        }
    }
    Floats<N> common;
    UNROLLED_FOR(element, N) {
        common[element] = mean[element] * (count / float(max(end - first, 1)));
    }
    reducer.reduce<Sum>(common);
    UNROLLED_FOR(element, N) {
        spread[element] +=
            count * (mean[element] - common[element]) * (mean[element] - common[element]);
    }
    reducer.reduce<Sum>(spread);
    if (exists && reducer.member() == 0) {
        int at = int(image) * job.channels + channel;
        store(plane(job, first_part_plane + 2 * int(blockIdx.y)) + at, common);
        store(plane(job, first_part_plane + 2 * int(blockIdx.y) + 1) + at, spread);
    }
}

/* A warp for each group of each image. */
__global__ void __launch_bounds__(block_threads) statistics_kernel(const Job job) {
    const BlockReducer warps = {warp_bits, 0};
    int width = job.channels / job.groups;
    bool exists = warps.item() < uint32_t(job.images * job.groups);
    int first = exists ? int(warps.item()) * width : 0;
    await_inputs();
    auto average = [&](auto term) {
        float sum = 0;
        for (int at = warps.member(); at < width * job.parts; at += warp_threads) {
            int part = at / width;
            int count = max(min(part_length(job), job.pixels - part * part_length(job)), 0);
            float mean = plane(job, first_part_plane + 2 * part)[first + at % width];
            float spread = plane(job, first_part_plane + 2 * part + 1)[first + at % width];
            sum += term(float(count), mean, spread);
        }
        return warps.reduce<Sum>(sum) / (float(width) * float(job.pixels));
    };
    float common = average([](float count, float mean, float) { return count * mean; });
    float variance = average([&](float count, float mean, float spread) {
        return spread + count * (mean - common) * (mean - common);
    });
    for (int at = warps.member(); exists && at < width; at += warp_threads) {
        plane(job, means_plane)[first + at] = common;
        plane(job, factors_plane)[first + at] = rsqrtf(variance + job.epsilon);
    }
}

template <typename T, int N>
__global__ void __launch_bounds__(block_threads)
    apply_kernel(const Job job, const sn_divisor vectors, const sn_divisor pixels) {
    uint32_t image = thread_item();
    int channel = peel(image, vectors) * N;
    int pixel = peel(image, pixels);
    await_inputs();
    if (image >= uint32_t(job.images)) {
        return;
    }
    int at = int(image) * job.channels + channel;
    Floats<N> values = load<N>(pixel_of<T>(job, int(image), pixel) + channel);
    Floats<N> mean = load<N>(plane(job, means_plane) + at);
    Floats<N> factor = load<N>(plane(job, factors_plane) + at);
    Floats<N> scale = load_weight<N, T>(job.scale.data, job.scale.is_float, channel);
    Floats<N> bias = load_weight<N, T>(job.bias.data, job.bias.is_float, channel);
    UNROLLED_FOR(element, N) {
        values[element] =
            (values[element] - mean[element]) * factor[element] * scale[element] + bias[element];
    }
    activate<T>(values, job.activation);
    store(static_cast<T *>(job.output) + int64_t(thread_item()) * N, values);
}

template <typename Work> snug_status with_job_vectors(const Job &job, Work work) {
    bool wide = job.channels * snug_dtype_size(job.dtype) % 16 == 0 && is_aligned(job.input) &&
                is_aligned(job.output) && is_aligned(job.scale.data) && is_aligned(job.bias.data);
    return with_vector_width(job.dtype, wide, work);
}

snug_status measure(snug_stream stream, const Job &job) {
    return with_job_vectors(job, [&](auto real, auto vector_size) {
        using T = decltype(real);
        const sn_divisor vectors = sn_divisor_of(job.channels / vector_size);
        int64_t columns = int64_t(job.images) * vectors.value;
        const BlockReducer reducer = reducer_for_columns(
            columns, vector_size * sizeof(T), job.parts, sn_divide_up(job.pixels, job.parts));
        return launch(measure_kernel<T, vector_size>, reducer.grid(columns, job.parts), stream, job,
                      reducer, vectors);
    });
}

} // namespace

snug_status sn_cuda_measure_parts(snug_stream stream, const sn_cuda_group_norm_job *job) {
    Job shifted = *job;
    shifted.workspace -= int64_t(first_part_plane) * job->images * job->channels;
    return measure(stream, shifted);
}

snug_status sn_cuda_apply_norm(snug_stream stream, const sn_cuda_group_norm_job *job) {
    return with_job_vectors(*job, [&](auto real, auto vector_size) {
        const sn_divisor vectors = sn_divisor_of(job->channels / vector_size);
        return launch(apply_kernel<decltype(real), vector_size>,
                      grid_over(int64_t(job->images) * vectors.value * job->pixels), stream, *job,
                      vectors, sn_divisor_of(job->pixels));
    });
}

snug_status sn_cuda_group_norm(snug_stream stream, const sn_cuda_group_norm_job *job) {
    SN_TRY(measure(stream, *job));
    SN_TRY(launch(statistics_kernel,
                  BlockReducer::along_memory(warp_bits).grid(int64_t(job->images) * job->groups),
                  stream, *job));
    return sn_cuda_apply_norm(stream, job);
}
