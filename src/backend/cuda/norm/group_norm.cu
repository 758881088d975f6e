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

constexpr int loads_at_once = 4;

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
    for (int start = first + reducer.member(); start < end;
         start += loads_at_once * reducer.size()) {
        Words<T, N> held[loads_at_once];
        UNROLLED_FOR(turn, loads_at_once) {
            int pixel = min(start + turn * reducer.size(), end - 1);
            held[turn] = load_words<N>(pixel_of<T>(job, int(image), pixel) + channel);
        }
        UNROLLED_FOR(turn, loads_at_once) {
            if (start + turn * reducer.size() < end) {
                const Floats<N> values = widen<T, N>(held[turn]);
                count += 1;
                float share = __fdividef(1, count);
                UNROLLED_FOR(element, N) {
                    float gap = values[element] - mean[element];
                    mean[element] += gap * share;
                    spread[element] += gap * (values[element] - mean[element]);
                }
            }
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

/* Threads share each group of each image. They sum about the mean of its first channel's first
 * part, which is near enough to the group's for one pass to do. */
__global__ void __launch_bounds__(block_threads)
    statistics_kernel(const Job job, const BlockReducer reducer, const sn_divisor width) {
    bool exists = reducer.item() < uint32_t(job.images * job.groups);
    int first = exists ? int(reducer.item() * width.value) : 0;
    int length = part_length(job);
    await_inputs();
    float pivot = plane(job, first_part_plane)[first];
    Floats<2> sums = {};
#pragma unroll 4
    for (uint32_t at = reducer.member(); at < width.value * job.parts; at += reducer.size()) {
        uint32_t part = at;
        int channel = first + peel(part, width);
        auto count = float(max(min(length, job.pixels - int(part) * length), 0));
        float gap = plane(job, first_part_plane + 2 * int(part))[channel] - pivot;
        sums[0] += count * gap;
        sums[1] += plane(job, first_part_plane + 2 * int(part) + 1)[channel] + count * gap * gap;
    }
    reducer.reduce<Sum>(sums);
    float share = 1 / (float(width.value) * float(job.pixels));
    float gap = sums[0] * share;
    float factor = rsqrtf(larger(sums[1] * share - gap * gap, 0) + job.epsilon);
    for (int at = reducer.member(); exists && at < int(width.value); at += reducer.size()) {
        plane(job, means_plane)[first + at] = pivot + gap;
        plane(job, factors_plane)[first + at] = factor;
    }
}

/* A thread keeps to its channels, whose terms it reads once for this many pixels. */
constexpr int pixels_at_once = 4;

/* `spans` is how many threads share the pixels of an image's channel. */
template <typename T, int N>
__global__ void __launch_bounds__(block_threads)
    apply_kernel(const Job job, const sn_divisor vectors, const sn_divisor spans) {
    uint32_t image = thread_item();
    int channel = peel(image, vectors) * N;
    int first = peel(image, spans);
    await_inputs();
    if (image >= uint32_t(job.images)) {
        return;
    }
    Words<T, N> held[pixels_at_once];
    UNROLLED_FOR(turn, pixels_at_once) {
        int pixel = min(first + turn * int(spans.value), job.pixels - 1);
        held[turn] = load_words<N>(pixel_of<T>(job, int(image), pixel) + channel);
    }
    int at = int(image) * job.channels + channel;
    const Floats<N> mean = load<N>(plane(job, means_plane) + at);
    const Floats<N> factor = load<N>(plane(job, factors_plane) + at);
    const Floats<N> scale = load_weight<N, T>(job.scale.data, job.scale.is_float, channel);
    const Floats<N> bias = load_weight<N, T>(job.bias.data, job.bias.is_float, channel);
    Floats<N * pixels_at_once> values;
    UNROLLED_FOR(turn, pixels_at_once) {
        const Floats<N> own = widen<T, N>(held[turn]);
        UNROLLED_FOR(element, N) {
            values[turn * N + element] =
                (own[element] - mean[element]) * (factor[element] * scale[element]) + bias[element];
        }
    }
    activate<T>(values, job.activation);
    UNROLLED_FOR(turn, pixels_at_once) {
        Floats<N> own;
        UNROLLED_FOR(element, N) {
            own[element] = values[turn * N + element];
        }
        if (int pixel = first + turn * int(spans.value); pixel < job.pixels) {
            int64_t start = (int64_t(image) * job.pixels + pixel) * job.channels;
            store(static_cast<T *>(job.output) + start + channel, own);
        }
    }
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
        const sn_divisor spans = sn_divisor_of(sn_divide_up(job->pixels, pixels_at_once));
        return launch(apply_kernel<decltype(real), vector_size>,
                      grid_over(int64_t(job->images) * vectors.value * spans.value), stream, *job,
                      vectors, spans);
    });
}

snug_status sn_cuda_group_norm(snug_stream stream, const sn_cuda_group_norm_job *job) {
    SN_TRY(measure(stream, *job));
    int64_t groups = int64_t(job->images) * job->groups;
    const sn_divisor width = sn_divisor_of(job->channels / job->groups);
    const BlockReducer reducer = BlockReducer::along_memory(
        reducer_bits(groups, int64_t(width.value) * job->parts, 0, block_bits));
    SN_TRY(launch(statistics_kernel, reducer.grid(groups), stream, *job, reducer, width));
    return sn_cuda_apply_norm(stream, job);
}
