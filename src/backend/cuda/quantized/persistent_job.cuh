/* A layer on bytes as Hopper's persistent kernel is told of it. */
#pragma once

#include "backend/cuda/quantized/staged_tile.cuh"

/* The warpgroups of a team have half of a wide tile's columns, or else half of its rows. */
constexpr int group_rows = tile_rows / 2;
constexpr int most_persistent_stages = 8;
constexpr int most_slots = 3; /* of a team */

/* In a shallow convolution, a warpgroup's rows are a square of this many pixels each way. Its
 * input, the patch, is loaded once, and each tap reads it from another corner. */
constexpr int patch_side = 8;
constexpr int most_patch_steps = 9;

/* Shared memory holds the filters, the ring of windows, the slots, and then this. */
template <typename Signal> struct PersistentTail {
    Affine terms[2][widest_tile];
    Signal filled[most_persistent_stages];
    Signal emptied[most_persistent_stages];
    Signal filters_arrived;
    Signal prepared[2][most_slots];
    Signal written[2][most_slots];
};

struct PersistentByteJob : FedByteJob {
    CUtensorMap residual_map, output_map; /* of pictures; without patches, of one line of pixels */
    uint32_t tiles;
    int tile_columns;
    bool keeps_filters; /* each block stays with its columns, and loads their filters once */

    bool has_patches;
    sn_divisor patches_across, patches_down;
    int patch_bytes;
    uint4 patch_offsets[most_patch_steps]; /* each step's `slice_offsets` */

    int ring; /* its stages */
    int stage_bytes;
    int group_bytes; /* from a stage's first half of the rows to its second */
    int tile_stages; /* that a tile takes */
    int slots;
    int slot_bytes;
    int residual_size, output_size; /* of an element; 0 if there is none */
    int ring_offset, slots_offset, tail_offset;
    FoldedEpilogue epilogue;
};

/* True if the persistent kernel can run the job, and it is large enough for that to pay. */
bool suits_persistent_blocks(const ByteJob &job);

snug_status run_persistent_bytes(snug_stream stream, const ByteJob &job);

snug_status launch_persistent_bytes(snug_stream stream, unsigned blocks,
                                    const PersistentByteJob &job);
