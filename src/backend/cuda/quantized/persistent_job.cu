/* Decides whether a layer on bytes suits the persistent kernel, and describes it to that. */
#include "backend/cuda/quantized/persistent_job.cuh"

#include <algorithm>

extern "C" {
#include "backend/cuda/device/launch.h"
}

namespace {

int tile_columns_of(const ByteJob &job) {
    return job.columns > 64 ? 128 : job.columns > 32 ? 64 : 32;
}

int64_t persistent_tiles(const ByteJob &job) {
    return sn_divide_up(job.rows, persistent_rows) *
           sn_divide_up(job.columns, tile_columns_of(job));
}

bool is_among(sn_code code, std::initializer_list<sn_code> codes) {
    return std::find(codes.begin(), codes.end(), code) != codes.end();
}

bool can_be_staged(const ByteJob &job, const sn_cuda_pixels &pixels, const ByteGrid &grid) {
    return (grid.is_used ? job.columns % SN_BYTE_VECTOR == 0 : pixels.dtype == SNUG_FLOAT16) &&
           pixels.pixel >= job.columns && is_aligned(pixels, SN_BYTE_VECTOR);
}

/* Of a patch, along an axis. */
int patch_length(const ByteJob &job, int axis) {
    return patch_side + (job.window.kernel[axis] - 1) * job.window.dilations[axis];
}

snug_status map_staged(CUtensorMap &map, const PersistentByteJob &job, sn_cuda_pixels pixels) {
    if (job.has_patches) {
        return encode_tiled_map(map, mapped_picture(pixels, job.columns), patch_side,
                                warp_rows / patch_side);
    }
    pixels.width = job.rows;
    pixels.images = pixels.height = 1;
    return encode_tiled_map(map, mapped_picture(pixels, job.columns), warp_rows);
}

snug_status map_patches(PersistentByteJob &job) {
    MappedTensor input = mapped_picture(job.input, job.channels);
    input.row_bytes = job.box_width;
    return encode_tiled_map(job.input_map, input, patch_length(job, 1), patch_length(job, 0));
}

snug_status map_tensors(PersistentByteJob &job) {
    SN_TRY(job.has_patches ? map_patches(job) : map_byte_input(job, persistent_rows));
    SN_TRY(map_byte_weights(job, job.tile_columns));
    SN_TRY(job.residual_boxes > 0 ? map_staged(job.residual_map, job, job.residual) : SNUG_OK);
    return map_staged(job.output_map, job, job.output);
}

uint32_t form_of(const ByteJob &job) {
    const ByteGrid &output = job.output_grid;
    bool adds = job.residual.data != nullptr;
    bool clamps =
        job.format != SN_FORMAT_FP8 && output.is_used && output.highest - output.lowest < UINT8_MAX;
    return uint32_t(job.activation.code) << activation_shift |
           job.inner_grid.is_used * rounds_inside |
           adds * (job.residual_grid.is_used ? adds_bytes : adds_halves) |
           (job.residual_coding.format == SN_FORMAT_INT8) * adds_signed | job.is_late * adds_late |
           clamps * clamps_codes | (job.output_coding.format == SN_FORMAT_INT8) * writes_signed |
           !output.is_used * writes_halves;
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

    Affine before = job.activation.code == SN_CODE_NONE ? to_codes : Affine{};
    before.gain *= is_among(job.activation.code, {GATED_BYTE_ACTIVATIONS}) ? 0.5F : 1;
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

/* Returns the shared memory that is left for the filters and the ring. */
int arrange_boxes(PersistentByteJob &job) {
    auto boxes_of = [&](const sn_cuda_pixels &pixels) {
        return int(sn_divide_up(job.tile_columns * int(snug_dtype_size(pixels.dtype)), box_bytes));
    };
    job.output_boxes = boxes_of(job.output);
    job.residual_boxes = job.residual.data != nullptr ? boxes_of(job.residual) : 0;
    job.alternates = job.residual_boxes == 1 && job.output_boxes == 1;
    job.residual_offset = job.output_boxes > job.residual_boxes ? sizeof(StagedBox) : 0;
    job.warp_boxes = job.residual_boxes > 0 ? 2 : job.output_boxes;
    return current_chip().shared_bytes - int(sizeof(PersistentTail<uint64_t>)) -
           2 * team_warps * job.warp_boxes * int(sizeof(StagedBox));
}

/* Filters can stay if each block keeps to its columns, which is worth a few idle blocks. */
bool can_keep_filters(const PersistentByteJob &job, unsigned blocks, int room) {
    return blocks % job.column_tiles.value <= blocks / 20 &&
           job.steps * job.tile_columns * box_bytes <= room;
}

void locate_patch_slices(PersistentByteJob &job) {
    uint32_t offsets[most_patch_steps * step_slices] = {};
    for (int slice = 0; slice < job.slices; slice++) {
        int tap = slice * slice_bytes / job.channels;
        int pixel = tap / job.window.kernel[1] * job.window.dilations[0] * patch_length(job, 1) +
                    tap % job.window.kernel[1] * job.window.dilations[1];
        offsets[slice] =
            (pixel * job.channels + slice * slice_bytes % job.channels) / SN_BYTE_VECTOR;
    }
    memcpy(job.patch_offsets, offsets, sizeof offsets);
}

/* Patches spare most of the loads, and so pay even where half of their squares is idle. */
void try_patches(PersistentByteJob &job, unsigned most_blocks, int room) {
    constexpr int least_stages = 2;
    const sn_cuda_byte_window &window = job.window;
    int64_t across = sn_divide_up(job.output.width, patch_side);
    int64_t down = sn_divide_up(job.output.height, patch_side);
    int64_t tiles = sn_divide_up(job.output.images * down * across, 2) * job.column_tiles.value;
    int pixels = patch_length(job, 0) * patch_length(job, 1);
    int size = int(sn_divide_up(pixels * job.box_width, 1024)) * 1024;
    if (!job.has_windows || job.boxes < 2 || job.channels != job.box_width ||
        window.strides[0] * window.strides[1] > 1 || job.steps > most_patch_steps ||
        tiles > std::min<int64_t>(2 * int64_t(job.tiles), INT32_MAX / 2) ||
        !can_keep_filters(job, std::min(uint32_t(tiles), most_blocks),
                          room - least_stages * 2 * size)) {
        return;
    }
    job.has_patches = job.keeps_filters = true;
    job.tiles = uint32_t(tiles);
    job.patches_across = sn_divisor_of(across);
    job.patches_down = sn_divisor_of(down);
    job.patch_bytes = pixels * job.box_width;
    job.box_size = size;
    job.stage_bytes = 2 * size;
    job.input_layout = layout_of_rows(job.box_width, patch_length(job, 1));
    locate_patch_slices(job);
}

/* Returns the count of blocks. */
unsigned arrange_memory(PersistentByteJob &job, unsigned most_blocks) {
    constexpr int least_stages = 4;
    int room = arrange_boxes(job);
    job.stage_bytes = boxes_in_step(job, 0) * job.box_size;
    job.keeps_filters = job.tiles > most_blocks &&
                        can_keep_filters(job, most_blocks, room - least_stages * job.stage_bytes);
    try_patches(job, most_blocks, room);
    int step_filters = job.tile_columns * box_bytes;
    job.ring = std::min(most_persistent_stages,
                        job.keeps_filters ? (room - job.steps * step_filters) / job.stage_bytes
                                          : room / (job.stage_bytes + step_filters));
    job.ring_offset = (job.keeps_filters ? job.steps : job.ring) * step_filters;
    job.boxes_offset = job.ring_offset + job.ring * job.stage_bytes;
    job.tail_offset = job.boxes_offset + 2 * team_warps * job.warp_boxes * int(sizeof(StagedBox));
    unsigned blocks = std::min(job.tiles, most_blocks);
    return job.keeps_filters ? blocks - blocks % job.column_tiles.value : blocks;
}

} // namespace

bool suits_persistent_blocks(const ByteJob &job) {
    bool has_plain_epilogue =
        job.row_sums == nullptr && job.is_flat && job.has_vectors &&
        !(job.inner_grid.is_used && job.format == SN_FORMAT_FP8) &&
        is_among(job.activation.code,
                 {SN_CODE_NONE, GATED_BYTE_ACTIVATIONS, PLAIN_BYTE_ACTIVATIONS}) &&
        can_be_staged(job, job.output, job.output_grid) &&
        (job.residual.data == nullptr || can_be_staged(job, job.residual, job.residual_grid));
    int64_t tiles = persistent_tiles(job);
    /* A deep layer gains more from the larger tiles. */
    int least_share = job.depth_vectors > 2 * byte_step_vectors ? 3 : 2;
    return has_plain_epilogue && least_share * tiles >= current_chip().multiprocessors &&
           tiles < INT32_MAX && tma_can_feed_bytes(job);
}

snug_status run_persistent_bytes(snug_stream stream, const ByteJob &layer) {
    PersistentByteJob job = {plan_byte_feed(layer, persistent_rows)};
    job.tiles = uint32_t(persistent_tiles(job));
    job.tile_columns = tile_columns_of(job);
    job.column_tiles = sn_divisor_of(sn_divide_up(job.columns, job.tile_columns));
    job.form = form_of(job);
    fold_codings(job);
    unsigned blocks = arrange_memory(job, unsigned(sn_cuda_multiprocessors_of(stream)));
    SN_TRY(map_tensors(job));
    return launch_persistent_bytes(stream, blocks, job);
}
