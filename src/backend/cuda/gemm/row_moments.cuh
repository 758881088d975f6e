/* Reads the moments from which a GEMM normalises a row: ops/linalg/row_moments.h. */
#pragma once

#include "backend/cuda/common/vector_types.cuh"
#include "backend/cuda/gemm/tile.cuh"

/* Adds up every `Stride`th part of a row's moments, from `first` on. The loads of a round are all
 * under way at once. */
template <int Stride, int Round>
__device__ inline Floats<2> sum_moments(const Gemm &job, int row, int first) {
    const float *moments = job.tensors.moments + 2 * int64_t(row) * job.normed_parts;
    int parts = row < job.rows ? job.normed_parts : 0;
    Floats<2> sums = {};
#pragma unroll 1
    for (; first < parts; first += Round * Stride) {
        Words<float, 2> pairs[Round] = {};
        UNROLLED_FOR(turn, Round) {
            if (first + turn * Stride < parts) {
                pairs[turn] = load_words<2>(moments + 2 * (first + turn * Stride));
            }
        }
        UNROLLED_FOR(turn, Round) {
            const Floats<2> pair = widen<float, 2>(pairs[turn]);
            sums[0] += pair[0];
            sums[1] += pair[1];
        }
    }
    return sums;
}

__device__ inline sn_row_norm row_norm_from(const Gemm &job, const Floats<2> &sums) {
    return sn_row_norm_of(sums[0] * job.normed_share, sums[1] * job.normed_share, job.norm.epsilon);
}

__device__ inline float *result_moments_at(const Gemm &job, int row, int column) {
    int64_t parts = sn_moments_parts(job.columns);
    return job.tensors.result_moments + 2 * (row * parts + column / SN_MOMENTS_PART);
}
