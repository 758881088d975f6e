/* How the first kernel of an inverted bottleneck lays out its work and its shared memory. */
#pragma once

#include "backend/cuda/fused/projection.cuh"

/* The weights of a larger window take more registers. */
constexpr int most_bottleneck_warps(int window) {
    return window == 3 ? 16 : 12;
}

/* A kernel has one of these two kinds of activation, after both layers. */

inline bool has_only_silu(const sn_cuda_bottleneck_job &job) {
    return job.depthwise.activation.code == SN_CODE_SILU &&
           (job.depth == 0 || job.expansion.activation.code == SN_CODE_SILU);
}

inline bool has_only_ramps(const sn_cuda_bottleneck_job &job) {
    return SteppedActivation::of(job.expansion.activation).is_ramp() &&
           SteppedActivation::of(job.depthwise.activation).is_ramp();
}

/* A unit of the output is a strip of 16 pixels, less those whose windows reach beyond its inputs.
 * A narrow picture loses none, since its lines are taken as rings, with masks for the padding. Of
 * very narrow ones, a unit has two images side by side. */
struct StripShape {
    int images;
    int width;
    bool is_ring;

    explicit StripShape(const sn_cuda_bottleneck_job &job) {
        const sn_cuda_fused_shape &shape = job.shape;
        auto fits_in = [&](int pixels) {
            return shape.output_size[1] <= pixels && shape.input_size[1] <= pixels * shape.stride;
        };
        images = shape.images > 1 && job.projection.columns == 0 && fits_in(unit_side / 2) ? 2 : 1;
        is_ring = fits_in(unit_side);
        width = is_ring ? unit_side / images : unit_side - (shape.window - 1) / shape.stride;
    }
};

/* Offsets count vectors. The expansion's weights come first. The patch has a plane for each of a
 * thread's pixels, and a line of a plane has that pixel of each of a warp's 8 groups of threads. */
struct BottleneckMemory {
    int input_pitch;
    int results_pitch;
    int plane;
    int patch_at;
    int projection_at;
    int results_at; /* or, where there is no projection, each band's sums */
    int vectors;

    BottleneckMemory(const sn_cuda_bottleneck_job &job, const sn_cuda_bottleneck_tiling &tiling) {
        const sn_cuda_fused_shape &shape = job.shape;
        int channels = tiling.groups * unit_side;
        int rows = tiling.bands * tiling.rows;
        int lines = SN_MIN((rows - 1) * shape.stride + shape.window, shape.input_size[0]);
        int columns = int(sn_round_up(job.projection.columns, unit_side));
        input_pitch = padded_vectors(job.depth > 0 ? job.depth : channels);
        results_pitch = padded_vectors(channels);
        plane = lines * 8 * input_pitch;
        patch_at = job.depth > 0 ? channels * input_pitch : 0;
        projection_at = patch_at + 2 * shape.stride * plane;
        results_at = projection_at + columns * results_pitch;
        vectors = results_at +
                  (columns > 0 ? rows * unit_side * results_pitch : tiling.bands * channels / 4);
    }
};
