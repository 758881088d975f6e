/* The GEMM on bytes, with a block for each tile. All threads copy the windows and the weights into
 * a ring of stages, where the padding gets the input's zero point, and all of them multiply. Two
 * blocks share a multiprocessor, so that one's epilogue overlaps the other's products. Hopper has
 * two faster kernels, for the layers that its TMA unit can feed. */
#include <algorithm>

#include "backend/cuda/quantized/byte_epilogue.cuh"
#include "backend/cuda/quantized/byte_products.cuh"
#include "backend/cuda/quantized/persistent_job.cuh"
#include "backend/cuda/quantized/small_bytes.cuh"

namespace {

constexpr int rows_per_copy = block_threads / byte_step_vectors;

template <int Rows, int Columns, int Stages> struct ByteTile {
    static constexpr int rows = Rows;
    static constexpr int columns = Columns;
    static constexpr int stages = Stages;
    static constexpr int warps_down = Rows / 16;
    static constexpr int fragments = Columns / 8 * warps_down / (block_threads / warp_threads);
    static constexpr int pitch = Columns + 8; /* of the staged sums, which spreads their banks */

    struct ByteStage {
        ByteRow windows[Rows];
        ByteRow filters[Columns];
    };

    static size_t shared_bytes(int steps) {
        return std::max(std::min(steps, Stages) * sizeof(ByteStage),
                        Rows * pitch * sizeof(uint32_t));
    }
};

struct BytePlace {
    int group;
    int column;
    uint32_t row;
};

/* A thread copies the same vector of every 32nd row. Past the last row or column it repeats that.
 */
template <typename Tile> struct ByteLoader {
    static constexpr int copies = Tile::rows / rows_per_copy;

    const ByteJob &job;
    const BytePlace &place;
    int line = int(threadIdx.x) / byte_step_vectors;
    int vector = int(threadIdx.x) % byte_step_vectors;
    uint32_t padding = 0;
    const uint8_t *corners[copies];
    int tops[copies];
    int lefts[copies];

    __device__ ByteLoader(const ByteJob &work, const BytePlace &tile) : job(work), place(tile) {
        UNROLLED_FOR(copy, copies) {
            uint32_t row = min(place.row + copy * rows_per_copy + line, job.rows - 1);
            const OutputPixel at = job.is_packed ? OutputPixel(row) : OutputPixel(job, row);
            tops[copy] = at.y * job.window.strides[0] - job.window.pads[0];
            lefts[copy] = at.x * job.window.strides[1] - job.window.pads[1];
            corners[copy] = static_cast<const uint8_t *>(job.input.data) +
                            place.group * job.group_step + at.image * job.input.image +
                            tops[copy] * job.input.row + lefts[copy] * job.input.pixel;
        }
    }

    __device__ void start_filters(typename Tile::ByteStage &stage, int step) const {
        int at = step * byte_step_vectors + vector;
        bool exists = at < job.depth_vectors;
        UNROLLED_FOR(copy, Tile::columns / rows_per_copy) {
            int row = copy * rows_per_copy + line;
            int column = place.group * job.columns + min(place.column + row, job.columns - 1);
            const uint4 *weights = static_cast<const uint4 *>(job.weights);
            start_copy(&stage.filters[row][vector ^ line % 8],
                       weights + int64_t(column) * job.depth_vectors + (exists ? at : 0), exists);
        }
    }

    __device__ void start_windows(typename Tile::ByteStage &stage, int step) const {
        uint32_t tap = step * byte_step_vectors + vector;
        bool exists = tap < uint32_t(job.depth_vectors);
        int channel = peel(tap, job.vectors_per_tap) * SN_BYTE_VECTOR;
        int across = peel(tap, job.kernel_width) * job.window.dilations[1];
        int down = int(tap) * job.window.dilations[0];
        int64_t offset = down * job.input.row + across * job.input.pixel + channel;
        UNROLLED_FOR(copy, copies) {
            uint4 *to = &stage.windows[copy * rows_per_copy + line][vector ^ line % 8];
            if (exists && uint32_t(tops[copy] + down) < uint32_t(job.input.height) &&
                uint32_t(lefts[copy] + across) < uint32_t(job.input.width)) {
                start_copy(to, corners[copy] + offset, true);
            } else {
                *to = {padding, padding, padding, padding};
            }
        }
    }
};

template <typename Tile>
__device__ void prefetch_residual(const ByteJob &job, const BytePlace &place) {
    uint32_t row = place.row + threadIdx.x % Tile::rows;
    int size = job.residual_grid.is_used ? 1 : 2;
    int byte = int(threadIdx.x) / Tile::rows * 128;
    if (job.residual.data != nullptr && job.is_flat && row < job.rows &&
        byte < min(Tile::columns, job.columns - place.column) * size &&
        job.residual.dtype != SNUG_FLOAT32) {
        int64_t first = row * job.residual.pixel + place.group * job.columns + place.column;
        prefetch_to_l2(static_cast<const char *>(job.residual.data) + first * size + byte);
    }
}

/* Leaves the tile's sums in shared memory. */
template <sn_code_format Format, typename Tile>
__device__ void multiply_tile(const ByteJob &job, const BytePlace &place) {
    auto *stages = shared_memory<typename Tile::ByteStage>();
    int steps = (job.depth_vectors + byte_step_vectors - 1) / byte_step_vectors;
    int ahead = min(steps, Tile::stages - 1);
    ByteLoader<Tile> loader(job, place);
#pragma unroll 1
    for (int step = 0; step < ahead; step++) {
        loader.start_filters(stages[step], step);
    }
    await_inputs();
    loader.padding = uint8_t(input_zero_of(job)) * 0x01010101U;
#pragma unroll 1
    for (int step = 0; step < Tile::stages - 1; step++) {
        if (step < ahead) {
            loader.start_windows(stages[step], step);
        }
        batch_copies();
    }
    prefetch_residual<Tile>(job, place);

    int warp = __shfl_sync(~0U, int(threadIdx.x) / warp_threads, 0);
    int first_row = warp % Tile::warps_down * 16;
    int first_column = warp / Tile::warps_down * Tile::fragments * 8;
    ByteSum<Format> sums[Tile::fragments][4] = {};
    /* In the smallest tile a warp's own instruction is as quick, and has less to wait for. */
    constexpr bool by_warpgroup = has_warpgroups && (Tile::rows > 64 || Format == SN_FORMAT_FP8);
#pragma unroll 1
    for (int step = 0, now = 0, last = Tile::stages - 1; step < steps; step++) {
        finish_batches<Tile::stages - 2>();
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
        if constexpr (by_warpgroup) {
            publish_stores();
            __syncthreads();
            pin(sums);
            start_warpgroup<Code<Format>>(sums, stages[now].windows + first_row / 64 * 64,
                                          stages[now].filters + first_column);
        }
#endif
        if constexpr (!by_warpgroup) {
            __syncthreads();
        }
        if (step + Tile::stages - 1 < steps) {
            loader.start_windows(stages[last], step + Tile::stages - 1);
            loader.start_filters(stages[last], step + Tile::stages - 1);
        }
        batch_copies();
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
        if constexpr (by_warpgroup) {
            await_warpgroup<0>();
            pin(sums);
        }
#endif
        if constexpr (!by_warpgroup) {
            multiply_by_warp<Format>(sums, stages[now].windows + first_row,
                                     stages[now].filters + first_column);
        }
        last = now;
        now = now == Tile::stages - 1 ? 0 : now + 1;
    }
    __syncthreads();
    int lane = int(threadIdx.x) % warp_threads;
    uint32_t *own = shared_memory<uint32_t>() + (first_row + lane / 4) * Tile::pitch +
                    first_column + lane % 4 * 2;
    UNROLLED_FOR(part, 2 * Tile::fragments) {
        uint2 pair;
        memcpy(&pair, &sums[part / 2][part % 2 * 2], sizeof pair);
        *reinterpret_cast<uint2 *>(own + part % 2 * 8 * Tile::pitch + part / 2 * 8) = pair;
    }
    __syncthreads();
}

template <bool IsFp8, typename Tile>
__device__ void finish_tile(const ByteJob &job, const BytePlace &place) {
    constexpr int runs = Tile::columns / run_length;
    constexpr int rows_at_once = block_threads / runs;
    int within = int(threadIdx.x) % runs * run_length;
    uint32_t row = place.row + threadIdx.x / runs;
    uint32_t end = min(place.row + Tile::rows, job.rows);
    if (place.column + within >= job.columns || row >= end) {
        return;
    }
    ByteEpilogue<IsFp8> epilogue(job, place.group, place.column + within);
    epilogue.take_input_coding(input_zero_of(job));
    const uint32_t *staged = shared_memory<uint32_t>() + threadIdx.x / runs * Tile::pitch + within;
    bool fetches = epilogue.fetches_ahead();
    uint4 next = fetches ? epilogue.fetch(row) : uint4{};
#pragma unroll 1
    for (; row < end; row += rows_at_once, staged += rows_at_once * Tile::pitch) {
        uint4 fetched = next;
        if (fetches && row + rows_at_once < end) {
            next = epilogue.fetch(row + rows_at_once);
        }
        uint4 low = reinterpret_cast<const uint4 *>(staged)[0];
        uint4 high = reinterpret_cast<const uint4 *>(staged)[1];
        uint32_t sums[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
        epilogue.finish(sums, place.group, row, fetched);
    }
}

template <sn_code_format Format, typename Tile>
__global__ void __launch_bounds__(block_threads, Tile::columns > 64 ? 2 : 3)
    byte_gemm_kernel(const __grid_constant__ ByteJob job) {
    if constexpr (has_warpgroups || Format != SN_FORMAT_FP8) {
        uint32_t tile = blockIdx.x;
        BytePlace place;
        place.column = peel(tile, job.column_tiles) * Tile::columns;
        place.group = peel(tile, job.group_count);
        place.row = tile * Tile::rows;
        multiply_tile<Format, Tile>(job, place);
        finish_tile<Format == SN_FORMAT_FP8, Tile>(job, place);
    }
}

template <typename Tile> int64_t tile_count(const ByteJob &job) {
    return sn_divide_up(job.rows, Tile::rows) * sn_divide_up(job.columns, Tile::columns) *
           job.groups;
}

template <typename Tile> snug_status launch_tiles(snug_stream stream, ByteJob &job) {
    if (tile_count<Tile>(job) > INT32_MAX) {
        return sn_fail(SNUG_UNSUPPORTED, "the quantised layer is too large for one launch");
    }
    job.column_tiles = sn_divisor_of(sn_divide_up(job.columns, Tile::columns));
    auto steps = int(sn_divide_up(job.depth_vectors, byte_step_vectors));
    const Grid grid = {dim3(unsigned(tile_count<Tile>(job))), dim3(block_threads),
                       Tile::shared_bytes(steps)};
    return with_format(job.format, [&](auto format) {
        return launch(byte_gemm_kernel<decltype(format)::value, Tile>, grid, stream, job);
    });
}

using WideTile = ByteTile<128, 128, 3>;
using MiddleTile = ByteTile<128, 64, 3>;
using SmallTile = ByteTile<64, 32, 6>;

/* The largest tile that has no idle half and gives every multiprocessor work. */
snug_status launch_best_tiles(snug_stream stream, ByteJob &job) {
    int multiprocessors = current_chip().multiprocessors;
    bool fills_wide = job.columns % 128 == 0 || job.columns % 128 > 64 || job.columns > 512;
    if (fills_wide && tile_count<WideTile>(job) >= multiprocessors) {
        return launch_tiles<WideTile>(stream, job);
    }
    return job.columns > 32 && 2 * tile_count<MiddleTile>(job) >= multiprocessors
               ? launch_tiles<MiddleTile>(stream, job)
               : launch_tiles<SmallTile>(stream, job);
}

int depth_vectors_of(const sn_cuda_byte_layer &layer) {
    int64_t taps = int64_t(layer.window.kernel[0]) * layer.window.kernel[1];
    return int(sn_divide_up(taps * layer.channels, SN_BYTE_VECTOR));
}

/* The bounds of an integer output serve as its clamp. */
void merge_clamp(ByteJob &job) {
    sn_activation &activation = job.activation;
    ByteGrid &grid = job.output_grid;
    bool is_relu = activation.code == SN_CODE_RELU;
    if (grid.is_used && job.format != SN_FORMAT_FP8 && !job.is_late &&
        (is_relu || activation.code == SN_CODE_CLIP)) {
        float low = is_relu ? 0 : activation.b * grid.inverse;
        float high = is_relu ? INFINITY : activation.c * grid.inverse;
        low = std::clamp(low, grid.lowest, grid.highest);
        grid.highest = std::clamp(high, grid.lowest, grid.highest);
        grid.lowest = low;
        activation.code = SN_CODE_NONE;
    }
}

} // namespace

size_t sn_cuda_byte_layer_workspace(const sn_cuda_byte_layer *layer) {
    if (layer->weight_zeros == nullptr && layer->channels % SN_BYTE_VECTOR == 0 &&
        layer->input.channel == 1 && is_aligned(layer->input, SN_BYTE_VECTOR)) {
        return 0;
    }
    size_t row = size_t(depth_vectors_of(*layer)) * SN_BYTE_VECTOR + sizeof(int32_t);
    return size_t(sn_cuda_pixel_count(&layer->output)) * layer->groups * row;
}

ByteJob byte_job_of(const sn_cuda_byte_layer &layer) {
    ByteJob job = {layer};
    bool has_residual = job.residual.data != nullptr;
    job.rows = uint32_t(sn_cuda_pixel_count(&job.output));
    job.depth_vectors = depth_vectors_of(job);
    job.group_step = job.channels;
    job.output_width = sn_divisor_of(job.output.width);
    job.output_height = sn_divisor_of(job.output.height);
    job.group_count = sn_divisor_of(job.groups);
    job.inner_grid = grid_of(job.inner);
    job.residual_grid = grid_of(job.residual_coding);
    job.output_grid = grid_of(job.output_coding);
    job.is_flat = is_flat(job.output) && (!has_residual || is_flat(job.residual));
    job.has_vectors = job.columns % run_length == 0 && is_aligned(job.output, run_length) &&
                      (!has_residual || is_aligned(job.residual, run_length));
    merge_clamp(job);
    return job;
}

snug_status sn_cuda_run_byte_layer(snug_stream stream, const sn_cuda_byte_layer *layer,
                                   void *workspace) {
    ByteJob job = byte_job_of(*layer);
    SN_TRY(workspace != nullptr ? pack_byte_windows(stream, job, workspace) : SNUG_OK);
    job.vectors_per_tap = sn_divisor_of(job.channels / SN_BYTE_VECTOR);
    job.kernel_width = sn_divisor_of(job.window.kernel[1]);
    return suits_persistent_blocks(job) ? run_persistent_bytes(stream, job)
           : suits_small_blocks(job)    ? run_small_bytes(stream, job)
                                        : launch_best_tiles(stream, job);
}
