/* Brings a step of each operand into shared memory. Vector v of row r lies at v ^ (r % 8), which
 * spreads any eight rows over all banks. What lies outside an operand, or in the padding, is zero.
 */
#pragma once

#include "backend/cuda/common/tensor_core.cuh"
#include "backend/cuda/gemm/tile.cuh"

/* A thread brings one vector of every rows_per_pass-th row. */
constexpr int rows_per_pass = block_threads / step_vectors;

__device__ inline int own_row(int pass) {
    return int(threadIdx.x) / step_vectors + pass * rows_per_pass;
}

__device__ inline uint4 *own_vector(StepRow *rows, int pass) {
    return &rows[own_row(pass)][(threadIdx.x ^ own_row(0)) % step_vectors];
}

/* The depth at which this thread's vector of a step begins. */
template <typename T> __device__ inline int own_depth(int step) {
    return (step * step_vectors + int(threadIdx.x) % step_vectors) * vector_width<T>;
}

/* A vector whose lanes come from fetch(lane), which gives NULL for a zero. */
template <typename T, typename Fetch> __device__ inline uint4 gather_vector(Fetch fetch) {
    Vector<T, vector_width<T>> vector;
    UNROLLED_FOR(element, vector_width<T>) {
        const T *from = fetch(element);
        vector.elements[element] = from != nullptr ? *from : T(0.0F);
    }
    uint4 words;
    memcpy(&words, &vector, sizeof words);
    return words;
}

/* A thread's copies of one step. On Turing they wait in registers from `start` until `land`, so
 * that the products in between hide the reading. Elsewhere they are asynchronous. */
template <int Passes> struct StepCopies {
    uint4 vectors[is_turing ? Passes : 1];

    __device__ void start(StepRow *rows, int pass, const void *from, bool exists) {
        if constexpr (is_turing) {
            vectors[pass] = exists ? *static_cast<const uint4 *>(from) : uint4{};
        } else {
            start_copy(own_vector(rows, pass), from, exists);
        }
    }

    __device__ void put(StepRow *rows, int pass, uint4 vector) {
        *(is_turing ? &vectors[pass] : own_vector(rows, pass)) = vector;
    }

    __device__ void land(StepRow *rows) const {
        UNROLLED_FOR(pass, is_turing ? Passes : 0) {
            *own_vector(rows, pass) = vectors[pass];
        }
    }
};

/* The left operand. */
template <typename T, int Rows, bool IsRagged> struct WindowLoader {
    static constexpr int passes = Rows / rows_per_pass;
    const Gemm &job;
    const T *input;
    int tops[passes];
    int lefts[passes];
    uint32_t corners[passes]; /* offsets, which may wrap where a corner lies in the padding */

    struct Tap {
        int down;
        int across;
        uint32_t offset;
    };

    __device__ WindowLoader(const Gemm &work, const TilePlace &place)
        : job(work),
          input(static_cast<const T *>(job.tensors.input) + place.group * job.channels.value) {
        UNROLLED_FOR(pass, passes) {
            /* Rows past the end are moved below the picture. */
            uint32_t image = min(place.row + own_row(pass), job.rows - 1);
            lefts[pass] = peel(image, job.output_width) * job.strides[1] - job.pads[1];
            tops[pass] = peel(image, job.output_height) * job.strides[0] - job.pads[0];
            corners[pass] =
                ((image * job.height + tops[pass]) * job.width + lefts[pass]) * job.input_pitch;
            tops[pass] = place.row + own_row(pass) < job.rows ? tops[pass] : job.height;
        }
    }

    __device__ Tap tap_at(int depth) const {
        uint32_t row = min(depth, job.depth);
        int channel = peel(row, job.channels);
        int across = peel(row, job.kernel_width) * job.dilations[1];
        uint32_t down = row * job.dilations[0];
        /* Past the depth, the tap is moved out of every picture. */
        return {int(down), depth < job.depth ? across : -int(SN_CUDA_MAX_ITEMS / 2),
                (down * job.width + across) * job.input_pitch + channel};
    }

    __device__ bool sees(int pass, const Tap &tap) const {
        return uint32_t(tops[pass] + tap.down) < uint32_t(job.height) &&
               uint32_t(lefts[pass] + tap.across) < uint32_t(job.width);
    }

    __device__ StepCopies<passes> start(StepRow *rows, int step) const {
        StepCopies<passes> copies;
        int depth = own_depth<T>(step);
        if (IsRagged && !job.has_wide_operands) {
            UNROLLED_FOR(pass, passes) {
                copies.put(rows, pass, gather_vector<T>([&](int lane) {
                               const Tap tap = tap_at(depth + lane);
                               return sees(pass, tap) ? input + (corners[pass] + tap.offset)
                                                      : nullptr;
                           }));
            }
            return copies;
        }
        const Tap tap = tap_at(depth);
        UNROLLED_FOR(pass, passes) {
            copies.start(rows, pass, input + (corners[pass] + tap.offset), sees(pass, tap));
        }
        return copies;
    }
};

/* The right operand. */
template <typename T, int Columns, bool IsRagged> struct FilterLoader {
    const Gemm &job;
    const T *first;
    int count;

    __device__ FilterLoader(const Gemm &work, const TilePlace &place)
        : job(work), first(static_cast<const T *>(job.tensors.weights) +
                           (place.group * job.columns + place.column) * job.depth),
          count(min(job.columns - place.column, Columns)) {
    }

    __device__ StepCopies<Columns / rows_per_pass> start(StepRow *rows, int step) const {
        StepCopies<Columns / rows_per_pass> copies;
        int depth = own_depth<T>(step);
        UNROLLED_FOR(pass, Columns / rows_per_pass) {
            const T *from = first + (uint32_t(own_row(pass)) * job.depth + depth);
            bool exists = own_row(pass) < count;
            if (IsRagged && !job.has_wide_operands) {
                copies.put(rows, pass, gather_vector<T>([&](int lane) {
                               return exists && depth + lane < job.depth ? from + lane : nullptr;
                           }));
            } else {
                copies.start(rows, pass, from, exists && depth < job.depth);
            }
        }
        return copies;
    }

    /* Asks for some steps to be on their way from memory. */
    __device__ void prefetch(int first_step, int end_step) const {
        const T *row = first + int(threadIdx.x) % Columns * int64_t(job.depth);
        for (int step = first_step + int(threadIdx.x) / Columns;
             step < end_step && int(threadIdx.x) % Columns < count;
             step += block_threads / Columns) {
            prefetch_to_l2(row + step * int(step_bytes / sizeof(T)));
        }
    }
};
