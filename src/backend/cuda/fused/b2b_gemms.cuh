/* How the kernel of back-to-back GEMMs divides its work and its shared memory. */
#pragma once

#include "backend/cuda/common/tensor_map.cuh"
#include "backend/cuda/fused/b2b_gemms.h"
#include "backend/cuda/fused/loop_activations.cuh"

constexpr int b2b_group_rows = 64; /* of a warpgroup */
constexpr int b2b_warp_rows = 16;
constexpr int b2b_chunk = box_columns; /* hidden columns at a time */
constexpr int b2b_most_groups = 3;
constexpr int b2b_most_stages = 8;
constexpr int b2b_most_slots = 4;
constexpr int b2b_header_bytes = 1024;
constexpr int b2b_box_bytes = b2b_group_rows * box_bytes;

/* The sums of 8 columns, as a warpgroup holds them. */
constexpr int b2b_fragment_bytes = b2b_group_rows * 8 * sizeof(float);

/* The hidden activation may also be any ramp. */
using HiddenActivations = Activations<SN_CODE_RELU, SN_CODE_GELU, SN_CODE_SILU, SN_CODE_GELU_TANH>;
using FinalActivations = Activations<SN_CODE_NONE, SN_CODE_RELU, SN_CODE_SILU>;

struct B2bLayout {
    int width;  /* the second layer's columns, padded to those of a kernel */
    int groups; /* warpgroups in a block, which have a tile of rows together */
    int tiles;
    int splits; /* blocks of a cluster, which share out the chunks of one tile */
    int chunks; /* of each of those, but perhaps fewer of the last */
    int shortcut_boxes;
    int boxes;  /* across the shortcut's input and the first layer's */
    int stages; /* for the weights of either layer; they stay if each chunk has its own */
    int slots;  /* for each warpgroup's residuals and results */

    /* In bytes from the start of shared memory. The inputs follow the header. */
    int first_weights_at;
    int second_weights_at;
    int slots_at;
    int partial_sums_at;
    int terms_at; /* the hidden biases; then the final biases, scales and shifts */
    int bytes;
};

/* False if the job does not fit the current device. */
bool lay_out_b2b(const sn_cuda_b2b_job &job, const Chip &chip, B2bLayout &layout);
