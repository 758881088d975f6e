/* A network's first convolution, straight from the caller's picture.
 *
 * A block converts its part of the picture to pixels of four 16-bit channels in shared memory. One
 * product on tensor cores then takes four taps, a pixel for each thread of a quad. Filters come in
 * bundles of 32, ordered so that a thread ends up with eight neighbouring channels. */
#include "backend/cuda/common/activation.cuh"
#include "backend/cuda/common/picture.cuh"
#include "backend/cuda/common/tensor_core.cuh"
#include "backend/cuda/conv/stem.h"

namespace {

constexpr int region_width = 16;
constexpr int rows_per_warp = 2;
constexpr int most_warps = block_threads / warp_threads;
constexpr int bundle_filters = 32;
constexpr int step_taps = 4;
constexpr int pixels_in_flight = 6;
constexpr int64_t most_shared_bytes = 64 << 10;

/* The right operands of a bundle for four taps: each thread has two words for each of four
 * tiles. */
using Step = uint4[2][warp_threads];

struct Stem {
    Picture output;
    Picture input;
    const uint4 *weights;
    const float *bias;
    sn_cuda_window window;
    sn_activation activation;
    bool input_is_float;
    int channels;
    int filters;
    int bundles;
    int steps;
    int patch_pixels;
    sn_divisor patch_width;
    sn_divisor kernel_width;
    sn_divisor column_regions;
    sn_divisor row_regions;
};

template <typename T, typename From>
__device__ void stage_patch(const Stem &job, const Place &corner, uint2 *patch) {
    int top = corner.y * job.window.strides[0] - job.window.pads_begin[0];
    int left = corner.x * job.window.strides[1] - job.window.pads_begin[1];
    int apart = int(blockDim.x);
#pragma unroll 1
    for (int first = int(threadIdx.x); first < job.patch_pixels;
         first += pixels_in_flight * apart) {
        From held[pixels_in_flight][SN_CUDA_STEM_CHANNELS];
        UNROLLED_FOR(turn, pixels_in_flight) {
            uint32_t row = first + turn * apart;
            bool exists = row < uint32_t(job.patch_pixels);
            int x = left + peel(row, job.patch_width);
            int y = top + int(row);
            exists = exists && job.input.has_row(y) && job.input.has_column(x);
            const From *from = job.input.pixel<From>(corner.image, y, x);
            UNROLLED_FOR(channel, SN_CUDA_STEM_CHANNELS) {
                held[turn][channel] = exists && channel < job.channels ? *from : From(0.0F);
                from += job.input.channel_stride;
            }
        }
        UNROLLED_FOR(turn, pixels_in_flight) {
            const From *pixel = held[turn];
            if (first + turn * apart < job.patch_pixels) {
                patch[first + turn * apart] = {narrow_pair<T>(float(pixel[0]), float(pixel[1])),
                                               narrow_pair<T>(float(pixel[2]), float(pixel[3]))};
            }
        }
    }
}

/* A warp's rows of the tile, for a few bundles. */
template <typename T, int Bundles> struct Rows {
    const Stem &job;
    int first_bundle;
    int lane = int(threadIdx.x) % warp_threads;
    int first_row = int(threadIdx.x) / warp_threads * rows_per_warp;
    float sums[Bundles][rows_per_warp][4][4] = {};

    __device__ int channel_of(int bundle) const {
        return (first_bundle + bundle) * bundle_filters + lane % 4 * 8;
    }

    __device__ void start_with_bias() {
        UNROLLED_FOR(bundle, Bundles) {
            Floats<8> bias = load<8>(job.bias + min(channel_of(bundle), job.filters - 8));
            UNROLLED_FOR(at, rows_per_warp * 16) {
                sums[bundle][at / 16][at / 4 % 4][at % 4] = bias[at / 4 % 4 * 2 + at % 2];
            }
        }
    }

    /* Past the last tap, the weights are zero. */
    __device__ void add_step(const Step *weights, const uint2 *patch, int step) {
        const sn_cuda_window &window = job.window;
        int width = int(job.patch_width.value);
        uint32_t down = min(step * step_taps + lane % 4, window.kernel[0] * window.kernel[1] - 1);
        int across = peel(down, job.kernel_width);
        patch += (first_row * window.strides[0] + down * window.dilations[0]) * width +
                 lane / 4 * window.strides[1] + across * window.dilations[1];
        uint32_t pixels[rows_per_warp][4];
        UNROLLED_FOR(half, 2 * rows_per_warp) {
            uint2 pixel =
                patch[half / 2 * window.strides[0] * width + half % 2 * 8 * window.strides[1]];
            pixels[half / 2][half % 2] = pixel.x;
            pixels[half / 2][half % 2 + 2] = pixel.y;
        }
        UNROLLED_FOR(pair, 2 * Bundles) {
            uint4 words = weights[(first_bundle + pair / 2) * job.steps + step][pair % 2][lane];
            UNROLLED_FOR(row, rows_per_warp) {
                auto &regions = sums[pair / 2][row];
                multiply_fragments<T>(regions[pair % 2 * 2], pixels[row], words.x, words.y);
                multiply_fragments<T>(regions[pair % 2 * 2 + 1], pixels[row], words.z, words.w);
            }
        }
    }

    __device__ void finish(const Place &corner) const {
        Floats<Bundles * rows_per_warp * 16> all;
        UNROLLED_FOR(at, Bundles * rows_per_warp * 16) {
            all[at] = sums[at / 32][at / 16 % 2][at / 2 % 4][at / 8 % 2 * 2 + at % 2];
        }
        activate_compactly<T>(all, job.activation);
        UNROLLED_FOR(vector, Bundles * rows_per_warp * 2) {
            int y = corner.y + first_row + vector / 2 % 2;
            int x = corner.x + lane / 4 + vector % 2 * 8;
            Floats<8> values;
            UNROLLED_FOR(at, 8) {
                values[at] = all[vector * 8 + at];
            }
            if (job.output.has_row(y) && job.output.has_column(x) &&
                channel_of(vector / 4) < job.filters) {
                store(job.output.pixel<T>(corner.image, y, x) + channel_of(vector / 4), values);
            }
        }
    }
};

template <typename T, int Bundles>
__global__ void __launch_bounds__(block_threads, Bundles == 1 ? 3 : 2)
    stem_kernel(const __grid_constant__ Stem job) {
    Step *weights = shared_memory<Step>();
    auto *patch = reinterpret_cast<uint2 *>(weights + job.bundles * job.steps);
    uint32_t block = blockIdx.x;
    Place corner = {};
    corner.x = peel(block, job.column_regions) * region_width;
    corner.y = peel(block, job.row_regions) * int(blockDim.x) / warp_threads * rows_per_warp;
    corner.image = block;
    int vectors = job.bundles * job.steps * int(sizeof(Step) / sizeof(uint4));
    for (int at = int(threadIdx.x); at < vectors; at += int(blockDim.x)) {
        start_copy(shared_memory<uint4>() + at, job.weights + at, true);
    }
    await_inputs();
    if (job.input_is_float) {
        stage_patch<T, float>(job, corner, patch);
    } else {
        stage_patch<T, T>(job, corner, patch);
    }
    finish_copies();
    __syncthreads();
#pragma unroll 1
    for (int bundle = 0; bundle < job.bundles; bundle += Bundles) {
        Rows<T, Bundles> rows = {job, bundle};
        rows.start_with_bias();
#pragma unroll 2
        for (int step = 0; step < job.steps; step++) {
            rows.add_step(weights, patch, step);
        }
        rows.finish(corner);
    }
}

int64_t patch_extent(const sn_cuda_window &window, int axis, int outputs) {
    return int64_t(outputs - 1) * window.strides[axis] +
           int64_t(window.kernel[axis] - 1) * window.dilations[axis] + 1;
}

int64_t shared_bytes(const sn_cuda_window &window, int64_t filters, int warps) {
    int64_t taps = int64_t(window.kernel[0]) * window.kernel[1];
    return 2 * sn_cuda_stem_weight_count(filters, taps) +
           patch_extent(window, 0, warps * rows_per_warp) * patch_extent(window, 1, region_width) *
               int64_t(sizeof(uint2));
}

} // namespace

int64_t sn_cuda_stem_weight_count(int64_t filters, int64_t taps) {
    return sn_divide_up(filters, bundle_filters) * sn_divide_up(taps, step_taps) *
           int64_t(sizeof(Step) / 2);
}

int64_t sn_cuda_stem_weight_at(int64_t taps, int64_t filter, int64_t tap, int64_t channel) {
    int64_t step = filter / bundle_filters * sn_divide_up(taps, step_taps) + tap / step_taps;
    int64_t region = filter % 8 / 2;
    int64_t column = filter % bundle_filters / 8 * 2 + filter % 2;
    int64_t lane = column * 4 + tap % step_taps;
    return ((step * 2 + region / 2) * warp_threads + lane) * 8 + region % 2 * 4 + channel;
}

bool sn_cuda_stem_fits(const sn_cuda_window *window, int64_t filters) {
    return patch_extent(*window, 0, most_warps * rows_per_warp) < most_shared_bytes &&
           patch_extent(*window, 1, region_width) < most_shared_bytes &&
           shared_bytes(*window, filters, most_warps) <= most_shared_bytes;
}

snug_status sn_cuda_stem(snug_stream stream, const sn_cuda_stem_job *job) {
    const sn_cuda_window &window = job->window;
    const int64_t *dims = job->output.dims;
    Stem stem = {Picture(job->output),
                 Picture(job->input),
                 static_cast<const uint4 *>(job->weights),
                 job->bias,
                 window,
                 job->activation,
                 job->input.dtype == SNUG_FLOAT32};
    stem.column_regions = sn_divisor_of(sn_divide_up(dims[3], region_width));
    auto blocks_of = [&](int warps) {
        return dims[0] * stem.column_regions.value * sn_divide_up(dims[2], warps * rows_per_warp);
    };
    int warps =
        blocks_of(most_warps) < current_chip().multiprocessors ? most_warps / 2 : most_warps;
    stem.row_regions = sn_divisor_of(sn_divide_up(dims[2], warps * rows_per_warp));
    stem.channels = int(job->input.dims[1]);
    stem.filters = int(dims[1]);
    stem.bundles = int(sn_divide_up(dims[1], bundle_filters));
    stem.steps = int(sn_divide_up(window.kernel[0] * window.kernel[1], step_taps));
    stem.kernel_width = sn_divisor_of(window.kernel[1]);
    stem.patch_width = sn_divisor_of(patch_extent(window, 1, region_width));
    stem.patch_pixels =
        int(patch_extent(window, 0, warps * rows_per_warp) * stem.patch_width.value);
    const Grid grid = {dim3(unsigned(blocks_of(warps))), dim3(warps * warp_threads),
                       size_t(shared_bytes(window, dims[1], warps))};
    bool by_pairs = stem.bundles % 2 == 0;
    if (job->output.dtype == SNUG_FLOAT16) {
        return launch(by_pairs ? stem_kernel<__half, 2> : stem_kernel<__half, 1>, grid, stream,
                      stem);
    }
    return launch(by_pairs ? stem_kernel<__nv_bfloat16, 2> : stem_kernel<__nv_bfloat16, 1>, grid,
                  stream, stem);
}
