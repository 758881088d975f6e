/* A layer on bytes as Hopper's persistent kernel is told of it. */
#pragma once

#include "backend/cuda/common/tensor_map.cuh"
#include "backend/cuda/quantized/job.cuh"

constexpr int persistent_rows = 128;

constexpr int persistent_stages(int columns) {
    return columns > 64 ? 5 : 6;
}

/* Each is unrolled over a whole tile, so the rare ones are left to the other kernel. */
#define PERSISTENT_BYTE_ACTIVATIONS                                                                \
    SN_CODE_RELU, SN_CODE_GELU, SN_CODE_SILU, SN_CODE_CLIP, SN_CODE_HARD_SWISH,                    \
        SN_CODE_LEAKY_RELU, SN_CODE_GELU_TANH

/* A byte under this high byte is the fp16 number 1024 + byte. */
constexpr uint32_t half_origin_bits = 0x64;
constexpr float half_origin = 1024;

struct Affine {
    float gain = 1;
    float shift = 0;

    __device__ float operator()(float value) const {
        return fmaf(value, gain, shift);
    }
};

/* Here a step lies within one tap. */
struct PersistentByteJob : ByteJob {
    CUtensorMap input_map; /* of a picture if `has_windows`, else of a matrix */
    CUtensorMap weights_map, residual_map, output_map;
    bool has_windows;
    uint32_t tiles;
    int tile_columns;
    int steps;
    sn_divisor steps_per_tap;
    int ring;           /* how many of the stages are used */
    bool keeps_filters; /* a stage's are the same in every lap */

    /* Instructions bound a shallow layer, so the codings are folded into these. The values are the
     * output's codes from as early on as the activation allows. */
    Affine first; /* joins each column's scale and bias; maps an inner coding onto 0 to 1 */
    Affine after_inner;
    float residual_gain;
    Affine after_activation;
    bool clamps;
    float lowest_code, highest_code;
};

/* True if the persistent kernel can run the job, and it is large enough for that to pay. */
bool suits_persistent_blocks(const ByteJob &job);

snug_status run_persistent_bytes(snug_stream stream, const ByteJob &job);

snug_status launch_persistent_bytes(snug_stream stream, unsigned blocks,
                                    const PersistentByteJob &job);
