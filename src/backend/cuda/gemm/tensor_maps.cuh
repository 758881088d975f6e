/* A GEMM as Hopper's TMA unit is told of it. */
#pragma once

#include "backend/cuda/common/tensor_map.cuh"
#include "backend/cuda/common/tma.cuh"
#include "backend/cuda/gemm/tile.cuh"

/* A box has the rows of a tile, or its columns for the weights, and the elements of a step. */
static_assert(step_bytes == box_bytes);

/* Each is unrolled over a whole tile, so the rare ones are left to the other tiles. */
#define PERSISTENT_ACTIVATIONS                                                                     \
    SN_CODE_NONE, SN_CODE_RELU, SN_CODE_GELU, SN_CODE_SILU, SN_CODE_CLIP, SN_CODE_HARD_SWISH,      \
        SN_CODE_LEAKY_RELU, SN_CODE_GELU_TANH

/* Here a step lies within one tap. */
struct TmaGemm : Gemm {
    CUtensorMap input; /* a picture if `has_windows`, else a matrix */
    CUtensorMap weights;
    CUtensorMap residual; /* this and the next for persistent blocks alone */
    CUtensorMap output;
    bool has_windows;
    uint32_t tiles;
    int step_depth; /* in elements */
    sn_divisor steps_per_tap;
};

snug_status describe_tma_gemm(const sn_cuda_gemm &gemm, const TileShape &shape, TmaGemm &job);

snug_status launch_persistent_gemm(snug_stream stream, snug_dtype dtype, int shape,
                                   const TmaGemm &job);

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

/* Starts the copies of one tile's steps. */
struct TmaProducer {
    const TmaGemm &job;
    int row;
    int column;
    int left;
    int top;
    uint32_t image;
    int shifts[2] = {}; /* of every tap, down and across */

    __device__ TmaProducer(const TmaGemm &work, int first_row, int first_column)
        : job(work), row(first_row), column(first_column), image(first_row) {
        left = peel(image, job.output_width) * job.strides[1] - job.pads[1];
        top = peel(image, job.output_height) * job.strides[0] - job.pads[0];
        if (job.spread_moves_windows) {
            int pixel = int(quotient(column, job.spread_channels));
            shifts[0] = 1 - pixel / 2;
            shifts[1] = 1 - pixel % 2;
        }
    }

    __device__ int depth_at(uint32_t step) const {
        int channel = peel(step, job.steps_per_tap) * job.step_depth;
        return int(step * job.channels.value) + channel;
    }

    /* Announces the windows too. */
    template <typename Stage>
    __device__ void start_filters(Stage &stage, Barrier &filled, int step) const {
        filled.arrive_and_announce(sizeof stage);
        start_box(stage.filters, job.weights, filled, depth_at(step), column);
    }

    template <typename Stage>
    __device__ void start_input(Stage &stage, Barrier &filled, uint32_t step) const {
        if (!job.has_windows) {
            start_box(stage.windows, job.input, filled, int(step) * job.step_depth, row);
            return;
        }
        int channel = peel(step, job.steps_per_tap) * job.step_depth;
        int across = peel(step, job.kernel_width) * job.dilations[1] + shifts[1];
        start_windows(stage.windows, job.input, filled, channel, left, top, int(image), across,
                      int(step) * job.dilations[0] + shifts[0]);
    }
};

#endif
