/* Decides whether a layer on bytes suits the persistent kernel, and describes it to that. */
#include "backend/cuda/quantized/persistent_job.cuh"

#include <algorithm>

extern "C" {
#include "backend/cuda/device/launch.h"
}

namespace {

/* The TMA unit's limits. */
constexpr int farthest_reach = 127;
constexpr int widest_stride = 8;

int tile_columns_of(const ByteJob &job) {
    return job.columns > 64 ? 128 : 64;
}

int64_t persistent_tiles(const ByteJob &job) {
    return sn_divide_up(job.rows, persistent_rows) *
           sn_divide_up(job.columns, tile_columns_of(job));
}

/* From the input's last pixel to the corner of the last window. */
int last_window(const ByteJob &job, int axis) {
    int64_t input = axis == 0 ? job.input.height : job.input.width;
    int64_t output = axis == 0 ? job.output.height : job.output.width;
    return int((output - 1) * job.window.strides[axis] - job.window.pads[axis] - (input - 1));
}

/* How far the last window reaches past the input. */
int overhang(const ByteJob &job, int axis) {
    return last_window(job, axis) + (job.window.kernel[axis] - 1) * job.window.dilations[axis];
}

bool is_padded(const ByteJob &job) {
    return !job.is_packed && std::max({job.window.pads[0], job.window.pads[1], overhang(job, 0),
                                       overhang(job, 1)}) > 0;
}

bool is_matrix(const ByteJob &job) {
    const sn_cuda_byte_window &window = job.window;
    return job.is_packed || (window.kernel[0] * window.kernel[1] == 1 && window.strides[0] == 1 &&
                             window.strides[1] == 1 && !is_padded(job) && window.pads[0] == 0 &&
                             window.pads[1] == 0 && is_flat(job.input));
}

bool can_feed_windows(const ByteJob &job) {
    const sn_cuda_byte_window &window = job.window;
    const sn_cuda_pixels &input = job.input;
    bool fits = job.channels >= SN_LEAST_TMA_CHANNELS && input.height > 1 && input.width > 1 &&
                input.row >= input.width * input.pixel &&
                (input.images == 1 || input.image >= input.height * input.row);
    bool has_borders = job.border_sums != nullptr;
    for (int axis = 0; axis < 2; axis++) {
        fits &= window.strides[axis] <= widest_stride &&
                std::max({abs(window.pads[axis]), abs(last_window(job, axis)),
                          (window.kernel[axis] - 1) * window.dilations[axis]}) <= farthest_reach;
        has_borders &=
            window.dilations[axis] == 1 && window.pads[axis] <= 1 && overhang(job, axis) <= 1;
    }
    return fits && (job.input_zero == nullptr || !is_padded(job) || has_borders);
}

bool can_be_staged(const ByteJob &job, const sn_cuda_pixels &pixels, const ByteGrid &grid) {
    return (grid.is_used ? job.columns % SN_BYTE_VECTOR == 0 : pixels.dtype == SNUG_FLOAT16) &&
           pixels.pixel >= job.columns && is_aligned(pixels, SN_BYTE_VECTOR);
}

snug_status map_matrix(CUtensorMap &map, const sn_cuda_pixels &pixels, int columns, int box_rows) {
    auto size = int(snug_dtype_size(pixels.dtype));
    const MappedTensor matrix = {pixels.data,
                                 2,
                                 {cuuint64_t(columns), cuuint64_t(sn_cuda_pixel_count(&pixels))},
                                 {cuuint64_t(pixels.pixel * size)},
                                 size};
    return encode_tiled_map(map, matrix, box_rows);
}

snug_status map_windows(PersistentByteJob &job) {
    const sn_cuda_pixels &input = job.input;
    const sn_cuda_byte_window &window = job.window;
    int64_t image = input.images > 1 ? input.image : input.height * input.row;
    const MappedTensor picture = {
        input.data,
        4,
        {cuuint64_t(job.channels), cuuint64_t(input.width), cuuint64_t(input.height),
         cuuint64_t(input.images)},
        {cuuint64_t(input.pixel), cuuint64_t(input.row), cuuint64_t(image)},
        1};
    return encode_im2col_map(job.input_map, picture, {-window.pads[1], -window.pads[0]},
                             {last_window(job, 1), last_window(job, 0)},
                             {1, cuuint32_t(window.strides[1]), cuuint32_t(window.strides[0]), 1},
                             persistent_rows);
}

snug_status map_tensors(PersistentByteJob &job) {
    int depth = job.depth_vectors * SN_BYTE_VECTOR;
    const sn_cuda_pixels weights = {
        const_cast<void *>(job.weights), SNUG_UINT8, 1, 1, job.columns, 0, 0, depth, 1};
    SN_TRY(job.has_windows ? map_windows(job)
                           : map_matrix(job.input_map, job.input, job.channels, persistent_rows));
    SN_TRY(map_matrix(job.weights_map, weights, depth, job.tile_columns));
    if (job.residual.data != nullptr) {
        SN_TRY(map_matrix(job.residual_map, job.residual, job.columns, persistent_rows));
    }
    return map_matrix(job.output_map, job.output, job.columns, persistent_rows);
}

void fold_codings(PersistentByteJob &job) {
    bool is_integer = job.format != SN_FORMAT_FP8;
    const ByteGrid &output = job.output_grid;
    Affine to_codes;
    if (output.is_used) {
        to_codes = {output.inverse, is_integer ? float(job.output_coding.zero) : 0};
    }
    job.after_activation = to_codes;
    job.lowest_code = output.lowest + to_codes.shift;
    job.highest_code = output.highest + to_codes.shift;
    job.clamps = is_integer && output.is_used && output.highest - output.lowest < UINT8_MAX;

    Affine before = job.activation.code == SN_CODE_NONE ? to_codes : Affine{};
    const ByteGrid &residual = job.residual_grid;
    Affine &joined = job.is_late ? job.after_activation : before;
    job.residual_gain = joined.gain * (residual.is_used ? residual.scale : 1);
    if (residual.is_used && is_integer) {
        joined.shift -= (half_origin + float(residual.zero)) * job.residual_gain;
    }
    const ByteGrid &inner = job.inner_grid;
    job.after_inner = {before.gain * inner.scale, before.shift};
    job.first =
        inner.is_used ? Affine{inner.inverse / UINT8_MAX, float(inner.zero) / UINT8_MAX} : before;
}

/* A shallow layer loads its filters once, if each block stays with its columns and each stage with
 * its step. That is worth a stage and a few blocks. Returns the count of blocks. */
unsigned arrange_ring(PersistentByteJob &job, unsigned most_blocks) {
    int stages = persistent_stages(job.tile_columns);
    unsigned blocks = std::min(job.tiles, most_blocks);
    unsigned spare = blocks % job.column_tiles.value;
    job.keeps_filters = stages % job.steps <= 1 && spare <= blocks / 20;
    job.ring = job.keeps_filters ? stages - stages % job.steps : stages;
    return job.keeps_filters ? blocks - spare : blocks;
}

} // namespace

bool suits_persistent_blocks(const ByteJob &job) {
    const Chip chip = current_chip();
    const sn_code codes[] = {SN_CODE_NONE, PERSISTENT_BYTE_ACTIVATIONS};
    bool has_plain_epilogue =
        job.row_sums == nullptr && job.is_flat && job.has_vectors &&
        !(job.inner_grid.is_used && job.format == SN_FORMAT_FP8) &&
        std::count(codes, codes + SN_COUNT_OF(codes), job.activation.code) > 0 &&
        can_be_staged(job, job.output, job.output_grid) &&
        (job.residual.data == nullptr || can_be_staged(job, job.residual, job.residual_grid));
    int64_t tiles = persistent_tiles(job);
    return chip.has_warpgroups && job.groups == 1 && has_plain_epilogue &&
           2 * tiles >= chip.multiprocessors && tiles < INT32_MAX &&
           job.input.pixel >= job.channels && (is_matrix(job) || can_feed_windows(job)) &&
           can_encode_tensor_maps();
}

snug_status run_persistent_bytes(snug_stream stream, const ByteJob &layer) {
    PersistentByteJob job = {layer};
    job.has_windows = !is_matrix(job);
    job.border_sums = is_padded(job) ? job.border_sums : nullptr;
    job.tiles = uint32_t(persistent_tiles(job));
    job.tile_columns = tile_columns_of(job);
    job.column_tiles = sn_divisor_of(sn_divide_up(job.columns, job.tile_columns));
    job.steps_per_tap = sn_divisor_of(sn_divide_up(job.channels, box_bytes));
    job.steps = int(job.steps_per_tap.value) * job.window.kernel[0] * job.window.kernel[1];
    fold_codings(job);
    SN_TRY(map_tensors(job));
    unsigned blocks = arrange_ring(job, unsigned(sn_cuda_multiprocessors_of(stream)));
    return launch_persistent_bytes(stream, blocks, job);
}
