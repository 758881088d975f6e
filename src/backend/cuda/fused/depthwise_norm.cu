/* A depthwise convolution, and the normalisation of each pixel over its channels.
 *
 * A block has 96 channels of a tile, and a cluster has them all: its blocks exchange the moments of
 * each pixel. Where no cluster can hold the channels, a second launch normalises in place. */
#include "backend/cuda/common/hopper.cuh"
#include "backend/cuda/fused/depthwise_norm.h"
#include "backend/cuda/fused/diagonals.cuh"
#include "backend/cuda/norm/layer_norm_softmax.h"

namespace {

constexpr int vectors = 12; /* of 8 channels, and so warps, in a block */
constexpr int block_channels = vectors * 8;
constexpr int threads = vectors * warp_threads;
constexpr int region_width = 16;
constexpr int most_in_cluster = 8;

/* Low tiles spread a small picture over the chip; tall ones read each pixel less often. */
constexpr int low_region = 2;
constexpr int tall_region = 8;

struct NormRegions {
    sn_divisor columns;
    sn_divisor rows;
    bool normalizes;
};

template <typename T, int Size, int Height> struct NormRegion {
    static constexpr int pixels = Height * region_width;
    static constexpr int patch_width = region_width - 1 + Size;
    static constexpr int patch_pixels = (Height - 1 + Size) * patch_width;

    /* The margins spread neighbouring pixels over the banks. */
    struct NormShared {
        uint4 patch[patch_pixels][vectors + 1];
        T results[pixels][block_channels + 8];
        uint16_t filters[block_channels * Size * Size];
        float moments[most_in_cluster][pixels][2]; /* each block's sum, and sum of squares */
    };

    const sn_cuda_depthwise_norm_job &job;
    int x;
    int y;
    int64_t image;

    NormShared &shared = *shared_memory<NormShared>();
    int first_channel = int(blockIdx.y) * block_channels;
    int warp = int(threadIdx.x) / warp_threads;
    int lane = int(threadIdx.x) % warp_threads;

    /* To read and write memory, neighbouring threads have the vectors of one pixel. */
    int vector = int(threadIdx.x) % vectors;
    int first_pixel = int(threadIdx.x) / vectors;
    int channel = first_channel + vector * 8;

    template <int N> __device__ Floats<N> parameter(const float *values, int at) const {
        return values != nullptr && at < job.shape.channels ? load<N>(values + at) : filled<N>(0);
    }

    __device__ void start_patch() const {
        const sn_cuda_fused_shape &shape = job.shape;
        int top = y - shape.pads_begin[0];
        int left = x - shape.pads_begin[1];
        int64_t corner = (image * shape.input_size[0] + top) * shape.input_size[1] + left;
        const T *first = static_cast<const T *>(job.input) + corner * shape.channels + channel;
#pragma unroll 2
        for (int pixel = first_pixel; pixel < patch_pixels; pixel += warp_threads) {
            int row = pixel / patch_width;
            int column = pixel - row * patch_width;
            start_copy(&shared.patch[pixel][vector],
                       first + (row * shape.input_size[1] + column) * shape.channels,
                       channel < shape.channels && uint32_t(top + row) < shape.input_size[0] &&
                           uint32_t(left + column) < shape.input_size[1]);
        }
    }

    /* Channels past the last come out as zero. */
    __device__ void convolve(const Floats<2> &bias) const {
        float sums[Height][4] = {};
        slide_window<T, Size, 1, patch_width, vectors + 1>(sums, &shared.patch[0][warp],
                                                           &shared.filters[warp * 8 * Size * Size]);
        UNROLLED_FOR(half, 2 * Height) {
            const float *pair = &sums[half / 2][half % 2 * 2];
            store(&shared.results[half * 8 + lane / 4][warp * 8 + lane % 4 * 2],
                  Floats<2>{{pair[0] + bias[0], pair[1] + bias[1]}});
        }
    }

    /* Four threads share a pixel. Beside 16-bit values, one pass in float32 loses nothing. */
    __device__ void share_moments() const {
#pragma unroll 1
        for (int pixel = int(threadIdx.x) / 4; pixel < pixels; pixel += threads / 4) {
            float sum = 0;
            float squares = 0;
            UNROLLED_FOR(turn, vectors / 4) {
                const Floats<8> values = load<8>(&shared.results[pixel][(turn * 4 + lane % 4) * 8]);
                UNROLLED_FOR(at, 8) {
                    sum += values[at];
                    squares = fmaf(values[at], values[at], squares);
                }
            }
            UNROLLED_FOR(bit, 2) {
                sum += __shfl_xor_sync(~0U, sum, 1 << bit);
                squares += __shfl_xor_sync(~0U, squares, 1 << bit);
            }
            float *own = shared.moments[blockIdx.y][pixel];
            for (int block = lane % 4; block < int(gridDim.y); block += 4) {
                if (gridDim.y > 1) {
                    store_in_block(block, own, sum, squares);
                } else {
                    store(own, Floats<2>{{sum, squares}});
                }
            }
        }
    }

    __device__ void normalize(Floats<8> &values, int pixel, const Floats<8> &scale,
                              const Floats<8> &shift) const {
        float sum = 0;
        float squares = 0;
        UNROLLED_FOR(block, most_in_cluster) {
            if (block < int(gridDim.y)) {
                const Floats<2> moments = load<2>(shared.moments[block][pixel]);
                sum += moments[0];
                squares += moments[1];
            }
        }
        float share = reciprocal(float(job.shape.channels));
        float mean = sum * share;
        float factor = rsqrtf(larger(squares * share - mean * mean, 0) + job.epsilon);
        UNROLLED_FOR(at, 8) {
            values[at] = (values[at] - mean) * factor * scale[at] + shift[at];
        }
    }

    __device__ void write(bool normalizes, const Floats<8> &scale, const Floats<8> &shift) const {
        const sn_cuda_fused_shape &shape = job.shape;
        int column = x + first_pixel % region_width;
        int rows = channel < shape.channels && column < shape.output_size[1]
                       ? min(Height, shape.output_size[0] - y)
                       : 0;
#pragma unroll 1
        for (int pixel = first_pixel; pixel < rows * region_width; pixel += warp_threads) {
            Floats<8> values = load<8>(&shared.results[pixel][vector * 8]);
            if (normalizes) {
                normalize(values, pixel, scale, shift);
            }
            int64_t row = image * shape.output_size[0] + y + pixel / region_width;
            int64_t at = (row * shape.output_size[1] + column) * shape.channels + channel;
            store(static_cast<T *>(job.output) + at, values);
        }
    }
};

template <typename T, int Size, int Height>
__global__ void __launch_bounds__(threads, 2)
    depthwise_norm_kernel(const __grid_constant__ sn_cuda_depthwise_norm_job job,
                          const NormRegions regions) {
    uint32_t block = blockIdx.x;
    int x = peel(block, regions.columns) * region_width;
    int y = peel(block, regions.rows) * Height;
    const NormRegion<T, Size, Height> region = {job, x, y, block};
    bool exchanges = regions.normalizes && gridDim.y > 1;
    start_filters<Size>(region.shared.filters, job.filters, region.first_channel, block_channels,
                        job.shape.channels);
    const Floats<2> bias = region.template parameter<2>(
        job.bias, region.first_channel + region.warp * 8 + region.lane % 4 * 2);
    await_inputs();
    region.start_patch();
    if (exchanges) {
        sync_cluster(); /* a block may be written to only once it runs */
    }
    finish_copies();
    __syncthreads();
    region.convolve(bias);
    const Floats<8> scale = region.template parameter<8>(job.scale, region.channel);
    const Floats<8> shift = region.template parameter<8>(job.shift, region.channel);
    __syncthreads();
    if (regions.normalizes) {
        region.share_moments();
    }
    if (exchanges) {
        sync_cluster();
    } else {
        __syncthreads();
    }
    region.write(regions.normalizes, scale, shift);
}

snug_status normalize_in_place(snug_stream stream, const sn_cuda_depthwise_norm_job &job) {
    const sn_cuda_fused_shape &shape = job.shape;
    sn_cuda_norm_job norm = {};
    norm.rows.count = int64_t(shape.images) * shape.output_size[0] * shape.output_size[1];
    norm.rows.length = shape.channels;
    norm.rows.output = {
        job.output, shape.dtype, 2, {norm.rows.count, shape.channels}, {shape.channels, 1}};
    norm.rows.input = norm.rows.output;
    norm.kind = SN_CUDA_LAYER_NORM;
    norm.scale = {job.scale, true};
    norm.bias = {job.shift, true};
    norm.epsilon = job.epsilon;
    return sn_cuda_normalize(stream, &norm);
}

template <typename T, int Size>
snug_status convolve(snug_stream stream, const sn_cuda_depthwise_norm_job &job) {
    const Chip chip = current_chip();
    const sn_cuda_fused_shape &shape = job.shape;
    int64_t slices = sn_divide_up(shape.channels, block_channels);
    int64_t columns = sn_divide_up(shape.output_size[1], region_width);
    int64_t strips = shape.images * columns;
    constexpr size_t tall_bytes = sizeof(typename NormRegion<T, Size, tall_region>::NormShared);
    bool is_tall =
        tall_bytes <= size_t(chip.shared_bytes) &&
        strips * slices * sn_divide_up(shape.output_size[0], low_region) > 2 * chip.multiprocessors;
    int64_t rows = sn_divide_up(shape.output_size[0], is_tall ? tall_region : low_region);
    const NormRegions regions = {sn_divisor_of(columns), sn_divisor_of(rows),
                                 slices <= SN_MIN(most_in_cluster, chip.cluster_blocks)};
    const Grid grid = {dim3(unsigned(strips * rows), unsigned(slices)), dim3(threads),
                       is_tall ? tall_bytes
                               : sizeof(typename NormRegion<T, Size, low_region>::NormShared),
                       regions.normalizes && slices > 1};
    SN_TRY(launch(is_tall ? depthwise_norm_kernel<T, Size, tall_region>
                          : depthwise_norm_kernel<T, Size, low_region>,
                  grid, stream, job, regions));
    return regions.normalizes ? SNUG_OK : normalize_in_place(stream, job);
}

template <typename T>
snug_status convolve_any(snug_stream stream, const sn_cuda_depthwise_norm_job &job) {
    switch (job.shape.window) {
    case 3:
        return convolve<T, 3>(stream, job);
    case 5:
        return convolve<T, 5>(stream, job);
    default:
        return convolve<T, 7>(stream, job);
    }
}

} // namespace

snug_status sn_cuda_depthwise_norm(snug_stream stream, const sn_cuda_depthwise_norm_job *job) {
    return job->shape.dtype == SNUG_FLOAT16 ? convolve_any<__half>(stream, *job)
                                            : convolve_any<__nv_bfloat16>(stream, *job);
}
