/* What Hopper's persistent kernels on bytes share.
 *
 * Shared memory's bandwidth bounds them, so they multiply the filters by the windows, and not the
 * other way round. A thread then has only two columns, whose scales stay in registers, and whole
 * matrices of results move at once. A tile's residual arrives in a slot of shared memory, as boxes
 * of swizzled rows, and its result leaves from there. */
#pragma once

#include "backend/cuda/quantized/byte_feed.cuh"

constexpr int tile_rows = 128;
constexpr int widest_tile = 128;
constexpr int group_columns = 64;
constexpr int warp_columns = 16;

/* A block has two teams of two warpgroups, and a fifth warpgroup that serves them. */
constexpr int team_warps = 8;
constexpr int team_threads = team_warps * warp_threads;
constexpr int persistent_threads = 2 * team_threads + 4 * warp_threads;

__host__ __device__ constexpr int staged_width(int columns, int element_size) {
    return SN_MIN(columns * element_size, box_bytes);
}

/* Each is unrolled over a whole tile, so the rare ones are left to the other kernels. */
#define GATED_BYTE_ACTIVATIONS SN_CODE_SILU, SN_CODE_GELU, SN_CODE_GELU_TANH
#define PLAIN_BYTE_ACTIVATIONS SN_CODE_RELU, SN_CODE_CLIP, SN_CODE_HARD_SWISH, SN_CODE_LEAKY_RELU

/* A byte under this high byte is the fp16 number 1024 + byte. */
constexpr uint32_t half_origin_bits = 0x64;
constexpr float half_origin = 1024;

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

/* Instructions are scarce in a shallow layer, so its codings are folded into these. The values are
 * the output's codes from as early on as the activation allows. */
struct FoldedEpilogue {
    uint32_t form;
    sn_activation activation;
    Affine first; /* joins each column's scale and bias; maps an inner coding onto 0 to 1 */
    float inner_zero;
    Affine after_inner;
    float residual_gain;
    Affine after_activation;
    float lowest_code, highest_code;
    int residual_offset; /* in a slot; 0 if the result takes the residual's place */
};

/* True if the job's residual and result can pass through a slot, and its epilogue be folded. */
bool can_be_staged(const ByteJob &job);

FoldedEpilogue fold_epilogue(const ByteJob &job);

/* Within each 16 filters, a box has the even ones first. That makes a thread's two columns
 * neighbours. The map's coordinates are the depth, two zeros and the column / 16. */
snug_status map_paired_filters(CUtensorMap &map, const ByteJob &job, int box_filters);

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

__device__ inline void start_paired_filters(void *to, const CUtensorMap &map, Barrier &barrier,
                                            int depth, int column) {
    start_box(to, map, barrier, depth, BoxCorner{0, 0, column / warp_columns});
}

__device__ inline bool leads_warp() {
    return threadIdx.x % warp_threads == 0;
}

__device__ inline void arrive_as_warp(Barrier &barrier) {
    if (leads_warp()) {
        barrier.arrive();
    }
}

/* Shows a warp's results to the TMA unit and the tensor cores. */
__device__ inline void hand_over(Barrier &written) {
    publish_stores();
    __syncwarp();
    arrive_as_warp(written);
}

/* The teams take the registers that the fifth warpgroup gives up. */
__device__ inline void take_registers() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 112;");
}

__device__ inline void give_up_registers() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 32;");
}

/* What a column's sums are multiplied by, and what is then added. */
__device__ inline Affine column_terms(const sn_cuda_byte_layer &layer, const Affine &first,
                                      int column) {
    int own = min(column, layer.columns - 1);
    float scale = layer.scales[own] * (layer.input_scale != nullptr ? *layer.input_scale : 1);
    float offset = float(-layer.column_sums[own] * input_zero_of(layer));
    return {scale * first.gain, first(fmaf(offset, scale, layer.bias[own]))};
}

#endif
