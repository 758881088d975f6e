/* Depthwise convolution on tensor cores, which spares the conversions from 16 bits.
 *
 * A warp has 8 channels of a tile 16 pixels wide. One product takes two neighbouring taps: its left
 * factor is 16 pixels x (2 taps x 8 channels), and its right factor is two diagonal matrices of
 * weights. A left factor is read once, and serves every row of the tile that it lies under. */
#include "backend/cuda/common/tensor_core.cuh"
#include "backend/cuda/conv/depthwise.cuh"

namespace {

constexpr int vectors = 4; /* of 8 channels, and so warps, in a block */
constexpr int threads = vectors * warp_threads;
constexpr int region_width = 16;

struct DepthwiseRegions {
    sn_divisor depths;
    sn_divisor columns;
    sn_divisor rows;
};

template <typename T, int Size, int Stride> struct DepthwiseRegion {
    static constexpr int height = 8 / Stride;
    static constexpr int patch_height = (height - 1) * Stride + Size;
    static constexpr int patch_width = (region_width - 1) * Stride + Size;

    /* The margins spread neighbouring pixels over the banks. */
    union DepthwiseShared {
        struct {
            uint4 patch[patch_height * patch_width][vectors + 1];
            uint16_t weights[Size * Size][vectors * 8];
        };
        float sums[height * region_width][vectors * 8 + 8];
    };

    const Depthwise &job;
    DepthwiseShared &shared;
    Place corner;
    float sums[height][4] = {};

    /* Outside the products, four neighbouring threads have the vectors of one pixel. */
    int vector = int(threadIdx.x) % vectors;
    int first_pixel = int(threadIdx.x) / vectors;
    int channel = corner.channel + vector * 8;
    bool has_channels = channel < job.channels;

    __device__ void start_weights() const {
        const T *weights = static_cast<const T *>(job.weights) + channel;
#pragma unroll 1
        for (int tap = first_pixel; tap < Size * Size; tap += warp_threads) {
            start_copy(&shared.weights[tap][vector * 8], weights + tap * job.channels,
                       has_channels);
        }
    }

    /* The caller has seen that the offsets within a patch fit in an int. */
    __device__ void start_patch() const {
        int top = corner.y * Stride - job.window.pads_begin[0];
        int left = corner.x * Stride - job.window.pads_begin[1];
        const T *first = job.input.pixel<T>(corner.image, top, left) + channel;
#pragma unroll 2
        for (int pixel = first_pixel; pixel < patch_height * patch_width; pixel += warp_threads) {
            int y = int(uint32_t(pixel) / patch_width);
            int x = pixel - y * patch_width;
            start_copy(&shared.patch[pixel][vector],
                       first + (y * int(job.input.row_stride) + x * int(job.input.column_stride)),
                       has_channels && job.input.has_row(top + y) &&
                           job.input.has_column(left + x));
        }
    }

    /* The taps of two columns of the window. Past the last column, the weights are zero. */
    __device__ void add_columns(int column) {
        int lane = int(threadIdx.x) % warp_threads;
        int warp = int(threadIdx.x) / warp_threads;
        int next = min(column + 1, Size - 1);
        uint32_t placing = lane / 8 == lane % 4 ? 1U << (lane / 4 % 2 * 16) : 0;
        uint32_t next_placing = next > column ? placing : 0;
        uint32_t diagonals[Size][2];
        UNROLLED_FOR(row, Size) {
            diagonals[row][0] = shared.weights[row * Size + column][warp * 8 + lane / 4] * placing;
            diagonals[row][1] =
                shared.weights[row * Size + next][warp * 8 + lane / 4] * next_placing;
        }
        int pixel = lane % 16 * Stride + (lane < 16 ? column : next);
        UNROLLED_FOR(y, patch_height) {
            uint32_t pixels[4];
            load_matrices<false>(pixels, &shared.patch[y * patch_width + pixel][warp]);
            UNROLLED_FOR(row, height) {
                int tap = y - row * Stride;
                if (tap >= 0 && tap < Size) {
                    multiply_fragments<T>(sums[row], pixels, diagonals[tap][0], diagonals[tap][1]);
                }
            }
        }
    }

    __device__ void share_sums() const {
        int lane = int(threadIdx.x) % warp_threads;
        int column = int(threadIdx.x) / warp_threads * 8 + lane % 4 * 2;
        UNROLLED_FOR(half, 2 * height) {
            const float *pair = &sums[half / 2][half % 2 * 2];
            store(&shared.sums[half * 8 + lane / 4][column], Floats<2>{{pair[0], pair[1]}});
        }
    }

    __device__ void finish(const Floats<8> &bias) const {
        Place place = {corner.image, corner.y + first_pixel / region_width,
                       corner.x + first_pixel % region_width, channel};
        int end = min(corner.y + height, job.output.height);
#pragma unroll 1
        for (int pixel = first_pixel; place.y < end && job.output.has_column(place.x);
             pixel += warp_threads, place.y += warp_threads / region_width) {
            Floats<8> values = load<8>(&shared.sums[pixel][vector * 8]);
            UNROLLED_FOR(element, 8) {
                values[element] += bias[element];
            }
            job.finish<T>(place, values);
        }
    }
};

template <typename T, int Size, int Stride>
__global__ void __launch_bounds__(threads, 6)
    depthwise_kernel(const __grid_constant__ Depthwise job, const DepthwiseRegions regions) {
    using Work = DepthwiseRegion<T, Size, Stride>;
    uint32_t block = blockIdx.x;
    Place corner;
    corner.channel = peel(block, regions.depths) * vectors * 8;
    corner.x = peel(block, regions.columns) * region_width;
    corner.y = peel(block, regions.rows) * Work::height;
    corner.image = block;
    Work region = {job, *shared_memory<typename Work::DepthwiseShared>(), corner};
    region.start_weights();
    Floats<8> bias = load<8>(job.bias + (region.has_channels ? region.channel : 0));
    await_inputs();
    region.start_patch();
    finish_copies();
    __syncthreads();
    if (corner.channel + int(threadIdx.x) / warp_threads * 8 < job.channels) {
#pragma unroll 1
        for (int column = 0; column < Size; column += 2) {
            region.add_columns(column);
        }
    }
    __syncthreads();
    region.share_sums();
    __syncthreads();
    if (region.has_channels) {
        region.finish(bias);
    }
}

template <typename T, int Size, int Stride>
snug_status convolve(snug_stream stream, const sn_cuda_depthwise_job &job) {
    using Work = DepthwiseRegion<T, Size, Stride>;
    const int64_t *dims = job.output.dims;
    const DepthwiseRegions regions = {sn_divisor_of(sn_divide_up(dims[1], vectors * 8)),
                                      sn_divisor_of(sn_divide_up(dims[3], region_width)),
                                      sn_divisor_of(sn_divide_up(dims[2], Work::height))};
    int64_t blocks = dims[0] * regions.depths.value * regions.columns.value * regions.rows.value;
    const Grid grid = {dim3(unsigned(blocks)), dim3(threads),
                       sizeof(typename Work::DepthwiseShared)};
    return launch(depthwise_kernel<T, Size, Stride>, grid, stream, Depthwise(job), regions);
}

template <typename T>
snug_status convolve_any(snug_stream stream, const sn_cuda_depthwise_job &job) {
    bool steps_by_one = job.window.strides[0] == 1;
    switch (job.window.kernel[0]) {
    case 3:
        return steps_by_one ? convolve<T, 3, 1>(stream, job) : convolve<T, 3, 2>(stream, job);
    case 5:
        return steps_by_one ? convolve<T, 5, 1>(stream, job) : convolve<T, 5, 2>(stream, job);
    default:
        return steps_by_one ? convolve<T, 7, 1>(stream, job) : convolve<T, 7, 2>(stream, job);
    }
}

} // namespace

bool sn_cuda_tensor_cores_take_depthwise(const sn_cuda_depthwise_job *job) {
    const sn_cuda_window &window = job->window;
    int size = window.kernel[0];
    int64_t step = SN_MAX(llabs(job->input.strides[2]), llabs(job->input.strides[3]));
    return sn_dtype_is_half(job->output.dtype) && (size == 3 || size == 5 || size == 7) &&
           window.kernel[1] == size && window.strides[0] <= 2 &&
           window.strides[1] == window.strides[0] && window.dilations[0] == 1 &&
           window.dilations[1] == 1 && is_wide(job->output, 1) && is_wide(job->input, 1) &&
           is_wide(job->residual, 1) && step < SN_CUDA_MAX_ITEMS / 64 &&
           sn_tensor_count(&job->output) / 8 < SN_CUDA_MAX_ITEMS;
}

snug_status sn_cuda_depthwise_on_tensor_cores(snug_stream stream,
                                              const sn_cuda_depthwise_job *job) {
    return job->output.dtype == SNUG_FLOAT16 ? convolve_any<__half>(stream, *job)
                                             : convolve_any<__nv_bfloat16>(stream, *job);
}
