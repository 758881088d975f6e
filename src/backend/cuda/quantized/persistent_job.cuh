/* A layer on bytes as Hopper's persistent kernel is told of it. */
#pragma once

#include "backend/cuda/quantized/byte_feed.cuh"

constexpr int persistent_rows = 128;
constexpr int warp_rows = 16;
constexpr int team_warps = persistent_rows / warp_rows;
constexpr int most_persistent_stages = 8;

/* In a shallow convolution, a warpgroup's rows are a square of this many pixels each way. Its
 * input, the patch, is loaded once, and each tap reads it from another corner. */
constexpr int patch_side = 8;
constexpr int most_patch_steps = 9;

/* Each is unrolled over a whole tile, so the rare ones are left to the other kernels. */
#define GATED_BYTE_ACTIVATIONS SN_CODE_SILU, SN_CODE_GELU, SN_CODE_GELU_TANH
#define PLAIN_BYTE_ACTIVATIONS SN_CODE_RELU, SN_CODE_CLIP, SN_CODE_HARD_SWISH, SN_CODE_LEAKY_RELU

/* A byte under this high byte is the fp16 number 1024 + byte. */
constexpr uint32_t half_origin_bits = 0x64;
constexpr float half_origin = 1024;

/* A warp's rows of the residual or of the result, 128 bytes of each. */
using StagedBox = ByteRow[warp_rows];

/* The scales and then the biases of two neighbouring columns. */
using ColumnPair = float4;

/* Shared memory holds the filters, the ring of windows, the warps' boxes, and then this. */
template <typename Signal> struct PersistentTail {
    ColumnPair terms[2][128 / 2];
    Signal filled[most_persistent_stages];
    Signal emptied[most_persistent_stages];
    Signal filters_arrived;
    Signal residual_arrived[2 * team_warps];
};

/* An epilogue's form is some of these, and its activation. */
enum EpilogueStage : uint32_t {
    rounds_inside = 1 << 0,
    adds_bytes = 1 << 1,
    adds_signed = 1 << 2, /* the bytes are int8 */
    adds_halves = 1 << 3,
    adds_late = 1 << 4,
    clamps_codes = 1 << 5,
    writes_signed = 1 << 6,
    writes_halves = 1 << 7,
};

constexpr int activation_shift = 8;
template <sn_code Code> constexpr uint32_t activates = uint32_t(Code) << activation_shift;

struct Affine {
    float gain = 1;
    float shift = 0;

    __device__ float operator()(float value) const {
        return fmaf(value, gain, shift);
    }
};

struct PersistentByteJob : FedByteJob {
    CUtensorMap residual_map, output_map; /* of pictures; without patches, of one line of pixels */
    uint32_t tiles;
    int tile_columns;
    bool keeps_filters; /* each block stays with its columns, and loads their filters once */

    bool has_patches;
    sn_divisor patches_across, patches_down;
    int patch_bytes; /* those that arrive; `box_size` leaves a gap after them */
    uint4 patch_offsets[most_patch_steps]; /* each step's `slice_offsets` */

    int ring; /* its stages */
    int stage_bytes;
    int ring_offset, boxes_offset, tail_offset;
    int warp_boxes;
    int residual_boxes, output_boxes; /* that a tile takes */
    int residual_offset; /* puts a residual of bytes where a result of halves comes last */
    bool alternates; /* tiles take a warp's two boxes in turn, so a residual comes a tile ahead */

    uint32_t form;

    /* Instructions bound a shallow layer, so the codings are folded into these. The values are the
     * output's codes from as early on as the activation allows. */
    Affine first; /* joins each column's scale and bias; maps an inner coding onto 0 to 1 */
    Affine after_inner;
    float residual_gain;
    Affine after_activation;
    float lowest_code, highest_code;
};

/* True if the persistent kernel can run the job, and it is large enough for that to pay. */
bool suits_persistent_blocks(const ByteJob &job);

snug_status run_persistent_bytes(snug_stream stream, const ByteJob &job);

snug_status launch_persistent_bytes(snug_stream stream, unsigned blocks,
                                    const PersistentByteJob &job);
