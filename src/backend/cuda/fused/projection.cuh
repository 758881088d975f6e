/* What the two kernels of an inverted bottleneck share: a 1 x 1 convolution from shared memory, in
 * units of 16 pixels and 16 channels.
 *
 * The weights' rows are so ordered in shared memory that a thread's sums of the unit's two
 * products are four neighbouring channels, in each of two pixels. */
#pragma once

#include "backend/cuda/common/tensor_core.cuh"
#include "backend/cuda/fused/bottleneck.h"
#include "backend/cuda/fused/loop_activations.cuh"

constexpr int unit_side = 16;

/* The projection's activation, which can only be a clip. */
struct ProjectionBounds {
    float low = -INFINITY;
    float high = INFINITY;

    explicit ProjectionBounds(const sn_cuda_dense_layer &layer) {
        if (layer.activation.code == SN_CODE_RELU) {
            low = 0;
        } else if (layer.activation.code == SN_CODE_CLIP) {
            low = layer.activation.b;
            high = layer.activation.c;
        }
    }

    static bool suit(const sn_cuda_dense_layer &layer) {
        sn_code code = layer.activation.code;
        return (code == SN_CODE_NONE || code == SN_CODE_RELU || code == SN_CODE_CLIP) &&
               layer.affine == nullptr && layer.residual_use == SN_RESIDUAL_EARLY;
    }
};

/* The vectors in a row of shared memory with so many channels: whole units, and one more vector,
 * which spreads neighbouring rows over the banks. */
__host__ __device__ constexpr int padded_vectors(int channels) {
    return (channels + unit_side - 1) / unit_side * 2 + 1;
}

/* Keeps the compiler from working a value out again wherever it is used. */
__device__ inline uint32_t opaque(uint32_t value) {
    asm("" : "+r"(value));
    return value;
}

/* A place in the block's shared memory, which moves by vectors. In the loops here, the compiler
 * would spend more on converting pointers than on the work. */
struct SharedPlace {
    uint32_t address;

    __device__ static SharedPlace at(int vector) {
        return {opaque(shared_address(shared_memory<uint4>()) + vector * 16)};
    }

    __device__ SharedPlace operator+(int vectors) const {
        return {address + vectors * 16};
    }

    __device__ void *pointer() const {
        return __cvta_shared_to_generic(address);
    }
};

/* The row of the weights that has this channel. */
__device__ inline int row_of_channel(int channel) {
    return (channel & ~14) | (channel & 2) << 2 | (channel & 12) >> 1;
}

/* A matrix in memory, or the part of it that a block needs, which is followed by zeros. */
template <typename T> struct MatrixPart {
    const T *first;
    int pitch;
    int rows;
    int columns;
};

/* Shares out the rows of a matrix, each of so many items. Calls visit(item, row, step) for each
 * item that this thread has in every `step`-th row from `row` on. */
template <typename Visit> __device__ void for_own_items(const sn_divisor &items, Visit visit) {
    int step = max(int(quotient(blockDim.x, items)), 1);
#pragma unroll 1
    for (uint32_t at = threadIdx.x; at < step * items.value; at += blockDim.x) {
        uint32_t row = at;
        int item = peel(row, items);
        visit(item, int(row), step);
    }
}

/* The block starts to copy `rows` rows of so many vectors, with one vector of padding after each.
 */
template <bool AreWeights, typename T>
__device__ void start_rows(int to, const MatrixPart<T> &from, int rows, const sn_divisor &vectors) {
    for_own_items(vectors, [&](int vector, int row, int step) {
        const SharedPlace first = SharedPlace::at(to + vector);
        const T *source = from.first + row * from.pitch + vector * 8;
        int existing = vector * 8 < from.columns ? from.rows : 0;
#pragma unroll 4
        for (; row < rows; row += step, source += step * from.pitch) {
            int place = (AreWeights ? row_of_channel(row) : row) * int(vectors.value + 1);
            start_copy((first + place).pointer(), source, row < existing);
        }
    });
}

/* Where a thread points to read a unit's pixels, or its weights, as matrices. */
__device__ inline int pixels_offset(int pitch) {
    int lane = int(threadIdx.x) % warp_threads;
    return lane % 16 * pitch + lane / 16;
}

__device__ inline int weights_offset(int pitch) {
    int lane = int(threadIdx.x) % warp_threads;
    return (lane / 16 * 8 + lane % 8) * pitch + lane / 8 % 2;
}

template <bool Transposed = false>
__device__ void load_unit(uint32_t (&matrices)[4], SharedPlace place) {
    load_matrices<Transposed>(matrices, place.pointer());
}

using UnitSums = float[2][4];

template <typename T>
__device__ void multiply_unit(UnitSums &sums, const uint32_t (&pixels)[4],
                              const uint32_t (&weights)[4]) {
    multiply_fragments<T>(sums[0], pixels, weights[0], weights[1]);
    multiply_fragments<T>(sums[1], pixels, weights[2], weights[3]);
}

/* The four channels of the first pixel, then those of the second. */
__device__ inline Floats<8> by_pixel(const UnitSums &sums) {
    return {{sums[0][0], sums[0][1], sums[1][0], sums[1][1], sums[0][2], sums[0][3], sums[1][2],
             sums[1][3]}};
}

/* These two are single instructions, where the compiler would branch. They move four elements. */

__device__ inline uint2 load_quad_if(bool wanted, const void *from) {
    uint2 words = {};
    asm volatile("{\n"
                 ".reg .pred wanted;\n"
                 "setp.ne.u32 wanted, %3, 0;\n"
                 "@wanted ld.global.v2.u32 {%0, %1}, [%2];\n"
                 "}"
                 : "+r"(words.x), "+r"(words.y)
                 : "l"(from), "r"(uint32_t(wanted)));
    return words;
}

__device__ inline void store_quad_if(bool wanted, void *to, uint32_t first, uint32_t second) {
    asm volatile("{\n"
                 ".reg .pred wanted;\n"
                 "setp.ne.u32 wanted, %3, 0;\n"
                 "@wanted st.v2.u32 [%0], {%1, %2};\n"
                 "}" ::"l"(to),
                 "r"(first), "r"(second), "r"(uint32_t(wanted))
                 : "memory");
}

/* A thread's part of a unit of the projection. Making it starts the reads that `finish` needs. */
template <typename T> struct ProjectedUnit {
    uint2 bias;
    uint2 residuals[2];
    T *outputs[2];
    bool exists[2];

    ProjectedUnit() = default;

    /* The thread's first pixel is a row of the layer, and its second one lies `apart` rows further.
     * Pixels from `end` on do not exist. */
    __device__ ProjectedUnit(const sn_cuda_dense_layer &layer, int first_column, int row, int apart,
                             int end) {
        int column = first_column + int(threadIdx.x) % 4 * 4;
        bias = load_quad_if(layer.bias != nullptr && column < layer.columns,
                            static_cast<const T *>(layer.bias) + column);
        UNROLLED_FOR(half, 2) {
            auto address_in = [&](const sn_cuda_matrix &matrix) {
                uint32_t offset = uint32_t(row + half * apart) * uint32_t(matrix.pitch) + column;
                return static_cast<T *>(matrix.data) + offset;
            };
            exists[half] = column < layer.columns && row + half * apart < end;
            residuals[half] = load_quad_if(exists[half] && layer.residual.data != nullptr,
                                           address_in(layer.residual));
            outputs[half] = address_in(layer.output);
        }
    }

    __device__ void finish(const UnitSums &sums, const ProjectionBounds &bounds) const {
        const PairOf<T> low = as_pair<T>(narrow_pair<T>(bounds.low, bounds.low));
        const PairOf<T> high = as_pair<T>(narrow_pair<T>(bounds.high, bounds.high));
        const Floats<4> biases = widen<T, 4>({{bias.x, bias.y}});
        UNROLLED_FOR(half, 2) {
            Floats<4> values = widen<T, 4>({{residuals[half].x, residuals[half].y}});
            UNROLLED_FOR(at, 4) {
                values[at] += biases[at] + by_pixel(sums)[4 * half + at];
            }
            uint32_t words[2];
            UNROLLED_FOR(at, 2) {
                const PairOf<T> pair =
                    as_pair<T>(narrow_pair<T>(values[2 * at], values[2 * at + 1]));
                words[at] = as_word(__hmin2_nan(__hmax2_nan(pair, low), high));
            }
            store_quad_if(exists[half], outputs[half], words[0], words[1]);
        }
    }
};
