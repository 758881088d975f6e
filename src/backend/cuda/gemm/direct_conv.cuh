/* The sizes of a direct convolution, for its kernel and for the heuristic. */
#pragma once

#include "backend/cuda/gemm/tile.cuh"

constexpr int direct_side = 16;  /* a block computes a square of pixels */
constexpr int direct_depth = 32; /* input channels in a stage; fewer make reading slow */
constexpr int direct_vectors = direct_depth / 8;
constexpr int direct_stages = 2;
constexpr int direct_most_channels = 64; /* of the output */

__host__ __device__ constexpr int direct_patch_side(int window, int stride) {
    return (direct_side - 1) * stride + window;
}

/* Rounded up to a quarter of the banks more than a multiple of all. */
__host__ __device__ constexpr int direct_plane_vectors(int vectors) {
    return (vectors + 5) / 8 * 8 + 2;
}

__host__ __device__ constexpr size_t direct_stage_bytes(int window, int stride, int columns) {
    int side = direct_patch_side(window, stride);
    return sizeof(uint4) * direct_vectors *
           size_t(direct_plane_vectors(side * side) +
                  direct_plane_vectors(window * window * columns));
}

/* Such a GEMM's rows are taken as a picture that is one block wide. */
inline bool is_plain_gemm(const sn_cuda_gemm &gemm) {
    auto is_unit = [](const sn_cuda_gemm_axis &axis) {
        return axis.input == 1 && axis.output == 1 && axis.kernel == 1 && axis.stride == 1 &&
               axis.pad_begin == 0;
    };
    return is_unit(gemm.axes[0]) && is_unit(gemm.axes[1]) &&
           (gemm.output_gaps[0] | gemm.output_gaps[1]) == 0;
}

inline bool has_direct_window(const sn_cuda_gemm &gemm) {
    const sn_cuda_gemm_axis &down = gemm.axes[0];
    const sn_cuda_gemm_axis &across = gemm.axes[1];
    bool is_3x3 = down.kernel == 3 && down.stride <= 2 && down.dilation * across.dilation == 1;
    bool is_1x1 = is_plain_gemm(gemm) && gemm.output_channels <= 16;
    return (is_3x3 || is_1x1) && across.kernel == down.kernel && across.stride == down.stride &&
           gemm.groups == 1 && sn_dtype_is_half(gemm.dtype);
}

/* The input channels must also make whole vectors. */
inline bool suits_direct_conv(const sn_cuda_gemm &gemm) {
    return has_direct_window(gemm) &&
           gemm.output_channels * gemm.axes[0].stride <= direct_most_channels;
}

struct DirectSize {
    int window;
    int stride;
    int columns; /* of a block */
    int64_t chunks;
    int64_t column_tiles;
    int64_t tiles_across;
    int64_t tiles_down;
    int64_t blocks;

    explicit DirectSize(const sn_cuda_gemm &gemm)
        : window(int(gemm.axes[0].kernel)), stride(int(gemm.axes[0].stride)),
          columns(gemm.output_channels <= 16 ? 16 : 32),
          chunks(sn_divide_up(gemm.input_channels, direct_depth)),
          column_tiles(sn_divide_up(gemm.output_channels, columns)),
          tiles_across(sn_divide_up(gemm.axes[1].output, direct_side)),
          tiles_down(window == 1 ? sn_divide_up(gemm.batch, direct_side * direct_side)
                                 : sn_divide_up(gemm.axes[0].output, direct_side)),
          blocks((window == 1 ? 1 : gemm.batch) * tiles_down * tiles_across * column_tiles) {
    }

    size_t shared_bytes() const {
        return SN_MIN(chunks, direct_stages) * direct_stage_bytes(window, stride, columns);
    }
};

snug_status launch_direct_conv(snug_stream stream, const sn_cuda_gemm &gemm, const Gemm &job);
