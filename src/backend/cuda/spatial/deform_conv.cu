/* DeformConv of pictures, as an implicit GEMM. A block takes a tile of pixels and filters. For each
 * tap it samples a slab of channels into shared memory, and multiplies that by the weights. */
#include "backend/cuda/common/vector_types.cuh"
#include "backend/cuda/spatial/deform_conv.h"

namespace {

/* A lane has a pixel, and a warp has a few of the filters. */
constexpr int warps = block_threads / warp_threads;
constexpr int filters_per_warp = 8;
constexpr int tile_filters = warps * filters_per_warp;
constexpr int slab_channels = warp_threads;

struct Deformation {
    sn_deform_args args;
    sn_divisor columns;
    sn_divisor rows;
    sn_divisor tiles;           /* of the filters of one group */
    sn_divisor offset_channels; /* the channels that share their offsets */
    uint32_t pixels;
    int filters; /* in a group */
};

struct Pixel {
    int image;
    int y;
    int x;
};

template <typename T>
__device__ float read(const sn_tensor &tensor, int64_t a, int64_t b, int64_t c, int64_t d) {
    const int64_t *strides = tensor.strides;
    return float(static_cast<const T *>(
        tensor.data)[a * strides[0] + b * strides[1] + c * strides[2] + d * strides[3]]);
}

/* The four pixels around the place where a tap lands. One outside the picture has no weight. */
template <typename T> struct Corners {
    int64_t offsets[4];
    float weights[4];
    float mask;

    /* `row` numbers the tap among those of all offset groups. */
    __device__ Corners(const sn_deform_args &args, const Pixel &pixel, int row, int tap_y,
                       int tap_x) {
        const sn_window &window = args.window;
        const int regular[2] = {pixel.y, pixel.x};
        const int tap[2] = {tap_y, tap_x};
        int64_t places[2][2];
        float shares[2][2];
        UNROLLED_FOR(axis, 2) {
            float shift = read<T>(args.offsets, pixel.image, 2 * row + axis, pixel.y, pixel.x);
            bool is_near = fabsf(shift) < 1e18F;
            float whole = is_near ? floorf(shift) : 0;
            int64_t low = regular[axis] * window.strides[axis] - window.pads_begin[axis] +
                          tap[axis] * window.dilations[axis] + int64_t(whole);
            UNROLLED_FOR(side, 2) {
                bool is_inside = is_near && uint64_t(low + side) < args.input.dims[2 + axis];
                float share = side == 1 ? shift - whole : 1 - (shift - whole);
                shares[axis][side] = is_inside ? share : 0;
                places[axis][side] = is_inside ? (low + side) * args.input.strides[2 + axis] : 0;
            }
        }
        UNROLLED_FOR(corner, 4) {
            offsets[corner] = places[0][corner / 2] + places[1][corner % 2];
            weights[corner] = shares[0][corner / 2] * shares[1][corner % 2];
        }
        mask =
            sn_is_present(&args.mask) ? read<T>(args.mask, pixel.image, row, pixel.y, pixel.x) : 1;
    }

    __device__ float sample(const T *plane) const {
        float sum = 0;
        UNROLLED_FOR(corner, 4) {
            float value = float(plane[offsets[corner]]);
            sum += weights[corner] != 0 ? weights[corner] * value : 0;
        }
        return sum * mask;
    }
};

/* Up to `slab_channels` channels of one group that share their offsets. */
struct Slab {
    alignas(16) float weights[slab_channels][tile_filters + 4];
    float samples[slab_channels][warp_threads];
};

template <typename T>
__global__ void __launch_bounds__(block_threads)
    deform_conv_kernel(const __grid_constant__ Deformation job) {
    __shared__ Slab slab;
    const sn_deform_args &args = job.args;
    int lane = int(threadIdx.x % warp_threads);
    int warp = int(threadIdx.x / warp_threads);
    uint32_t number = blockIdx.x * warp_threads + lane;
    uint32_t image = min(number, job.pixels - 1);
    Pixel pixel;
    pixel.x = peel(image, job.columns);
    pixel.y = peel(image, job.rows);
    pixel.image = int(image);
    uint32_t group = blockIdx.y;
    int first_filter = peel(group, job.tiles) * tile_filters + warp * filters_per_warp;
    first_filter += int(group) * job.filters;
    int end_filter = int(group + 1) * job.filters;
    int first_channel = int(group * args.weights.dims[1]);
    int end_channel = first_channel + int(args.weights.dims[1]);
    int height = int(args.weights.dims[2]);
    int width = int(args.weights.dims[3]);
    const T *picture = static_cast<const T *>(args.input.data) + image * args.input.strides[0];
    await_inputs();
    Floats<filters_per_warp> sums = filled<filters_per_warp>(0);
    for (int channel = first_channel, count = 0; channel < end_channel; channel += count) {
        uint32_t offset_group = channel;
        int sharing = int(job.offset_channels.value) - peel(offset_group, job.offset_channels);
        count = min(min(sharing, end_channel - channel), slab_channels);
#pragma unroll 1
        for (int tap = 0; tap < height * width; tap++) {
            int tap_y = tap / width;
            int tap_x = tap % width;
            const Corners<T> corners(args, pixel, int(offset_group) * height * width + tap, tap_y,
                                     tap_x);
            UNROLLED_FOR(turn, slab_channels / warps) {
                int own = warp + turn * warps;
                slab.samples[own][lane] = corners.sample(picture + (channel + min(own, count - 1)) *
                                                                       args.input.strides[1]);
            }
            UNROLLED_FOR(turn, filters_per_warp) {
                slab.weights[lane][warp * filters_per_warp + turn] =
                    read<T>(args.weights, min(first_filter + turn, end_filter - 1),
                            channel - first_channel + min(lane, count - 1), tap_y, tap_x);
            }
            __syncthreads();
#pragma unroll 4
            for (int own = 0; own < count; own++) {
                float value = slab.samples[own][lane];
                const Floats<filters_per_warp> weights =
                    load<filters_per_warp>(&slab.weights[own][warp * filters_per_warp]);
                UNROLLED_FOR(turn, filters_per_warp) {
                    sums[turn] += weights[turn] * value;
                }
            }
            __syncthreads();
        }
    }
    UNROLLED_FOR(turn, filters_per_warp) {
        int filter = first_filter + turn;
        if (number < job.pixels && filter < end_filter) {
            const T *bias = static_cast<const T *>(args.bias.data);
            float added = bias != nullptr ? float(bias[filter * args.bias.strides[0]]) : 0;
            int64_t at = sn_offset_of(&args.output, pixel.image, filter, pixel.y, pixel.x);
            static_cast<T *>(args.output.data)[at] = T(sums[turn] + added);
        }
    }
}

} // namespace

snug_status sn_cuda_deform_conv(snug_stream stream, const sn_deform_args *args) {
    const int64_t *dims = args->output.dims;
    Deformation job = {*args, sn_divisor_of(dims[3]), sn_divisor_of(dims[2])};
    job.filters = int(dims[1] / args->window.groups);
    job.tiles = sn_divisor_of(sn_divide_up(job.filters, tile_filters));
    job.offset_channels = sn_divisor_of(args->input.dims[1] / args->offset_groups);
    job.pixels = uint32_t(dims[0] * dims[2] * dims[3]);
    const Grid grid = {dim3(unsigned(sn_divide_up(job.pixels, warp_threads)),
                            unsigned(args->window.groups * job.tiles.value)),
                       dim3(block_threads)};
    return with_real(args->output.dtype, [&](auto real) {
        return launch(deform_conv_kernel<decltype(real)>, grid, stream, job);
    });
}
