/* A GEMM as Hopper's TMA unit is told of it. */
#pragma once

#include "backend/cuda/common/tensor_map.cuh"
#include "backend/cuda/common/tma.cuh"
#include "backend/cuda/gemm/rounds.cuh"

/* A box has the rows of a tile, or its columns for the weights, and the elements of a step. */
static_assert(step_bytes == box_bytes);

/* Each is unrolled over a whole tile, so the rare ones are left to the other tiles. */
#define PERSISTENT_ACTIVATIONS                                                                     \
    SN_CODE_NONE, SN_CODE_RELU, SN_CODE_GELU, SN_CODE_SILU, SN_CODE_CLIP, SN_CODE_HARD_SWISH,      \
        SN_CODE_LEAKY_RELU, SN_CODE_GELU_TANH

/* A persistent block's warp has this many rows in each half of a tile. */
constexpr int warp_rows = 16;

/* Here a step lies within one tap. */
struct TmaGemm : Gemm {
    CUtensorMap input; /* a picture if `has_windows`, else a matrix */
    CUtensorMap weights;
    CUtensorMap residual; /* this and the next two for persistent blocks alone */
    CUtensorMap output;
    CUtensorMap half_input; /* as `input`, for tiles of half the height */
    int whole_row_tiles;    /* those that follow have half the height */
    bool has_windows;
    uint32_t tiles;
    int step_depth; /* in elements */
    sn_divisor steps_per_tap;
};

snug_status describe_tma_gemm(const sn_cuda_gemm &gemm, const TileShape &shape, TmaGemm &job);

snug_status launch_persistent_gemm(snug_stream stream, snug_dtype dtype, int shape,
                                   const TmaGemm &job);

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

/* True in one thread of the warp. The compiler knows that, and so keeps to uniform registers. */
__device__ inline bool is_elected() {
    uint32_t elected;
    asm volatile("{\n.reg .pred won;\nelect.sync _|won, 0xffffffff;\nselp.u32 %0, 1, 0, won;\n}"
                 : "=r"(elected));
    return elected != 0;
}

/* These two start the copies of a tile's steps, one after another. A step may take less time than
 * one thread needs for both, so each is run by a thread of its own. */

struct FilterCopies {
    const TmaGemm &job;
    int column;
    int channel;
    int tap_start; /* within the depth */

    __device__ FilterCopies(const TmaGemm &work, int first_column, uint32_t step)
        : job(work), column(first_column) {
        channel = peel(step, job.steps_per_tap) * job.step_depth;
        tap_start = int(step * job.channels.value);
    }

    __device__ int next_depth() {
        int depth = tap_start + channel;
        channel += job.step_depth;
        if (channel >= int(job.channels.value)) {
            channel = 0;
            tap_start += int(job.channels.value);
        }
        return depth;
    }

    /* `bytes` are those of the windows too. */
    __device__ void start(StepRow *to, Barrier &filled, int bytes) {
        filled.arrive_and_announce(bytes);
        start_box(to, job.weights, filled, next_depth(), column);
    }
};

struct WindowCopies {
    const TmaGemm &job;
    const CUtensorMap &map;
    int row;
    int left = 0;
    int top = 0;
    uint32_t image;
    int channel;
    int tap = 0; /* within a row of the window */
    int first_across = 0;
    int down = 0;

    __device__ WindowCopies(const TmaGemm &work, const CUtensorMap &input, int first_row,
                            int column, uint32_t step)
        : job(work), map(input), row(first_row), image(first_row) {
        channel = peel(step, job.steps_per_tap) * job.step_depth;
        if (!job.has_windows) {
            return;
        }
        left = peel(image, job.output_width) * job.strides[1] - job.pads[1];
        top = peel(image, job.output_height) * job.strides[0] - job.pads[0];
        tap = peel(step, job.kernel_width);
        down = int(step) * job.dilations[0];
        if (job.spread_moves_windows) {
            int pixel = int(quotient(column, job.spread_channels));
            down += 1 - pixel / 2;
            first_across = 1 - pixel % 2;
        }
    }

    __device__ void start(StepRow *to, Barrier &filled) {
        if (!job.has_windows) {
            start_box(to, map, filled, channel, row);
            channel += job.step_depth;
            return;
        }
        start_windows(to, map, filled, channel, left, top, int(image),
                      first_across + tap * job.dilations[1], down);
        channel += job.step_depth;
        if (channel >= int(job.channels.value)) {
            channel = 0;
            tap++;
        }
        if (tap == int(job.kernel_width.value)) {
            tap = 0;
            down += job.dilations[0];
        }
    }
};

#endif
