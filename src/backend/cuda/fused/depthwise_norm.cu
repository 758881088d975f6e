/* A depthwise convolution, and the normalisation of each pixel over its channels.
 *
 * A block has 96 channels of a tile, and a cluster has them all: its blocks exchange the moments of
 * each pixel. Where no cluster can hold the channels, a second launch normalises in place.
 *
 * The convolution runs on tensor cores, two channels at a time. In shared memory, a vector is a
 * quad: those two channels in four rows of one column. A left operand is a quad of 16 columns, and
 * the right one a banded matrix, which takes it to four rows of the output by one column of the
 * window. */
#include "backend/cuda/fused/depthwise_norm.h"

#include "backend/cuda/common/hopper.cuh"
#include "backend/cuda/fused/diagonals.cuh"
#include "backend/cuda/norm/layer_norm_softmax.h"

namespace {

constexpr int warps = 12; /* each has 8 channels */
constexpr int block_channels = warps * 8;
constexpr int threads = warps * warp_threads;
constexpr int region_width = 16;
constexpr int most_in_cluster = 8;

struct NormRegions {
    sn_divisor columns;
    sn_divisor rows;
    int height;
    bool normalizes;
    float share; /* of one channel in a mean */
};

/* Turns four rows of eight channels into four quads, or back. */
__device__ void transpose(uint4 (&to)[4], const uint4 (&from)[4]) {
    to[0] = {from[0].x, from[1].x, from[2].x, from[3].x};
    to[1] = {from[0].y, from[1].y, from[2].y, from[3].y};
    to[2] = {from[0].z, from[1].z, from[2].z, from[3].z};
    to[3] = {from[0].w, from[1].w, from[2].w, from[3].w};
}

/* A column of the patch has so many quads. */
template <typename T, int Size, int Quads> struct NormRegion {
    static constexpr int height = 4 * Quads + 1 - Size;
    static constexpr int output_quads = (height + 3) / 4;
    static constexpr int reach = (Size + 6) / 4; /* the quads under one of the output */
    static constexpr int pixels = height * region_width;
    static constexpr int patch_width = region_width - 1 + Size;

    /* In vectors. Odd pitches spread neighbours over the banks. A warp's planes of the patch, one
     * for each pair of channels, make way for those of its results and for its moments. */
    static constexpr int column_pitch = Quads | 1;
    static constexpr int patch_plane = patch_width * column_pitch;
    static constexpr int result_plane = region_width * column_pitch;
    static constexpr int warp_vectors = SN_MAX(4 * patch_plane, 4 * result_plane + pixels / 2) | 1;

    /* There follow each block's moments of each pixel: the sum, and the sum of squares. */
    struct NormShared {
        uint4 planes[warps][warp_vectors];
        uint16_t filters[block_channels * Size * Size];
        float2 factors[output_quads * 4 * region_width]; /* a scale and a shift for each pixel */
        alignas(16) uint64_t barrier;
    };

    const sn_cuda_depthwise_norm_job &job;
    const NormRegions &regions;
    const sn_cuda_fused_shape &shape = job.shape;
    uint32_t image = blockIdx.x;
    int x = peel(image, regions.columns) * region_width;
    int y = peel(image, regions.rows) * regions.height;

    NormShared &shared = *shared_memory<NormShared>();
    float2 *moments = reinterpret_cast<float2 *>(&shared + 1);
    int first_channel = int(blockIdx.y) * block_channels;
    int warp = int(threadIdx.x) / warp_threads;
    int lane = int(threadIdx.x) % warp_threads;

    /* To read and write memory, neighbouring threads have the vectors of one pixel. */
    int vector = int(threadIdx.x) % warps;
    int first_place = int(threadIdx.x) / warps;
    int channel = first_channel + vector * 8;

    template <int N> __device__ Floats<N> parameter(const float *values, int at) const {
        return values != nullptr && at < shape.channels ? load<N>(values + at) : filled<N>(0);
    }

    __device__ void read_patch() const {
        constexpr int places = patch_width * Quads;
        int top = y - shape.pads_begin[0];
        int left = x - shape.pads_begin[1];
        int64_t corner = (int64_t(image) * shape.input_size[0] + top) * shape.input_size[1] + left;
        const T *first = static_cast<const T *>(job.input) + corner * shape.channels + channel;
        int row_pitch = shape.input_size[1] * shape.channels;
#pragma unroll 1
        for (int done = 0; done < places; done += 2 * warp_threads) {
            uint4 rows[2][4];
            UNROLLED_FOR(turn, 2) {
                int place = done + turn * warp_threads + first_place;
                int column = place / Quads;
                int row = place % Quads * 4;
                const T *own = first + (row * row_pitch + column * shape.channels);
                bool exists = place < places && channel < shape.channels &&
                              uint32_t(left + column) < shape.input_size[1];
                UNROLLED_FOR(at, 4) {
                    rows[turn][at] = exists && uint32_t(top + row + at) < shape.input_size[0]
                                         ? *reinterpret_cast<const uint4 *>(own + at * row_pitch)
                                         : uint4{};
                }
            }
            UNROLLED_FOR(turn, 2) {
                int place = done + turn * warp_threads + first_place;
                uint4 *own = &shared.planes[vector][place / Quads * column_pitch + place % Quads];
                uint4 quads[4];
                transpose(quads, rows[turn]);
                UNROLLED_FOR(pair, 4) {
                    if (place < places) {
                        own[pair * patch_plane] = quads[pair];
                    }
                }
            }
        }
    }

    /* Adds one column of the window. `bands` take the quads under an output quad to that. */
    __device__ static void add_column(float (&sums)[output_quads][4], const uint4 *own,
                                      const uint32_t (&bands)[reach]) {
        UNROLLED_FOR(couple, (Quads + 1) / 2) {
            uint32_t left[4];
            load_matrices<false>(left, own + 2 * couple);
            UNROLLED_FOR(quad, output_quads) {
                int band = 2 * couple - quad;
                bool has_first = band >= 0 && band < reach;
                bool has_second = band + 1 >= 0 && band + 1 < reach && 2 * couple + 1 < Quads;
                uint32_t first = bands[has_first ? band : 0];
                uint32_t second = bands[has_second ? band + 1 : 0];
                if (has_first && has_second) {
                    multiply_fragments<T>(sums[quad], left, first, second);
                } else if (has_first) {
                    multiply_half<T>(sums[quad], left[0], left[1], first);
                } else if (has_second) {
                    multiply_half<T>(sums[quad], left[2], left[3], second);
                }
            }
        }
    }

    /* A thread gets one row of each quad, in two columns. Channels past the last come out as zero.
     * Beside 16-bit values, moments in one pass in float32 lose nothing. */
    __device__ void convolve(float lane_bias) const {
        const uint16_t *taps[reach];
        uint32_t placings[reach];
        UNROLLED_FOR(band, reach) {
            int row = 4 * band + lane % 4 - lane / 8;
            bool exists = row >= 0 && row < Size;
            taps[band] = &shared.filters[((warp * 8 + lane / 4 % 2) * Size + exists * row) * Size];
            placings[band] = exists ? 1U << (lane / 4 % 2 * 16) : 0;
        }
        const uint4 *patch = &shared.planes[warp][lane % 16 * column_pitch + lane / 16];
        uint32_t *results = &shared.planes[warp][lane / 4 * column_pitch].x + lane % 4;
        float2 own_moments[output_quads][2] = {};
#pragma unroll(Quads > 3 ? 1 : 4)
        for (int pair = 0; pair < 4; pair++) {
            const float biases[] = {__shfl_sync(~0U, lane_bias, 2 * pair),
                                    __shfl_sync(~0U, lane_bias, 2 * pair + 1)};
            float sums[output_quads][4];
            UNROLLED_FOR(at, 4 * output_quads) {
                sums[at / 4][at % 4] = biases[at % 2];
            }
            UNROLLED_FOR(column, Size) {
                uint32_t bands[reach];
                UNROLLED_FOR(band, reach) {
                    bands[band] = taps[band][2 * pair * Size * Size + column] * placings[band];
                }
                add_column(sums, patch + pair * patch_plane + column * column_pitch, bands);
            }
            __syncwarp();
            UNROLLED_FOR(at, 2 * output_quads) {
                const float *values = &sums[at / 2][at % 2 * 2];
                float2 &moment = own_moments[at / 2][at % 2];
                moment.x += values[0] + values[1];
                moment.y = fmaf(values[0], values[0], fmaf(values[1], values[1], moment.y));
                results[(pair * result_plane + at % 2 * 8 * column_pitch + at / 2) * 4] =
                    narrow_pair<T>(values[0], values[1]);
            }
        }
        UNROLLED_FOR(at, 2 * output_quads) {
            if (int row = at / 2 * 4 + lane % 4; row < height) {
                moments_of(warp)[(at % 2 * 8 + lane / 4) * height + row] =
                    own_moments[at / 2][at % 2];
            }
        }
    }

    /* By column, then by row. */
    __device__ float2 *moments_of(int any_warp) const {
        return reinterpret_cast<float2 *>(&shared.planes[any_warp][4 * result_plane]);
    }

#if __CUDA_ARCH__ >= 900
    Barrier &barrier = reinterpret_cast<Barrier &>(shared.barrier);

    __device__ void join_cluster() const {
        if (threadIdx.x == 0) {
            barrier.set_up(1);
            barrier.arrive_and_announce(int(gridDim.y * pixels * sizeof(float2)));
            publish_barriers();
        }
        meet_cluster(); /* a block may be written to only once it runs */
    }

    __device__ float2 add_over_cluster(float2 own) const {
#pragma unroll 1
        for (int block = 0; block < int(gridDim.y); block++) {
            send_pair(block, &moments[blockIdx.y * pixels + threadIdx.x].x, barrier, own.x, own.y);
        }
        barrier.await(0);
        return add_up<most_in_cluster>(moments + threadIdx.x, pixels, int(gridDim.y));
    }
#else
    __device__ void join_cluster() const {
    }

    __device__ float2 add_over_cluster(float2 own) const {
        return own;
    }
#endif

    template <int Most> __device__ static float2 add_up(const float2 *first, int pitch, int count) {
        float2 total = {};
        UNROLLED_FOR(at, Most) {
            const float2 part = at < count ? first[at * pitch] : float2{};
            total = {total.x + part.x, total.y + part.y};
        }
        return total;
    }

    /* A thread for each pixel. */
    __device__ void find_factors() const {
        static_assert(pixels <= threads);
        if (threadIdx.x >= pixels) {
            return;
        }
        float2 factors = {1, 0};
        if (regions.normalizes) {
            float2 total = add_up<warps>(moments_of(0) + threadIdx.x, 2 * warp_vectors, warps);
            total = gridDim.y > 1 ? add_over_cluster(total) : total;
            float mean = total.x * regions.share;
            factors.x = rsqrtf(larger(total.y * regions.share - mean * mean, 0) + job.epsilon);
            factors.y = -mean * factors.x;
        }
        shared.factors[threadIdx.x / height * output_quads * 4 + threadIdx.x % height] = factors;
    }

    __device__ void write(const Floats<8> &scale, const Floats<8> &shift) const {
        int column = first_place % region_width;
        bool exists = channel < shape.channels && x + column < shape.output_size[1];
        int rows = exists ? min(regions.height, shape.output_size[0] - y) : 0;
        int row_pitch = shape.output_size[1] * shape.channels;
        int64_t corner = (int64_t(image) * shape.output_size[0] + y) * shape.output_size[1] + x;
        T *output = static_cast<T *>(job.output) + (corner + column) * shape.channels + channel;
#pragma unroll 1
        for (int quad = first_place / region_width; 4 * quad < rows; quad += 2) {
            uint4 quads[4];
            UNROLLED_FOR(pair, 4) {
                quads[pair] =
                    shared.planes[vector][pair * result_plane + column * column_pitch + quad];
            }
            uint4 vectors[4];
            transpose(vectors, quads);
            UNROLLED_FOR(at, SN_MIN(height, 4)) {
                const uint4 &words = vectors[at];
                Floats<8> values = widen<T, 8>({{words.x, words.y, words.z, words.w}});
                const float2 factors = shared.factors[(column * output_quads + quad) * 4 + at];
                UNROLLED_FOR(element, 8) {
                    values[element] = fmaf(fmaf(values[element], factors.x, factors.y),
                                           scale[element], shift[element]);
                }
                if (4 * quad + at < rows) {
                    store(output + (4 * quad + at) * row_pitch, values);
                }
            }
        }
    }
};

template <typename T, int Size, int Quads>
__global__ void __launch_bounds__(threads, 2)
    depthwise_norm_kernel(const __grid_constant__ sn_cuda_depthwise_norm_job job,
                          const __grid_constant__ NormRegions regions) {
    const NormRegion<T, Size, Quads> region = {job, regions};
    start_filters<Size>(region.shared.filters, job.filters, region.first_channel, block_channels,
                        job.shape.channels);
    const Floats<1> bias = region.template parameter<1>(
        job.bias, region.first_channel + region.warp * 8 + region.lane % 8);
    if (regions.normalizes && gridDim.y > 1) {
        region.join_cluster();
    }
    await_inputs();
    region.read_patch();
    finish_copies();
    __syncthreads();
    region.convolve(bias[0]);
    const Floats<8> scale =
        regions.normalizes ? region.template parameter<8>(job.scale, region.channel) : filled<8>(1);
    const Floats<8> shift =
        region.template parameter<8>(regions.normalizes ? job.shift : nullptr, region.channel);
    __syncthreads();
    region.find_factors();
    __syncthreads();
    region.write(scale, shift);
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

/* Low tiles spread a small picture over the chip; tall ones read each pixel less often. This takes
 * the lowest, from `Quads` on, of which each multiprocessor gets at most one. */
template <typename T, int Size, int Quads = 2>
snug_status convolve(snug_stream stream, const sn_cuda_depthwise_norm_job &job) {
    constexpr int most_quads = 5;
    using Region = NormRegion<T, Size, Quads>;
    const Chip chip = current_chip();
    const sn_cuda_fused_shape &shape = job.shape;
    int64_t slices = sn_divide_up(shape.channels, block_channels);
    int64_t columns = sn_divide_up(shape.output_size[1], region_width);
    int64_t rows = sn_divide_up(shape.output_size[0], Region::height);
    int64_t tiles = shape.images * columns * rows;
    bool normalizes = slices <= SN_MIN(most_in_cluster, chip.cluster_blocks);
    size_t moment_bytes = (normalizes ? slices : 0) * region_width * sizeof(float2);
    if constexpr (Quads < most_quads) {
        using Taller = NormRegion<T, Size, Quads + 1>;
        if (rows > 1 && tiles * slices > chip.multiprocessors &&
            sizeof(typename Taller::NormShared) + Taller::height * moment_bytes <=
                size_t(chip.shared_bytes)) {
            return convolve<T, Size, Quads + 1>(stream, job);
        }
    }
    const NormRegions regions = {sn_divisor_of(columns), sn_divisor_of(rows),
                                 int(sn_divide_up(shape.output_size[0], rows)), normalizes,
                                 1 / float(shape.channels)};
    const Grid grid = {dim3(unsigned(tiles), unsigned(slices)), dim3(threads),
                       sizeof(typename Region::NormShared) + Region::height * moment_bytes,
                       normalizes && slices > 1};
    SN_TRY(launch(depthwise_norm_kernel<T, Size, Quads>, grid, stream, job, regions));
    return normalizes ? SNUG_OK : normalize_in_place(stream, job);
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
