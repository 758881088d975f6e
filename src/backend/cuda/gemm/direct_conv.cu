/* Convolutions with few channels. An implicit GEMM would bring each pixel nine times, and fill
 * little of its steps and tiles. Here a block brings its patch of the picture once, 32 channels at
 * a time, and reads every tap's operand from there. */
#include "backend/cuda/gemm/direct_conv.cuh"

#include "backend/cuda/common/activation.cuh"
#include "backend/cuda/common/tensor_core.cuh"

namespace {

constexpr int warp_rows = 4;
constexpr int threads = direct_side / warp_rows * warp_threads;

struct DirectJob : Gemm {
    sn_divisor tiles_across;
    sn_divisor tiles_down;
    bool has_wide_output;
};

/* A warp has four rows of 16 pixels. Of each pixel, a thread has `run` neighbouring channels. */
template <typename T, int Size, int Stride, int Fragments> struct DirectTile {
    static constexpr int columns = 8 * Fragments;
    static constexpr int run = 2 * Fragments;
    static constexpr int taps = Size * Size;
    static constexpr int side = direct_patch_side(Size, Stride);

    /* Each has a plane for every eight channels. The margins put the planes in different banks. */
    struct DirectStage {
        uint4 patch[direct_vectors][direct_plane_vectors(side * side)];
        uint4 filters[direct_vectors][direct_plane_vectors(taps * columns)];
    };
    static_assert(sizeof(DirectStage) == direct_stage_bytes(Size, Stride, columns));

    const DirectJob &job;
    int column;
    int left; /* this and the next in the output */
    int top;
    uint32_t image;
    int lane = int(threadIdx.x) % warp_threads;
    int first_row = int(threadIdx.x) / warp_threads * warp_rows;
    float sums[warp_rows][Fragments][4] = {};

    /* With a stride of 2, a row's even pixels come first, so that each tap reads neighbours. */
    __device__ static int place_in_row(int x) {
        return Stride == 1 ? x : x / 2 + x % 2 * ((side + 1) / 2);
    }

    __device__ void start_patch(DirectStage &stage, int chunk) const {
        int plane = int(threadIdx.x) % direct_vectors;
        int channel = chunk * direct_depth + plane * 8;
        const T *input = static_cast<const T *>(job.tensors.input) + channel;
#pragma unroll 3
        for (int pixel = int(threadIdx.x) / direct_vectors; pixel < side * side;
             pixel += threads / direct_vectors) {
            uint32_t y = top * Stride - job.pads[0] + pixel / side;
            uint32_t x = left * Stride - job.pads[1] + pixel % side;
            uint32_t from = (image * job.height + y) * job.width + x;
            start_copy(&stage.patch[plane][pixel / side * side + place_in_row(pixel % side)],
                       input + from * job.input_pitch,
                       y < uint32_t(job.height) && x < uint32_t(job.width) &&
                           (Size > 1 || from < uint32_t(job.rows)) &&
                           uint32_t(channel) < job.channels.value);
        }
    }

    /* The filters are shuffled so that the columns which the tensor cores give a thread, a pair in
     * each fragment, are neighbouring channels. */
    __device__ void start_filters(DirectStage &stage, int chunk) const {
        int plane = int(threadIdx.x) % direct_vectors;
        int channel = chunk * direct_depth + plane * 8;
        const T *weights = static_cast<const T *>(job.tensors.weights) + channel;
#pragma unroll 1
        for (int at = int(threadIdx.x) / direct_vectors; at < taps * columns;
             at += threads / direct_vectors) {
            int own = at / taps;
            int slot = own % run / 2 * 8 + own / run * 2 + own % 2;
            start_copy(&stage.filters[plane][at % taps * columns + slot],
                       weights + (column * taps + at) * job.channels.value,
                       column + own < job.columns && uint32_t(channel) < job.channels.value);
        }
    }

    /* Takes two planes. Each row of the patch is read once for a column of taps, and serves all of
     * them. */
    __device__ void multiply(const DirectStage &stage, int plane) {
        UNROLLED_FOR(across, Size) {
            uint32_t filters[Size][Fragments / 2][4];
            UNROLLED_FOR(part, Size * Fragments / 2) {
                int down = part / (Fragments / 2);
                int pair = part % (Fragments / 2);
                int slot = pair * 16 + lane / 16 * 8 + lane % 8;
                load_matrices<false>(
                    filters[down][pair],
                    &stage.filters[plane + lane / 8 % 2][(down * Size + across) * columns + slot]);
            }
            UNROLLED_FOR(y, (warp_rows - 1) * Stride + Size) {
                uint32_t pixels[4];
                int start = (first_row * Stride + y) * side + place_in_row(across);
                load_matrices<false>(pixels, &stage.patch[plane + lane / 16][start + lane % 16]);
                add_row(pixels, filters, y);
            }
        }
    }

    __device__ void add_row(const uint32_t (&pixels)[4],
                            const uint32_t (&filters)[Size][Fragments / 2][4], int y) {
        UNROLLED_FOR(row, warp_rows) {
            int down = y - row * Stride;
            UNROLLED_FOR(fragment, down >= 0 && down < Size ? Fragments : 0) {
                const uint32_t *words = &filters[down][fragment / 2][fragment % 2 * 2];
                multiply_fragments<T>(sums[row][fragment], pixels, words[0], words[1]);
            }
        }
    }

    __device__ int own_channel() const {
        return column + lane % 4 * run;
    }

    /* Reads this thread's channels, and zeros if there is no such tensor. */
    template <typename Element>
    __device__ Floats<run> read(const Element *tensor, int64_t offset) const {
        Floats<run> values = {};
        if (tensor != nullptr && job.has_wide_output) {
            return load<run>(tensor + offset + own_channel());
        }
        UNROLLED_FOR(element, run) {
            if (tensor != nullptr && own_channel() + element < job.columns) {
                values[element] = float(tensor[offset + own_channel() + element]);
            }
        }
        return values;
    }

    __device__ void finish_pixel(Floats<run> values, int y, int x) const {
        int64_t line = int64_t(image) * job.output_height.value + y;
        int64_t pixel = line * job.output_width.value + x;
        if (Size == 1 && pixel >= job.rows) {
            return;
        }
        const Floats<run> residual =
            read(static_cast<const T *>(job.tensors.residual), pixel * job.residual_pitch);
        UNROLLED_FOR(element, run) {
            values[element] += job.residual_use == SN_RESIDUAL_EARLY ? residual[element] : 0;
        }
        activate<T>(values, job.activation);
        if (job.tensors.affine != nullptr) {
            scale_and_shift(values, read(job.tensors.affine, 0),
                            read(job.tensors.affine, job.columns));
        }
        join_late(values, residual, job.residual_use);
        T *to = static_cast<T *>(job.tensors.output) + pixel * job.output_pitch +
                line * job.output_gaps[1] + image * job.output_gaps[0] + own_channel();
        if (job.has_wide_output) {
            store(to, values);
            return;
        }
        UNROLLED_FOR(element, run) {
            if (own_channel() + element < job.columns) {
                to[element] = T(values[element]);
            }
        }
    }

    /* The loop over rows stays rolled, so that the activations are there only twice. Each turn
     * takes the first row's sums, and moves the others up. */
    __device__ void finish() {
        if (own_channel() >= job.columns) {
            return;
        }
        const Floats<run> bias = read(static_cast<const T *>(job.tensors.bias), 0);
        int end = min(top + first_row + warp_rows, int(job.output_height.value));
#pragma unroll 1
        for (int y = top + first_row; y < end; y++) {
            UNROLLED_FOR(half, 2) {
                Floats<run> values;
                UNROLLED_FOR(element, run) {
                    values[element] = sums[0][element / 2][half * 2 + element % 2] + bias[element];
                }
                int x = left + half * 8 + lane / 4;
                if (x < int(job.output_width.value)) {
                    finish_pixel(values, y, x);
                }
            }
            UNROLLED_FOR(at, (warp_rows - 1) * Fragments * 4) {
                int row = at / (Fragments * 4);
                sums[row][at / 4 % Fragments][at % 4] = sums[row + 1][at / 4 % Fragments][at % 4];
            }
        }
    }
};

template <typename T, int Size, int Stride, int Fragments>
__global__ void __launch_bounds__(threads, Fragments > 2 ? 3 : 4)
    direct_conv_kernel(const __grid_constant__ DirectJob job) {
    using Tile = DirectTile<T, Size, Stride, Fragments>;
    auto *stages = shared_memory<typename Tile::DirectStage>();
    uint32_t block = blockIdx.x;
    Tile tile = {job, peel(block, job.column_tiles) * Tile::columns,
                 peel(block, job.tiles_across) * direct_side,
                 peel(block, job.tiles_down) * direct_side, block};
    int chunks = (int(job.channels.value) + direct_depth - 1) / direct_depth;
    await_inputs();
#pragma unroll 1
    for (int chunk = -direct_stages; chunk < chunks; chunk++) {
        if (chunk >= 0) {
            finish_batches<direct_stages - 1>();
            __syncthreads();
            int channels = min(int(job.channels.value) - chunk * direct_depth, direct_depth);
#pragma unroll 1
            for (int plane = 0; plane * 8 < channels; plane += 2) {
                tile.multiply(stages[chunk % direct_stages], plane);
            }
        }
        int coming = chunk + direct_stages;
        if (coming < chunks) {
            __syncthreads();
            tile.start_patch(stages[coming % direct_stages], coming);
            tile.start_filters(stages[coming % direct_stages], coming);
        }
        batch_copies();
    }
    tile.finish();
}

using DirectKernel = void (*)(DirectJob);

template <typename T> DirectKernel kernel_for(const DirectSize &size) {
    bool is_narrow = size.columns == 16;
    if (size.window == 1) {
        return direct_conv_kernel<T, 1, 1, 2>;
    }
    if (size.stride == 1) {
        return is_narrow ? direct_conv_kernel<T, 3, 1, 2> : direct_conv_kernel<T, 3, 1, 4>;
    }
    return is_narrow ? direct_conv_kernel<T, 3, 2, 2> : direct_conv_kernel<T, 3, 2, 4>;
}

} // namespace

snug_status launch_direct_conv(snug_stream stream, const sn_cuda_gemm &gemm, const Gemm &plain) {
    const DirectSize size(gemm);
    DirectJob job = {plain, sn_divisor_of(size.tiles_across), sn_divisor_of(size.tiles_down),
                     GemmSize(gemm).has_wide_output};
    job.column_tiles = sn_divisor_of(size.column_tiles);
    if (size.window == 1) {
        job.width = direct_side;
        job.height = int(sn_divide_up(gemm.batch, direct_side));
        job.output_width = sn_divisor_of(job.width);
        job.output_height = sn_divisor_of(job.height);
    }
    const Grid grid = {dim3(unsigned(size.blocks)), dim3(threads), size.shared_bytes()};
    return launch(gemm.dtype == SNUG_FLOAT16 ? kernel_for<__half>(size)
                                             : kernel_for<__nv_bfloat16>(size),
                  grid, stream, job);
}
