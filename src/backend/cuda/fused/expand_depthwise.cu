/* A 1 x 1 convolution and the depthwise one after it, with no trip to memory between them.
 *
 * A block has 32 channels of a tile of the output. It expands the pixels under the tile into shared
 * memory, and slides the window over them there. */
#include "backend/cuda/common/activation.cuh"
#include "backend/cuda/fused/diagonals.cuh"
#include "backend/cuda/fused/expand_depthwise.h"

namespace {

constexpr int vectors = 4; /* of 8 channels in a block */
constexpr int block_channels = vectors * 8;
constexpr int warps = block_threads / warp_threads;
constexpr int region_width = 16;

/* A step takes 32 of the depth: a vector from each of four threads. The order within it does not
 * matter, so the vectors serve as factors just as they are read. */
constexpr int step_depth = 32;
constexpr int steps_in_flight = 4;

struct ExpandRegions {
    sn_divisor depths;
    sn_divisor columns;
    sn_divisor rows;
};

template <typename T, int Size, int Stride> struct ExpandRegion {
    static constexpr int height = 8 / Stride;
    static constexpr int warp_height = height * vectors / warps;
    static constexpr int patch_height = (height - 1) * Stride + Size;
    static constexpr int patch_width = (region_width - 1) * Stride + Size;

    /* The margins spread neighbouring pixels over the banks. The expansion's weights follow. */
    struct ExpandShared {
        uint4 patch[patch_height * patch_width][vectors + 1];
        uint32_t results[height * region_width][(vectors + 1) * 4];
        uint16_t filters[block_channels * Size * Size];
        float biases[2][block_channels];
    };

    const sn_cuda_expand_depthwise_job &job;
    int channel;
    int x;
    int y;
    int64_t image;

    ExpandShared &shared = *shared_memory<ExpandShared>();
    uint4 *weights = reinterpret_cast<uint4 *>(&shared + 1); /* [step][product][thread] */
    int warp = int(threadIdx.x) / warp_threads;
    int lane = int(threadIdx.x) % warp_threads;

    /* The columns of the four products are so ordered that a thread's sums are one vector. */
    __device__ void start_weights() const {
        int own = channel + lane / 8 * 8 + warp % vectors * 2 + lane / 4 % 2;
        const T *row = static_cast<const T *>(job.expansion.weights) + int64_t(own) * job.depth;
#pragma unroll 1
        for (int step = warp / vectors; step * step_depth < job.depth; step += warps / vectors) {
            int at = step * step_depth + lane % 4 * 8;
            start_copy(&weights[(step * vectors + warp % vectors) * warp_threads + lane], row + at,
                       own < job.shape.channels && at < job.depth);
        }
        start_filters<Size>(shared.filters, job.depthwise.weights, channel, block_channels,
                            job.shape.channels);
        if (warp < 2) {
            const float *bias = warp == 0 ? job.expansion.bias : job.depthwise.bias;
            bool exists = bias != nullptr && channel + lane < job.shape.channels;
            shared.biases[warp][lane] = exists ? bias[channel + lane] : 0;
        }
    }

    __device__ void clear_patch() const {
#pragma unroll 2
        for (int at = int(threadIdx.x); at < patch_height * patch_width * vectors;
             at += block_threads) {
            shared.patch[at / vectors][at % vectors] = {};
        }
    }

    /* A thread names two of a warp's 16 pixels, by where their own vectors begin. */
    __device__ void multiply(float (&sums)[vectors][4], const T *const (&pixels)[2]) const {
#pragma unroll 1
        for (int done = 0; done < job.depth; done += steps_in_flight * step_depth) {
            uint4 read[steps_in_flight][2] = {};
            UNROLLED_FOR(step, steps_in_flight) {
                if (int at = done + step * step_depth; at + lane % 4 * 8 < job.depth) {
                    read[step][0] = *reinterpret_cast<const uint4 *>(pixels[0] + at);
                    read[step][1] = *reinterpret_cast<const uint4 *>(pixels[1] + at);
                }
            }
            const uint4 *own = weights + done / step_depth * vectors * warp_threads + lane;
            UNROLLED_FOR(step, steps_in_flight) {
                if (done + step * step_depth >= job.depth) {
                    break;
                }
                const uint4 &upper = read[step][0];
                const uint4 &lower = read[step][1];
                UNROLLED_FOR(product, vectors) {
                    const uint4 right = own[(step * vectors + product) * warp_threads];
                    multiply_fragments<T>(sums[product], {upper.x, lower.x, upper.y, lower.y},
                                          right.x, right.y);
                    multiply_fragments<T>(sums[product], {upper.z, lower.z, upper.w, lower.w},
                                          right.z, right.w);
                }
            }
        }
    }

    /* Visits only the part of the patch that lies within the picture. The rest stays zero. */
    __device__ void expand() const {
        int top = y * Stride - job.shape.pads_begin[0];
        int left = x * Stride - job.shape.pads_begin[1];
        int first_row = max(top, 0);
        int first_column = max(left, 0);
        int rows = min(top + patch_height, job.shape.input_size[0]) - first_row;
        int columns = min(left + patch_width, job.shape.input_size[1]) - first_column;
        int count = max(rows, 0) * max(columns, 0);
        int by_columns = 65536 / max(columns, 1) + 1; /* exact for counts as small as these */
        int64_t corner =
            (image * job.shape.input_size[0] + first_row) * job.shape.input_size[1] + first_column;
        const T *input = static_cast<const T *>(job.input) + corner * job.depth + lane % 4 * 8;
        int patch_corner = (first_row - top) * patch_width + first_column - left;
        await_inputs();
#pragma unroll 1
        for (int first = warp * 16; first < count; first += warps * 16) {
            const T *pixels[2];
            int places[2];
            UNROLLED_FOR(half, 2) {
                int index = min(first + half * 8 + lane / 4, count - 1);
                int row = index * by_columns >> 16;
                int column = index - row * columns;
                pixels[half] = input + (row * job.shape.input_size[1] + column) * job.depth;
                places[half] = patch_corner + row * patch_width + column;
            }
            float sums[vectors][4] = {};
            multiply(sums, pixels);
            const Floats<8> bias = load<8>(&shared.biases[0][lane % 4 * 8]);
            Floats<16> values;
            UNROLLED_FOR(at, 16) {
                values[at] = sums[at % 8 / 2][at / 8 * 2 + at % 2] + bias[at % 8];
            }
            activate_compactly<T>(values, job.expansion.activation);
            UNROLLED_FOR(half, 2) {
                const float *own = &values[half * 8];
                if (first + half * 8 + lane / 4 < count) {
                    shared.patch[places[half]][lane % 4] = {
                        narrow_pair<T>(own[0], own[1]), narrow_pair<T>(own[2], own[3]),
                        narrow_pair<T>(own[4], own[5]), narrow_pair<T>(own[6], own[7])};
                }
            }
        }
    }

    /* A warp has one vector of some rows. */
    __device__ void slide() const {
        int vector = warp % vectors;
        int first_row = warp / vectors * warp_height;
        float sums[warp_height][4] = {};
        slide_window<T, Size, Stride, patch_width, vectors + 1>(
            sums, &shared.patch[first_row * Stride * patch_width][vector],
            &shared.filters[vector * 8 * Size * Size]);
        const Floats<2> bias = load<2>(&shared.biases[1][vector * 8 + lane % 4 * 2]);
        Floats<warp_height * 4> values;
        UNROLLED_FOR(at, warp_height * 4) {
            values[at] = sums[at / 4][at % 4] + bias[at % 2];
        }
        activate_compactly<T>(values, job.depthwise.activation);
        UNROLLED_FOR(half, warp_height * 2) {
            shared.results[first_row * region_width + half * 8 + lane / 4][vector * 4 + lane % 4] =
                narrow_pair<T>(values[2 * half], values[2 * half + 1]);
        }
    }

    __device__ void write() const {
        int own = channel + lane % vectors * 8;
        UNROLLED_FOR(turn, height * region_width * vectors / block_threads) {
            int pixel = (turn * block_threads + int(threadIdx.x)) / vectors;
            int row = y + pixel / region_width;
            int column = x + pixel % region_width;
            int64_t at =
                (image * job.shape.output_size[0] + row) * job.shape.output_size[1] + column;
            if (own < job.shape.channels && row < job.shape.output_size[0] &&
                column < job.shape.output_size[1]) {
                *reinterpret_cast<uint4 *>(static_cast<T *>(job.output) + at * job.shape.channels +
                                           own) =
                    *reinterpret_cast<const uint4 *>(&shared.results[pixel][lane % vectors * 4]);
            }
        }
    }
};

template <typename T, int Size, int Stride>
__global__ void __launch_bounds__(block_threads, 3)
    expand_depthwise_kernel(const __grid_constant__ sn_cuda_expand_depthwise_job job,
                            const ExpandRegions regions) {
    using Work = ExpandRegion<T, Size, Stride>;
    uint32_t block = blockIdx.x;
    int channel = peel(block, regions.depths) * block_channels;
    int x = peel(block, regions.columns) * region_width;
    int y = peel(block, regions.rows) * Work::height;
    const Work region = {job, channel, x, y, block};
    region.start_weights();
    region.clear_patch();
    finish_copies();
    __syncthreads();
    region.expand();
    __syncthreads();
    region.slide();
    __syncthreads();
    region.write();
}

template <typename T, int Size, int Stride>
snug_status convolve(snug_stream stream, const sn_cuda_expand_depthwise_job &job) {
    using Work = ExpandRegion<T, Size, Stride>;
    const ExpandRegions regions = {
        sn_divisor_of(sn_divide_up(job.shape.channels, block_channels)),
        sn_divisor_of(sn_divide_up(job.shape.output_size[1], region_width)),
        sn_divisor_of(sn_divide_up(job.shape.output_size[0], Work::height))};
    unsigned blocks =
        job.shape.images * regions.depths.value * regions.columns.value * regions.rows.value;
    size_t weights = sn_divide_up(job.depth, step_depth) * step_depth * block_channels * sizeof(T);
    const Grid grid = {dim3(blocks), dim3(block_threads),
                       sizeof(typename Work::ExpandShared) + weights};
    return launch(expand_depthwise_kernel<T, Size, Stride>, grid, stream, job, regions);
}

template <typename T>
snug_status convolve_any(snug_stream stream, const sn_cuda_expand_depthwise_job &job) {
    if (job.shape.window == 3) {
        return job.shape.stride == 1 ? convolve<T, 3, 1>(stream, job)
                                     : convolve<T, 3, 2>(stream, job);
    }
    return job.shape.stride == 1 ? convolve<T, 5, 1>(stream, job) : convolve<T, 5, 2>(stream, job);
}

} // namespace

snug_status sn_cuda_expand_depthwise(snug_stream stream, const sn_cuda_expand_depthwise_job *job) {
    return job->shape.dtype == SNUG_FLOAT16 ? convolve_any<__half>(stream, *job)
                                            : convolve_any<__nv_bfloat16>(stream, *job);
}
