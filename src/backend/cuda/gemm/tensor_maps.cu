/* Builds the TMA unit's maps of a GEMM's tensors, within the limits that it has. */
#include "backend/cuda/gemm/tensor_maps.cuh"

#include <algorithm>

namespace {

constexpr int64_t farthest_corner = 127;
constexpr int64_t longest_stride = 8;

/* Tensor cores would cut a float short, so the TMA unit rounds the operands as it brings them. */
snug_status encode_matrix_map(CUtensorMap &map, const void *data, snug_dtype dtype, bool is_operand,
                              int64_t rows, int64_t columns, int64_t pitch, int box_rows) {
    auto size = int(snug_dtype_size(dtype));
    const MappedTensor matrix = {
        data, 2,         {cuuint64_t(columns), cuuint64_t(rows)}, {cuuint64_t(size * pitch)},
        size, is_operand};
    return encode_tiled_map(map, matrix, box_rows);
}

/* From the input's last pixel to the corner of the last window. */
int64_t last_corner(const sn_cuda_gemm_axis &axis) {
    return (axis.output - 1) * axis.stride - axis.pad_begin - (axis.input - 1);
}

snug_status encode_windows_map(CUtensorMap &map, const void *data, const sn_cuda_gemm &gemm,
                               int box_rows) {
    const sn_cuda_gemm_axis &down = gemm.axes[0];
    const sn_cuda_gemm_axis &across = gemm.axes[1];
    auto size = int(snug_dtype_size(gemm.operand_dtype));
    auto pixel = cuuint64_t(size * gemm.input_pitch);
    auto width = cuuint64_t(across.input);
    auto height = cuuint64_t(down.input);
    const MappedTensor picture = {
        data,
        4,
        {cuuint64_t(gemm.input_channels), width, height, cuuint64_t(gemm.batch)},
        {pixel, pixel * width, pixel * width * height},
        size,
        true};
    const int first[] = {-int(across.pad_begin), -int(down.pad_begin)};
    const int last[] = {int(last_corner(across)), int(last_corner(down))};
    const cuuint32_t steps[] = {1, cuuint32_t(across.stride), cuuint32_t(down.stride), 1};
    return encode_im2col_map(map, picture, first, last, steps, box_rows);
}

snug_status encode_input_map(CUtensorMap &map, const sn_cuda_gemm &gemm, const TmaGemm &job,
                             int box_rows) {
    return job.has_windows ? encode_windows_map(map, job.tensors.input, gemm, box_rows)
                           : encode_matrix_map(map, job.tensors.input, gemm.operand_dtype, true,
                                               job.rows, job.depth, job.input_pitch, box_rows);
}

bool has_windows(const sn_cuda_gemm &gemm) {
    return std::any_of(gemm.axes, gemm.axes + 2, [](const sn_cuda_gemm_axis &axis) {
        return axis.kernel > 1 || axis.stride > 1 || axis.pad_begin != 0 ||
               axis.input != axis.output;
    });
}

bool is_within_reach(const sn_cuda_gemm_axis &axis) {
    return llabs(axis.pad_begin) <= farthest_corner &&
           llabs(last_corner(axis)) <= farthest_corner &&
           (axis.kernel - 1) * axis.dilation <= farthest_corner && axis.stride <= longest_stride;
}

} // namespace

bool tma_can_feed(const sn_cuda_gemm &gemm) {
    return gemm.groups == 1 && is_within_reach(gemm.axes[0]) && is_within_reach(gemm.axes[1]) &&
           can_encode_tensor_maps();
}

bool can_be_persistent(const sn_cuda_gemm &gemm) {
    const sn_code codes[] = {PERSISTENT_ACTIVATIONS};
    return gemm.dtype == gemm.operand_dtype &&
           std::count(codes, codes + SN_COUNT_OF(codes), gemm.activation.code) > 0;
}

snug_status describe_tma_gemm(const sn_cuda_gemm &gemm, const TileShape &shape, TmaGemm &job) {
    const sn_cuda_gemm_tensors &tensors = job.tensors;
    job.has_windows = has_windows(gemm);
    job.step_depth = step_bytes / int(snug_dtype_size(gemm.operand_dtype));
    job.steps_per_tap = sn_divisor_of(sn_divide_up(job.channels.value, job.step_depth));
    job.steps = int(GemmSize(gemm).tma_steps);
    SN_TRY(encode_matrix_map(job.weights, tensors.weights, gemm.operand_dtype, true, job.columns,
                             job.depth, job.depth, shape.columns));
    if (shape.mainloop != Mainloop::persistent) {
        return encode_input_map(job.input, gemm, job, shape.rows);
    }
    const Rounds rounds(job.rows, job.column_tiles.value, current_chip().multiprocessors);
    job.whole_row_tiles = int(rounds.whole_row_tiles);
    job.tiles = uint32_t(rounds.whole_row_tiles + rounds.half_row_tiles) * job.column_tiles.value;
    if (rounds.whole_row_tiles > 0) {
        SN_TRY(encode_input_map(job.input, gemm, job, shape.rows));
    }
    if (rounds.half_row_tiles > 0) {
        SN_TRY(encode_input_map(job.half_input, gemm, job, half_tile_rows));
    }
    if (tensors.residual != nullptr) {
        SN_TRY(encode_matrix_map(job.residual, tensors.residual, gemm.dtype, false, job.rows,
                                 job.columns, job.residual_pitch, warp_rows));
    }
    if (job.has_gaps) {
        return SNUG_OK;
    }
    return encode_matrix_map(job.output, tensors.output, gemm.dtype, false, job.rows, job.columns,
                             job.output_pitch, warp_rows);
}
