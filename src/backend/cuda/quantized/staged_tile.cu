/* Describes a layer on bytes to the persistent kernels. */
#include "backend/cuda/quantized/staged_tile.cuh"

#include <algorithm>

namespace {

bool is_among(sn_code code, std::initializer_list<sn_code> codes) {
    return std::find(codes.begin(), codes.end(), code) != codes.end();
}

bool fits_slot(const ByteJob &job, const sn_cuda_pixels &pixels, const ByteGrid &grid) {
    return (grid.is_used ? job.columns % SN_BYTE_VECTOR == 0 : pixels.dtype == SNUG_FLOAT16) &&
           pixels.pixel >= job.columns && is_aligned(pixels, SN_BYTE_VECTOR);
}

uint32_t form_of(const ByteJob &job) {
    const ByteGrid &output = job.output_grid;
    bool adds = job.residual.dtype != SNUG_DTYPE_NONE;
    bool clamps =
        job.format != SN_FORMAT_FP8 && output.is_used && output.highest - output.lowest < UINT8_MAX;
    return uint32_t(job.activation.code) << activation_shift |
           job.inner_grid.is_used * rounds_inside |
           adds * (job.residual_grid.is_used ? adds_bytes : adds_halves) |
           (job.residual_coding.format == SN_FORMAT_INT8) * adds_signed | job.is_late * adds_late |
           clamps * clamps_codes | (job.output_coding.format == SN_FORMAT_INT8) * writes_signed |
           !output.is_used * writes_halves;
}

} // namespace

bool can_be_staged(const ByteJob &job) {
    return job.row_sums == nullptr && job.is_flat && job.has_vectors &&
           !(job.inner_grid.is_used && job.format == SN_FORMAT_FP8) &&
           is_among(job.activation.code,
                    {SN_CODE_NONE, GATED_BYTE_ACTIVATIONS, PLAIN_BYTE_ACTIVATIONS}) &&
           fits_slot(job, job.output, job.output_grid) &&
           (job.residual.data == nullptr || fits_slot(job, job.residual, job.residual_grid));
}

FoldedEpilogue fold_epilogue(const ByteJob &job) {
    FoldedEpilogue folded = {form_of(job), job.activation};
    bool is_integer = job.format != SN_FORMAT_FP8;
    const ByteGrid &output = job.output_grid;
    Affine to_codes;
    if (output.is_used) {
        to_codes = {output.inverse, is_integer ? float(job.output_coding.zero) : 0};
    }
    folded.after_activation = to_codes;
    folded.lowest_code = output.lowest + to_codes.shift;
    folded.highest_code = output.highest + to_codes.shift;

    Affine before = job.activation.code == SN_CODE_NONE ? to_codes : Affine{};
    before.gain *= is_among(job.activation.code, {GATED_BYTE_ACTIVATIONS}) ? 0.5F : 1;
    const ByteGrid &residual = job.residual_grid;
    Affine &joined = job.is_late ? folded.after_activation : before;
    folded.residual_gain = joined.gain * (residual.is_used ? residual.scale : 1);
    if (residual.is_used && is_integer) {
        joined.shift -= (half_origin + float(residual.zero)) * folded.residual_gain;
    }
    const ByteGrid &inner = job.inner_grid;
    folded.inner_zero = float(inner.zero);
    folded.after_inner = {before.gain * inner.scale, before.shift};
    folded.first =
        inner.is_used ? Affine{inner.inverse / UINT8_MAX, folded.inner_zero / UINT8_MAX} : before;
    return folded;
}

snug_status map_paired_filters(CUtensorMap &map, const ByteJob &job, int box_filters) {
    auto depth = cuuint64_t(job.depth_vectors) * SN_BYTE_VECTOR;
    const MappedTensor weights = {
        job.weights,
        4,
        {depth, warp_columns / 2, 2, cuuint64_t(sn_divide_up(job.columns, warp_columns))},
        {2 * depth, depth, warp_columns * depth},
        1};
    return encode_tiled_map(map, weights, warp_columns / 2, 2, box_filters / warp_columns);
}
