/* How the gated projection lays out its shared memory. */
#pragma once

#include "backend/cuda/fused/projection.cuh"

constexpr int gated_warps = 16;
constexpr int gated_threads = gated_warps * warp_threads;
constexpr int most_summing_rows = 16;

/* The sums of a unit, in vectors. */
constexpr int unit_vectors = unit_side * unit_side * sizeof(float) / 16;

/* Offsets count vectors. Two barriers come first. */
struct GatedMemory {
    int slice; /* channels of a block; this and the next are multiples of 16 */
    int hidden;
    int summing_rows; /* threads that add up each channel's sums */
    int biases_at;    /* the hidden ones, then those of the gates */
    int means_at;     /* then the hidden values, then the gates */
    int shares_at;    /* each block's part of the hidden values */
    int partial_at;
    int pixels_at;
    int weights_at;
    int first_at;
    int second_at;
    int received_at; /* the cluster's products; if many, they take the place of the last two */
    int vectors;

    GatedMemory(const sn_cuda_gated_projection_job &job, const sn_cuda_gated_tiling &tiling) {
        slice = int(sn_divide_up(job.projection.depth, tiling.splits * unit_side)) * unit_side;
        hidden = int(sn_round_up(job.hidden, unit_side));
        summing_rows =
            SN_MIN(SN_MIN(tiling.warps * warp_threads * 4 / slice, most_summing_rows), job.tiles);
        int pitch = padded_vectors(slice);
        int units = tiling.rows / unit_side * (tiling.columns / unit_side);
        int received = tiling.splits > 1 ? int(sn_round_up(units, tiling.splits)) : 0;
        biases_at = 1;
        means_at = biases_at + (hidden + slice) / 4;
        shares_at = means_at + (2 * slice + hidden) / 8;
        partial_at = shares_at + tiling.splits * hidden / 4;
        pixels_at = partial_at + summing_rows * slice / 4;
        weights_at = pixels_at + tiling.rows * pitch;
        first_at = weights_at + tiling.columns * pitch;
        second_at = first_at + slice * padded_vectors(hidden);
        received_at = received > 16 ? first_at : second_at + hidden * pitch;
        vectors = SN_MAX(second_at + hidden * pitch, received_at + received * unit_vectors);
    }
};
