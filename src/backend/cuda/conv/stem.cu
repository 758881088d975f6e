/* A network's first convolution, straight from the caller's picture.
 *
 * A block converts its part of the picture to pixels of four 16-bit channels in shared memory. One
 * product on tensor cores then takes four taps, a pixel for each thread of a quad. Filters come in
 * bundles of 32, ordered so that a thread ends up with eight neighbouring channels. */
#include "backend/cuda/common/activation.cuh"
#include "backend/cuda/common/tensor_core.cuh"
#include "backend/cuda/conv/stem.cuh"

namespace {

constexpr int pass_width = 16; /* a block's region is one or two of these wide */
constexpr int rows_per_warp = 2;
constexpr int most_warps = block_threads / warp_threads;
constexpr int occupancy = 3;
constexpr int bundle_filters = 32;
constexpr int step_taps = 4;
constexpr int pixels_in_flight = 9;
constexpr int most_passes = 2;
constexpr int64_t most_shared_bytes = 64 << 10;

/* The right operands of a bundle for four taps: each thread has two words for each of four
 * tiles. */
using Step = uint4[2][warp_threads];

struct Stem {
    StemOutput output;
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
    int region_width;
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
    const From *planes[SN_STEM_CHANNELS];
    UNROLLED_FOR(channel, SN_STEM_CHANNELS) {
        planes[channel] =
            job.input.pixel<From>(corner.image, 0, 0) + channel * job.input.channel_stride;
        /* Otherwise the compiler derives these addresses anew for every pixel. */
        asm("" : "+l"(planes[channel]));
        __builtin_assume(__isGlobal(planes[channel]));
    }
    int apart = int(blockDim.x);
#pragma unroll 1
    for (int first = 0; first < job.patch_pixels; first += pixels_in_flight * apart) {
        From held[pixels_in_flight][SN_STEM_CHANNELS] = {};
        UNROLLED_FOR(turn, pixels_in_flight) {
            if (first + turn * apart < job.patch_pixels) {
                uint32_t row = first + turn * apart + threadIdx.x;
                bool exists = row < uint32_t(job.patch_pixels);
                uint32_t x = left + peel(row, job.patch_width);
                uint32_t y = top + row;
                exists = exists && job.input.has_row(int(y)) && job.input.has_column(int(x));
                int at =
                    int(y * uint32_t(job.input.row_stride) + x * uint32_t(job.input.column_stride));
                UNROLLED_FOR(channel, SN_STEM_CHANNELS) {
                    if (exists && channel < job.channels) {
                        held[turn][channel] = planes[channel][at];
                    }
                }
            }
        }
        UNROLLED_FOR(turn, pixels_in_flight) {
            int at = first + turn * apart + int(threadIdx.x);
            if (at < job.patch_pixels) {
                patch[at] = narrow_pixel<T>(held[turn]);
            }
        }
    }
}

/* Where each tap lies in the patch. Past the last tap, the weights are zero. */
__device__ void list_taps(const Stem &job, int *offsets) {
    const sn_cuda_window &window = job.window;
#pragma unroll 1
    for (int tap = int(threadIdx.x); tap < job.steps * step_taps; tap += int(blockDim.x)) {
        uint32_t down = min(tap, window.kernel[0] * window.kernel[1] - 1);
        int across = peel(down, job.kernel_width);
        offsets[tap] =
            int(down * window.dilations[0] * job.patch_width.value) + across * window.dilations[1];
    }
}

/* A warp's two rows of 16 pixels, for one bundle. A thread has two pixels of each row. */
template <typename T> struct Rows {
    static constexpr int pixels = 2 * rows_per_warp;

    const Stem &job;
    int lane = int(threadIdx.x % warp_threads);
    float sums[rows_per_warp][4][4] = {};

    /* `corner` is that of the window of this thread's first pixel. */
    __device__ void add_up(const Step *weights, const int *offsets, const uint2 *corner) {
        int down = job.window.strides[0] * int(job.patch_width.value);
        int across = 8 * job.window.strides[1];
        const uint4 *words = weights[0][0] + lane;
        const int *offset = offsets + lane % 4;
        int missing = job.steps;
#pragma unroll 1
        do {
            const uint2 *tap = corner + *offset;
            uint32_t left[rows_per_warp][4];
            UNROLLED_FOR(own, pixels) {
                /* A pixel's words go to registers that are not neighbours, so are read singly. */
                const volatile uint2 &pixel = tap[own / 2 * down + own % 2 * across];
                left[own / 2][own % 2] = pixel.x;
                left[own / 2][own % 2 + 2] = pixel.y;
            }
            UNROLLED_FOR(pair, 2) {
                uint4 right = words[pair * warp_threads];
                UNROLLED_FOR(row, rows_per_warp) {
                    multiply_fragments<T>(sums[row][2 * pair], left[row], right.x, right.y);
                    multiply_fragments<T>(sums[row][2 * pair + 1], left[row], right.z, right.w);
                }
            }
            words += 2 * warp_threads;
            offset += step_taps;
        } while (--missing > 0);
    }

    /* The output has so many rows and columns from this thread's first pixel on. */
    __device__ void finish(const Run &bias, char *to, int rows, int columns) const {
        Floats<pixels * run_length> all;
        UNROLLED_FOR(at, pixels * run_length) {
            all[at] = sums[at / 16][at / 2 % 4][at / 8 % 2 * 2 + at % 2] + bias[at % 8];
        }
        activate<T>(all, job.activation);
        Run values[pixels];
        memcpy(values, &all, sizeof all);
        uint4 runs[pixels];
        UNROLLED_FOR(own, pixels) {
            runs[own] = narrow_run<T>(values[own]);
        }
        if (job.output.grid.is_used) {
            UNROLLED_FOR(own, pixels) {
                runs[own] = job.output.encode(widen_run<T>(runs[own]));
            }
        }
        char *places[pixels];
        bool exists[pixels];
        UNROLLED_FOR(own, pixels) {
            places[own] =
                to + own / 2 * job.output.row_stride + own % 2 * 8 * job.output.column_stride;
            exists[own] = own / 2 < rows && own % 2 * 8 < columns;
        }
        job.output.write(runs, places, exists);
    }
};

template <typename T>
__global__ void __launch_bounds__(block_threads, occupancy)
    stem_kernel(const __grid_constant__ Stem job) {
    Step *weights = shared_memory<Step>();
    auto *offsets = reinterpret_cast<int *>(weights + job.bundles * job.steps);
    auto *patch = reinterpret_cast<uint2 *>(offsets + job.steps * step_taps);
    uint32_t block = blockIdx.x;
    Place corner = {};
    corner.x = peel(block, job.column_regions) * job.region_width;
    corner.y = peel(block, job.row_regions) * int(blockDim.x / warp_threads) * rows_per_warp;
    corner.image = block;
    int vectors = job.bundles * job.steps * int(sizeof(Step) / sizeof(uint4));
#pragma unroll 1
    for (int at = int(threadIdx.x); at < vectors; at += int(blockDim.x)) {
        start_copy(shared_memory<uint4>() + at, job.weights + at, true);
    }
    list_taps(job, offsets);
    int channel = int(threadIdx.x % 4) * run_length;
    prefetch_to_l1(job.bias + min(int(threadIdx.x) * run_length, job.filters - 1));
    await_inputs();
    if (job.input_is_float) {
        stage_patch<T, float>(job, corner, patch);
    } else {
        stage_patch<T, T>(job, corner, patch);
    }
    finish_copies();
    __syncthreads();
    /* The shuffle tells the compiler that a warp's threads agree on this. */
    int row = __shfl_sync(~0U, int(threadIdx.x / warp_threads), 0) * rows_per_warp;
    int column = int(threadIdx.x / 4 % 8);
    int rows_left = job.output.height - corner.y - row;
    int width = min(job.region_width, job.output.width - corner.x);
    if (rows_left <= 0) {
        return;
    }
    patch += row * job.window.strides[0] * job.patch_width.value + column * job.window.strides[1];
    char *to = job.output.at(corner.image, corner.y + row, corner.x + column, channel);
    int bundle = 0;
    int x = 0;
#pragma unroll 1
    do {
        int skipped = bundle * bundle_filters;
        Rows<T> rows = {job};
        const Run bias =
            load<run_length>(job.bias + min(skipped + channel, job.filters - run_length));
        rows.add_up(weights + bundle * job.steps, offsets, patch + x * job.window.strides[1]);
        rows.finish(bias, to + (x * job.output.column_stride + skipped * job.output.element_size),
                    rows_left, skipped + channel < job.filters ? width - x - column : 0);
        bundle = bundle + 1 < job.bundles ? bundle + 1 : 0;
        x += bundle == 0 ? pass_width : 0;
    } while (x < width);
}

int64_t patch_extent(const sn_cuda_window &window, int axis, int outputs) {
    return int64_t(outputs - 1) * window.strides[axis] +
           int64_t(window.kernel[axis] - 1) * window.dilations[axis] + 1;
}

int64_t shared_bytes(const sn_cuda_window &window, int64_t filters, int warps, int width) {
    int64_t steps = sn_divide_up(int64_t(window.kernel[0]) * window.kernel[1], step_taps);
    return steps *
               (sn_divide_up(filters, bundle_filters) * sizeof(Step) + step_taps * sizeof(int)) +
           patch_extent(window, 0, warps * rows_per_warp) * patch_extent(window, 1, width) *
               sizeof(uint2);
}

} // namespace

int64_t sn_cuda_stem_weight_count(const int64_t *dims) {
    return sn_divide_up(dims[0], bundle_filters) * sn_divide_up(dims[2] * dims[3], step_taps) *
           int64_t(sizeof(Step) / 2);
}

int64_t sn_cuda_stem_weight_at(const int64_t *dims, const int64_t *at) {
    int64_t filter = at[0];
    int64_t tap = at[2] * dims[3] + at[3];
    int64_t step =
        filter / bundle_filters * sn_divide_up(dims[2] * dims[3], step_taps) + tap / step_taps;
    int64_t region = filter % 8 / 2;
    int64_t column = filter % bundle_filters / 8 * 2 + filter % 2;
    int64_t lane = column * 4 + tap % step_taps;
    return ((step * 2 + region / 2) * warp_threads + lane) * 8 + region % 2 * 4 + at[1];
}

bool sn_cuda_stem_fits(const sn_cuda_window *window, int64_t filters) {
    return patch_extent(*window, 0, most_warps * rows_per_warp) < most_shared_bytes &&
           patch_extent(*window, 1, pass_width) < most_shared_bytes &&
           shared_bytes(*window, filters, most_warps, pass_width) <= most_shared_bytes;
}

snug_status sn_cuda_stem(snug_stream stream, const sn_cuda_stem_job *job) {
    const sn_cuda_window &window = job->window;
    const int64_t *dims = job->output.dims;
    Stem stem = {
        StemOutput(*job), Picture(job->input), static_cast<const uint4 *>(job->weights), job->bias,
        window,           job->activation,     job->input.dtype == SNUG_FLOAT32};
    auto blocks_of = [&](int warps, int width) {
        return dims[0] * sn_divide_up(dims[2], warps * rows_per_warp) *
               sn_divide_up(dims[3], width);
    };
    int multiprocessors = current_chip().multiprocessors;
    int warps = blocks_of(most_warps, pass_width) < multiprocessors ? most_warps / 2 : most_warps;
    constexpr int wide = most_passes * pass_width;
    /* Wide regions make fewer blocks, but their patch should still arrive in one trip. */
    int64_t wide_patch =
        patch_extent(window, 0, warps * rows_per_warp) * patch_extent(window, 1, wide);
    bool is_wide = blocks_of(warps, pass_width) > occupancy * multiprocessors &&
                   wide_patch <= pixels_in_flight * warps * warp_threads &&
                   shared_bytes(window, dims[1], warps, wide) <= most_shared_bytes;
    stem.region_width = is_wide ? wide : pass_width;
    stem.column_regions = sn_divisor_of(sn_divide_up(dims[3], stem.region_width));
    stem.row_regions = sn_divisor_of(sn_divide_up(dims[2], warps * rows_per_warp));
    stem.channels = int(job->input.dims[1]);
    stem.filters = int(dims[1]);
    stem.bundles = int(sn_divide_up(dims[1], bundle_filters));
    stem.steps = int(sn_divide_up(window.kernel[0] * window.kernel[1], step_taps));
    stem.kernel_width = sn_divisor_of(window.kernel[1]);
    stem.patch_width = sn_divisor_of(patch_extent(window, 1, stem.region_width));
    stem.patch_pixels =
        int(patch_extent(window, 0, warps * rows_per_warp) * stem.patch_width.value);
    const Grid grid = {dim3(unsigned(blocks_of(warps, stem.region_width))),
                       dim3(warps * warp_threads),
                       size_t(shared_bytes(window, dims[1], warps, stem.region_width))};
    return launch(job->dtype == SNUG_FLOAT16 ? stem_kernel<__half> : stem_kernel<__nv_bfloat16>,
                  grid, stream, stem);
}
