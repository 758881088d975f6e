/* How a convolution becomes a GEMM, and how that is cut into tiles.
 *
 * A row of the left operand is the window of one output pixel, tap after tap, and a row of the
 * right operand is a filter. A block computes a tile of the output, and takes both operands through
 * shared memory in steps of 128 bytes a row. Up to eight blocks of a cluster may share a tile's
 * depth. */
#pragma once

#include "backend/cuda/common/launch.cuh"
#include "backend/cuda/gemm/gemm.h"

constexpr int step_bytes = 128;
constexpr int step_vectors = step_bytes / 16;
constexpr int most_split_bits = 3;

/* Shared memory begins with barriers, and the stages must be aligned to this. */
constexpr int header_bytes = 1024;

/* Without asynchronous copies, one step waits in registers while another is multiplied. */
constexpr int turing_stages = 2;

enum class Mainloop {
    vectors,
    ragged,     /* takes channels that make no whole vectors */
    tma,        /* Hopper's TMA unit, here and below */
    persistent, /* and a block takes many tiles */
};

struct TileShape {
    int rows;
    int columns;
    int stages;    /* steps that shared memory holds */
    int occupancy; /* blocks for which a multiprocessor is to have registers */
    Mainloop mainloop;

    /* A kernel with a chain is a long one, so only some shapes have such a twin. A persistent
     * block has too few warps to interpret one, so it leaves that to a second kernel. */
    constexpr bool takes_chains() const {
        return columns == 64 || mainloop == Mainloop::persistent;
    }

    constexpr size_t stage_bytes() const {
        return size_t(rows + columns) * step_bytes;
    }

    /* The sums pass through the same memory afterwards, in rows with a margin. */
    constexpr size_t shared_bytes(int64_t steps, const Chip &chip) const {
        int64_t held = SN_MIN(steps, chip.has_async_copies ? stages : turing_stages);
        return header_bytes + SN_MAX(held * stage_bytes(), rows * (columns + 8) * sizeof(float));
    }
};

constexpr TileShape tile_shapes[] = {
    {64, 32, 8, 4, Mainloop::vectors},     {64, 64, 6, 3, Mainloop::vectors},
    {128, 32, 4, 3, Mainloop::vectors},    {128, 64, 4, 2, Mainloop::vectors},
    {128, 128, 3, 2, Mainloop::vectors},   {64, 32, 4, 3, Mainloop::ragged},
    {64, 32, 8, 3, Mainloop::tma},         {64, 64, 6, 3, Mainloop::tma},
    {64, 128, 4, 2, Mainloop::tma},        {128, 64, 4, 2, Mainloop::tma},
    {128, 64, 7, 1, Mainloop::persistent}, {128, 128, 5, 1, Mainloop::persistent},
};
constexpr int tile_shape_count = SN_COUNT_OF(tile_shapes);
constexpr int first_tma_shape = 6;
constexpr int first_persistent_shape = 10;

/* A configuration's number, taken apart. */
struct Configuration {
    int shape;
    int split_bits;

    static Configuration from_number(int number) {
        return {number / (most_split_bits + 1), number % (most_split_bits + 1)};
    }

    int number() const {
        return shape * (most_split_bits + 1) + split_bits;
    }
};

/* After those of the tiles come the direct convolution and its form for Hopper. */
constexpr int direct_configuration = tile_shape_count * (most_split_bits + 1);
constexpr int patch_configuration = direct_configuration + 1;

/* The GEMM of one group. */
struct GemmSize {
    int64_t rows;
    int64_t columns;
    int64_t channels; /* of a tap */
    int64_t depth;
    int64_t steps;
    int64_t tma_steps;       /* if each tap takes whole steps */
    int64_t short_tma_steps; /* those of a window that its channels do not fill */
    bool has_wide_operands;
    bool has_wide_output;

    explicit GemmSize(const sn_cuda_gemm &gemm) {
        const sn_cuda_gemm_axis *axes = gemm.axes;
        int vector_bits = gemm.operand_dtype == SNUG_FLOAT32 ? 2 : 3; /* 16 bytes of elements */
        int64_t vector_mask = (1 << vector_bits) - 1;
        auto steps_for = [&](int64_t elements) {
            return sn_divide_up((elements + vector_mask) >> vector_bits, step_vectors);
        };
        int64_t residual_pitch = gemm.has_residual ? gemm.residual_pitch : 0;
        int64_t gaps = gemm.output_gaps[0] | gemm.output_gaps[1];
        rows = gemm.batch * axes[0].output * axes[1].output;
        columns = gemm.output_channels / gemm.groups;
        channels = gemm.input_channels / gemm.groups;
        depth = channels * axes[0].kernel * axes[1].kernel;
        steps = steps_for(depth);
        tma_steps = steps_for(channels) * axes[0].kernel * axes[1].kernel;
        bool is_short = (channels & ((step_vectors << vector_bits) - 1)) != 0 && depth > channels;
        short_tma_steps = is_short ? axes[0].kernel * axes[1].kernel : 0;
        has_wide_operands = ((channels | gemm.input_pitch) & vector_mask) == 0;
        has_wide_output =
            ((columns | gemm.output_pitch | residual_pitch | gaps) & vector_mask) == 0;
    }
};

/* False if the configuration does not exist, or cannot solve this on the current device. */
bool can_solve(const sn_cuda_gemm &gemm, Configuration configuration);

/* The parts of that which concern the TMA unit, on a GPU that has one, and persistent blocks. */
bool tma_can_feed(const sn_cuda_gemm &gemm);
bool can_be_persistent(const sn_cuda_gemm &gemm);

/* What the kernel is given. Offsets in the input and the weights fit in an int. */
struct Gemm {
    sn_cuda_gemm_tensors tensors;
    sn_activation activation;
    sn_residual_use residual_use;
    int output_channels; /* of all groups */
    bool is_float_result;
    bool has_wide_operands;
    int rows;
    int columns;
    int depth;
    int steps;
    int split_bits;
    sn_divisor column_tiles;
    sn_divisor channels;
    sn_divisor kernel_width;
    sn_divisor output_width;
    sn_divisor output_height;
    int height;
    int width;
    int strides[2];
    int dilations[2];
    int pads[2];
    int input_pitch;
    bool has_gaps;
    int64_t output_gaps[2];
    sn_divisor spread_channels;
    sn_divisor spread_across;
    int64_t spread_pitches[2];
    int64_t output_pitch;
    int64_t residual_pitch;
    bool spread_moves_windows;
    sn_layer_norm_use norm;
    int normed_parts;
    float normed_share; /* of an element in its row's mean */
    sn_chain chain;

    /* In an output with gaps, a result lies at the sum of these two, in elements. */

    __device__ int64_t row_at(int row) const {
        uint32_t lines = quotient(row, output_width);
        return row * output_pitch + lines * output_gaps[1] +
               quotient(lines, output_height) * output_gaps[0];
    }

    __device__ int64_t column_at(uint32_t channel) const {
        int own = peel(channel, spread_channels);
        int across = peel(channel, spread_across);
        return channel * spread_pitches[0] + across * spread_pitches[1] + own;
    }
};

/* The epilogue reads these last of all, when a trip to memory would hold everything up. */
__device__ inline void prefetch_affine(const Gemm &job, int channel, int channels, int thread) {
    int at = channel + thread / 2 * 32;
    if (job.tensors.affine != nullptr && at < min(channel + channels, job.output_channels)) {
        const float *terms = job.tensors.affine + at;
        bool has_shifts = sn_chain_is_empty(&job.chain);
        prefetch_to_l1(has_shifts ? terms + thread % 2 * job.output_channels : terms);
    }
}

/* A larger grid must not prefetch. Its stride could wrap to zero in the loop below, which would
 * then never end; and it pushes the weights out of the cache long before they are wanted. */
constexpr int64_t most_prefetching_blocks = 1 << 15;
constexpr uint32_t prefetched_line = 128;

static_assert(most_prefetching_blocks * block_threads * prefetched_line <= INT32_MAX);

/* Each block asks for its share of the next layer's weights. */
__device__ inline void prefetch_upcoming(const Gemm &job, int thread, int threads) {
    const char *start = static_cast<const char *>(job.tensors.upcoming);
    uint32_t blocks = gridDim.x * gridDim.y * gridDim.z;
    uint32_t block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
#pragma unroll 1
    for (uint32_t at = (block * threads + thread) * prefetched_line;
         at < job.tensors.upcoming_bytes; at += blocks * threads * prefetched_line) {
        prefetch_to_l2(start + at);
    }
}

/* A block's part of the work. */
struct TilePlace {
    int row;
    int column;
    int group;
    int first_step;
    int steps;
};

using StepRow = uint4[step_vectors];

template <int Index> struct Tile {
    static constexpr int rows = tile_shapes[Index].rows;
    static constexpr int columns = tile_shapes[Index].columns;
    static constexpr int stages = is_turing ? turing_stages : tile_shapes[Index].stages;
    static constexpr int occupancy = is_turing ? 2 : tile_shapes[Index].occupancy;
    static constexpr bool is_ragged = tile_shapes[Index].mainloop == Mainloop::ragged;
    template <typename T>
    static constexpr bool chains = sizeof(T) == 2 && tile_shapes[Index].takes_chains();

    struct Stage {
        StepRow windows[rows];
        StepRow filters[columns];
    };

    __device__ static TilePlace place(const Gemm &job) {
        uint32_t row_tile = blockIdx.x;
        int column_tile = peel(row_tile, job.column_tiles);
        int first = job.steps * int(blockIdx.y) >> job.split_bits;
        int end = job.steps * int(blockIdx.y + 1) >> job.split_bits;
        return {int(row_tile) * rows, column_tile * columns, int(blockIdx.z), first, end - first};
    }
};

/* For the shapes from first_tma_shape on. */
snug_status launch_tma_gemm(snug_stream stream, const sn_cuda_gemm &gemm, int shape,
                            const Gemm &job);

/* A block for each tile. If those are too many to prefetch, the job is told not to. */
inline Grid grid_of_tiles(const TileShape &shape, Gemm &job, int64_t groups, int threads) {
    int split = 1 << job.split_bits;
    int64_t tiles = sn_divide_up(job.rows, shape.rows) * job.column_tiles.value;
    if (tiles * split * groups > most_prefetching_blocks) {
        job.tensors.upcoming_bytes = 0;
    }
    return {dim3(unsigned(tiles), split, unsigned(groups)), dim3(threads),
            shape.shared_bytes(sn_divide_up(job.steps, split), current_chip()), split > 1};
}
