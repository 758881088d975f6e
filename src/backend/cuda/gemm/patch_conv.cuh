/* The sizes of Hopper's direct convolution, for its kernel and for the heuristic. */
#pragma once

#include "backend/cuda/gemm/tile.cuh"

constexpr int patch_depth = 32; /* input channels in a stage */
constexpr int patch_pixel_bytes = 2 * patch_depth;

/* A tile of the output is one or two products of 64 pixels: squares of 8 x 8 side by side, or for
 * a plain GEMM, runs of its rows. Its patch of the input has a plane for the even columns and one
 * for the odd ones if the stride is 2, so that each tap reads neighbours. */
struct PatchShape {
    int window;
    int stride;
    int products;
    int tile_height;
    int tile_width;
    int height; /* this and the next two are a plane's */
    int width;
    int plane_bytes;

    __host__ __device__ constexpr PatchShape(int size, int step)
        : window(size), stride(step), products(2 / step), tile_height(size == 1 ? 1 : 8),
          tile_width(64 * products / tile_height), height((tile_height - 1) * step + size),
          width(tile_width + (size - 1) / step),
          plane_bytes((height * width * patch_pixel_bytes + 511) / 512 * 512) {
    }

    __host__ __device__ constexpr int stage_bytes() const {
        return stride * plane_bytes;
    }
};

struct PatchSize {
    PatchShape shape;
    int64_t chunks;
    int64_t tiles_across;
    int64_t tiles_down;
    int64_t tiles;
    int columns = 0; /* of a block; 0 if the kernel cannot take this */
    int64_t column_tiles = 0;
    int stages = 0;

    /* For a direct window, and operands that make whole vectors. */
    PatchSize(const sn_cuda_gemm &gemm, const GemmSize &size, const Chip &chip);

    /* In nanoseconds, on an H200. Infinite if the kernel cannot take this. */
    double time(const Chip &chip) const;

    int64_t filter_bytes() const {
        return chunks * shape.window * shape.window * columns * patch_pixel_bytes;
    }
};

snug_status launch_patch_conv(snug_stream stream, const sn_cuda_gemm &gemm, const Gemm &plain);
