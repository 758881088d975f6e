/* Decides whether a layer on bytes suits the persistent kernel, and describes it to that. */
#include "backend/cuda/quantized/persistent_job.cuh"

#include <algorithm>

extern "C" {
#include "backend/cuda/device/launch.h"
}

namespace {

int tile_columns_of(const ByteJob &job) {
    return job.columns > group_columns ? widest_tile : group_columns;
}

int64_t persistent_tiles(const ByteJob &job) {
    return sn_divide_up(job.rows, tile_rows) * sn_divide_up(job.columns, tile_columns_of(job));
}

/* Of a patch, along an axis. */
int patch_length(const ByteJob &job, int axis) {
    return patch_side + (job.window.kernel[axis] - 1) * job.window.dilations[axis];
}

snug_status map_staged(CUtensorMap &map, const PersistentByteJob &job, sn_cuda_pixels pixels) {
    if (!job.has_patches) {
        pixels.width = job.rows;
        pixels.images = pixels.height = 1;
    }
    MappedTensor picture = mapped_picture(pixels, job.columns);
    picture.row_bytes = staged_width(job.tile_columns, picture.element_size);
    return job.has_patches ? encode_tiled_map(map, picture, patch_side, patch_side)
                           : encode_tiled_map(map, picture, group_rows);
}

snug_status map_patches(PersistentByteJob &job) {
    MappedTensor input = mapped_picture(job.input, job.channels);
    input.row_bytes = job.box_width;
    return encode_tiled_map(job.input_map, input, patch_length(job, 1), patch_length(job, 0));
}

snug_status map_tensors(PersistentByteJob &job) {
    SN_TRY(job.has_patches ? map_patches(job) : map_byte_input(job, tile_rows));
    SN_TRY(map_paired_filters(job.weights_map, job, job.tile_columns));
    SN_TRY(job.residual_size > 0 ? map_staged(job.residual_map, job, job.residual) : SNUG_OK);
    return map_staged(job.output_map, job, job.output);
}

/* Returns the shared memory that is left beside one slot for each team. */
int arrange_slot(PersistentByteJob &job) {
    int elements = tile_rows * job.tile_columns;
    job.output_size = int(snug_dtype_size(job.output.dtype));
    job.residual_size = job.residual.data != nullptr ? int(snug_dtype_size(job.residual.dtype)) : 0;
    job.epilogue.residual_offset =
        job.residual_size != job.output_size ? elements * job.output_size : 0;
    job.slot_bytes = job.epilogue.residual_offset + elements * job.residual_size;
    return current_chip().shared_bytes - int(sizeof(PersistentTail<uint64_t>)) - 2 * job.slot_bytes;
}

/* Filters can stay if each block keeps to its columns, which is worth a few idle blocks. */
bool can_keep_filters(const PersistentByteJob &job, unsigned blocks, int room) {
    return blocks % job.column_tiles.value <= blocks / 20 &&
           job.steps * job.tile_columns * box_bytes <= room;
}

void locate_patch_slices(PersistentByteJob &job) {
    uint32_t offsets[most_patch_steps * step_slices] = {};
    for (int slice = 0; slice < job.boxes * job.channels / slice_bytes; slice++) {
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
        job.tile_columns > group_columns ||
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
    job.group_bytes = size;
    job.stage_bytes = 2 * size;
    job.input_layout = layout_of_rows(job.box_width, patch_length(job, 1));
    locate_patch_slices(job);
}

/* Returns the count of blocks. */
unsigned arrange_memory(PersistentByteJob &job, unsigned most_blocks) {
    constexpr int least_stages = 4;
    int room = arrange_slot(job);
    job.stage_bytes = boxes_in_step(job, 0) * job.box_size;
    job.group_bytes = group_rows * job.box_width;
    job.keeps_filters = job.tiles > most_blocks &&
                        can_keep_filters(job, most_blocks, room - least_stages * job.stage_bytes);
    try_patches(job, most_blocks, room);
    int step_filters = job.tile_columns * box_bytes;
    job.tile_stages = job.has_patches ? 1 : job.steps;
    job.slots = 1;
    if (job.keeps_filters) {
        room -= job.steps * step_filters;
        int spare = std::max(room - least_stages * job.stage_bytes, 0) / (2 * job.slot_bytes);
        job.slots = std::min(1 + spare, job.residual_size > 0 ? most_slots : 2);
        room -= 2 * (job.slots - 1) * job.slot_bytes;
    }
    job.ring = std::min(most_persistent_stages,
                        room / (job.stage_bytes + (job.keeps_filters ? 0 : step_filters)));
    job.ring_offset = (job.keeps_filters ? job.steps : job.ring) * step_filters;
    job.slots_offset = job.ring_offset + job.ring * job.stage_bytes;
    job.tail_offset = job.slots_offset + 2 * job.slots * job.slot_bytes;
    unsigned blocks = std::min(job.tiles, most_blocks);
    return job.keeps_filters ? blocks - blocks % job.column_tiles.value : blocks;
}

} // namespace

bool suits_persistent_blocks(const ByteJob &job) {
    int64_t tiles = persistent_tiles(job);
    /* A deep layer gains more from the larger tiles. */
    int least_share = job.depth_vectors > 2 * byte_step_vectors ? 3 : 2;
    return can_be_staged(job) && least_share * tiles >= current_chip().multiprocessors &&
           tiles < INT32_MAX && tma_can_feed_bytes(job);
}

snug_status run_persistent_bytes(snug_stream stream, const ByteJob &layer) {
    PersistentByteJob job = {plan_byte_feed(layer, tile_rows)};
    job.tiles = uint32_t(persistent_tiles(job));
    job.tile_columns = tile_columns_of(job);
    job.column_tiles = sn_divisor_of(sn_divide_up(job.columns, job.tile_columns));
    job.epilogue = fold_epilogue(job);
    unsigned blocks = arrange_memory(job, unsigned(sn_cuda_multiprocessors_of(stream)));
    SN_TRY(map_tensors(job));
    return launch_persistent_bytes(stream, blocks, job);
}
