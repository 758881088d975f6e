/* What the attention kernels share. A block takes a tile of the queries of one head through all
 * tiles of keys, and weighs the values relative to each query's highest score so far. */
#pragma once

#include <cuda_fp8.h>

#include "backend/cuda/attention/attention.h"
#include "backend/cuda/common/vector_types.cuh"
#include "backend/cuda/common/walk.cuh"

/* Keys in a step, and the most queries in a block. */
constexpr int attention_tile = 64;

struct Attention {
    enum Operand {
        output,
        queries,
        keys,
        values,
        mask,
        column_mask,
        operands
    };

    struct Matrix {
        void *data;
        int64_t row_stride;
        int64_t column_stride;
    } matrices[operands];

    Walk<operands> heads;
    int block_queries;
    sn_divisor query_tiles;
    int query_count;
    int key_count;
    int depth; /* of a query or a key */
    int width; /* of a value */
    float scale;
    sn_divisor mask_columns; /* of the grid of keys, if there is a column mask */
    bool mask_is_float;
    bool mask_has_pairs; /* aligned, of neighbouring keys */
    bool column_mask_is_float;
    bool zero_if_hidden;
    bool zero_if_nan;
    float replacing_mask; /* a mask up to this takes the place of the score; NaN if none does */
    float to_fp8;         /* the inverse of the output's scale, or 0 if it holds reals */

    Attention(const sn_attend_args &args, int queries_in_block) : block_queries(queries_in_block) {
        const sn_tensor *all[] = {&args.output, &args.queries, &args.keys,
                                  &args.values, &args.mask,    &args.column_mask};
        int last = args.output.rank - 1;
        for (int i = 0; i < operands; i++) {
            matrices[i] = {all[i]->data, all[i]->strides[last - 1], all[i]->strides[last]};
        }
        for (int axis = last - 2; axis >= 0; axis--) {
            int64_t steps[operands];
            for (int i = 0; i < operands; i++) {
                steps[i] = all[i]->strides[axis];
            }
            heads.add(args.output.dims[axis], steps);
        }
        query_count = int(args.queries.dims[last - 1]);
        key_count = int(args.keys.dims[last - 1]);
        depth = int(args.keys.dims[last]);
        width = int(args.values.dims[last]);
        query_tiles = sn_divisor_of(sn_divide_up(query_count, block_queries));
        scale = float(args.scale);
        mask_is_float = args.mask.dtype == SNUG_FLOAT32;
        mask_has_pairs = has_vectors(args.mask, last, 2);
        column_mask_is_float = args.column_mask.dtype == SNUG_FLOAT32;
        mask_columns = sn_divisor_of(SN_MAX(args.column_mask.dims[last], 1));
        zero_if_hidden = args.zero_if_hidden;
        zero_if_nan = args.zero_if_nan;
        replacing_mask = args.mask_replaces ? SN_REPLACING_MASK : NAN;
        to_fp8 = args.coding.format == SN_FORMAT_FP8 ? 1 / args.coding.scale : 0;
    }

    /* Replacing the score also drops a NaN or an infinity that a hidden key put in it. */
    __device__ float masked(float score, float mask_value) const {
        return mask_value <= replacing_mask ? mask_value : score + mask_value;
    }

    /* Scales and masks scores that lie as tensor cores leave them: a thread has two queries, and
     * two of every eight keys. `rows` point at its first key, from which on `keys` exist. */
    template <bool IsShort, bool HasPairs, typename Element, int Fragments>
    __device__ void add_mask(float (&scores)[Fragments][4], const Element *const (&rows)[2],
                             int64_t stride, int keys) const {
        UNROLLED_FOR(pair, 2 * Fragments) {
            int key = pair / 2 * 8;
            Floats<2> terms = {};
            if (HasPairs && (!IsShort || key < keys)) {
                terms = load<2>(rows[pair % 2] + key);
            }
            UNROLLED_FOR(part, HasPairs ? 0 : 2) {
                if (!IsShort || key + part < keys) {
                    terms[part] = float(rows[pair % 2][(key + part) * stride]);
                }
            }
            UNROLLED_FOR(part, 2) {
                float &score = scores[pair / 2][pair % 2 * 2 + part];
                score = masked(score * scale, terms[part]);
            }
        }
    }

    /* True if a query whose weights have this sum gives zeros, whatever its sums hold. */
    __device__ bool clears(float total) const {
        return zero_if_nan && isnan(total);
    }

    /* What brings a query's weights to a sum of one. */
    __device__ float share(float total) const {
        return total == 0 && zero_if_hidden ? 0 : 1 / total;
    }

    int64_t blocks() const {
        return heads.items * query_tiles.value;
    }
};

/* The head and the queries of one block. */
template <typename T> struct Head {
    const Attention &job;
    int64_t offsets[Attention::operands] = {};
    int first_query;

    __device__ Head(const Attention &work, uint32_t block) : job(work) {
        first_query = peel(block, job.query_tiles) * job.block_queries;
        job.heads.locate(block, offsets);
    }

    template <typename Element = T>
    __device__ Element *row(Attention::Operand operand, int index) const {
        const Attention::Matrix &matrix = job.matrices[operand];
        return static_cast<Element *>(matrix.data) + offsets[operand] + index * matrix.row_stride;
    }

    template <typename Element = T>
    __device__ Element &at(Attention::Operand operand, int index, int column) const {
        return row<Element>(operand, index)[column * job.matrices[operand].column_stride];
    }

    /* Only Hopper has layers that read FP8, and only 16-bit attention writes it. */
    __device__ bool writes_fp8() const {
        return has_warpgroups && sizeof(T) == 2 && job.to_fp8 != 0;
    }

    __device__ void write(int query, int column, float value) const {
        if (writes_fp8()) {
            at<__nv_fp8_e4m3>(Attention::output, query, column) = __nv_fp8_e4m3(value * job.to_fp8);
        } else {
            at(Attention::output, query, column) = T(value);
        }
    }

    __device__ void write_vector(int query, int column, const void *reals) const {
        constexpr int N = vector_width<T>;
        const auto words = load_words<N>(static_cast<const T *>(reals));
        if (!writes_fp8()) {
            *reinterpret_cast<Words<T, N> *>(row(Attention::output, query) + column) = words;
            return;
        }
        const Floats<N> values = widen<T, N>(words);
        Words<uint8_t, N> codes = {};
        UNROLLED_FOR(pair, N / 2) {
            const float2 both = {values[2 * pair] * job.to_fp8, values[2 * pair + 1] * job.to_fp8};
            uint32_t two = __nv_cvt_float2_to_fp8x2(both, __NV_SATFINITE, __NV_E4M3);
            codes.elements[pair / 2] |= two << pair % 2 * 16;
        }
        *reinterpret_cast<Words<uint8_t, N> *>(row<uint8_t>(Attention::output, query) + column) =
            codes;
    }

    __device__ bool has_mask() const {
        return job.matrices[Attention::mask].data != nullptr;
    }

    __device__ bool has_column_mask() const {
        return job.matrices[Attention::column_mask].data != nullptr;
    }

    /* Past the last query or key, these two give that of the last. */

    template <typename Element> __device__ float mask_at(int query, int key) const {
        return float(at<Element>(Attention::mask, min(query, job.query_count - 1),
                                 min(key, job.key_count - 1)));
    }

    __device__ float summed_mask_at(int query, int key) const {
        auto term = [&](Attention::Operand operand, bool is_float, int column) {
            int own = min(query, job.query_count - 1);
            return is_float ? at<float>(operand, own, column) : float(at(operand, own, column));
        };
        uint32_t grid_row = min(key, job.key_count - 1);
        int grid_column = peel(grid_row, job.mask_columns);
        return term(Attention::mask, job.mask_is_float, int(grid_row)) +
               term(Attention::column_mask, job.column_mask_is_float, grid_column);
    }
};

/* One query's softmax so far. */
struct RunningSoftmax {
    float highest = -INFINITY;
    float total = 0; /* of this thread's share of the weights */

    /* While every key is masked, any base will do but an infinite one. */
    __device__ float base() const {
        return highest == -INFINITY ? 0 : highest;
    }

    /* Takes a tile's highest score, and returns the factor by which earlier sums shrink. */
    __device__ float raise(float score) {
        float before = highest;
        highest = fmaxf(highest, score);
        float decay = exponential(before - base());
        total *= decay;
        return decay;
    }

    __device__ float weigh(float score) {
        float weight = exponential(score - base());
        total += weight;
        return weight;
    }
};

/* Over the 2^Bits neighbouring threads that share a query. */
template <int Bits> __device__ inline float highest_among(float value) {
    UNROLLED_FOR(bit, Bits) {
        value = fmaxf(value, __shfl_xor_sync(~0U, value, 1 << bit));
    }
    return value;
}

template <int Bits> __device__ inline float sum_among(float value) {
    UNROLLED_FOR(bit, Bits) {
        value += __shfl_xor_sync(~0U, value, 1 << bit);
    }
    return value;
}
