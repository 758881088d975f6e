/* The epilogue of the persistent GEMM: one warpgroup turns a tile's sums into results in shared
 * memory, from where they go out.
 *
 * With `IsExtended` it can also normalise, give moments, run a chain and leave gaps in the output.
 * Plain layers have a kernel without those, which keeps their code short. */
#pragma once

#include "backend/cuda/gemm/chain.cuh"
#include "backend/cuda/gemm/row_moments.cuh"
#include "backend/cuda/gemm/tensor_maps.cuh"

constexpr int persistent_rows = 128;
constexpr int persistent_group_threads = 4 * warp_threads;

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

template <typename T, int Columns, bool IsExtended> struct PersistentEpilogue {
    static constexpr int fragments = Columns / 8;
    static constexpr int boxes = Columns / box_columns_of<T>;
    static constexpr int N = vector_width<T>;

    /* A thread finishes its sums in parts: those of two rows, within 64 columns. */
    static constexpr int pairs_at_once = 16;
    static_assert(pairs_at_once * 4 == SN_MOMENTS_PART);
    using Part = Floats<2 * pairs_at_once>;

    const TmaGemm &job;
    StepRow (*staged)[persistent_rows]; /* the residual, and then the result */
    Barrier &residual_arrived;
    int meeting; /* the number of the barrier for this warpgroup alone */
    int row;
    int column;
    int thread = int(threadIdx.x) % persistent_group_threads;
    float accumulators[2][fragments][4];
    Words<T, 2> biases[fragments];

    /* Four threads share four rows, and each keeps the norm of one. */
    sn_row_norm own_norm = {0, 1};

    __device__ int column_of(int fragment) const {
        return column + fragment * 8 + thread % 4 * 2;
    }

    /* Within the tile, one of the four rows in which this thread has sums. */
    __device__ int row_of(int which) const {
        return which / 2 * 64 + thread / warp_threads * 16 + which % 2 * 8 + thread / 4 % 8;
    }

    __device__ bool stages_residual() const {
        return job.tensors.residual != nullptr &&
               !(IsExtended && job.residual_use == SN_RESIDUAL_CHAINED);
    }

    /* The plain kernel's sums start as the bias. */
    __device__ void begin() {
        UNROLLED_FOR(fragment, fragments) {
            uint32_t pixel = column_of(fragment);
            int at = IsExtended && job.has_gaps ? peel(pixel, job.spread_channels) : int(pixel);
            biases[fragment] = {};
            if (job.tensors.bias != nullptr && column_of(fragment) < job.columns) {
                biases[fragment] = load_words<2>(static_cast<const T *>(job.tensors.bias) + at);
            }
            const Floats<2> bias = IsExtended ? Floats<2>{} : widen<T, 2>(biases[fragment]);
            UNROLLED_FOR(part, 8) {
                accumulators[part / 4][fragment][part % 4] = bias[part % 2];
            }
        }
        prefetch_affine(job, column, Columns, thread);
        if (IsExtended && job.norm.input != SN_NORMS_NOTHING) {
            own_norm = row_norm_from(job, sum_moments<1, 16>(job, row + row_of(thread % 4), 0));
        }
        pin(accumulators[0]);
        pin(accumulators[1]);
        if (thread == 0) {
            reuse_staging();
        }
        __syncwarp();
    }

    /* By the one thread that stored the last result. */
    __device__ void reuse_staging() const {
        await_stored_boxes();
        if (stages_residual()) {
            residual_arrived.arrive_and_announce(boxes * sizeof staged[0]);
        }
        UNROLLED_FOR(box, boxes) {
            int left = column + box * box_columns_of<T>;
            if (stages_residual()) {
                start_box(staged[box], job.residual, residual_arrived, left, row);
            } else if (IsExtended && job.tensors.residual != nullptr) {
                prefetch_box(job.residual, left, row);
            }
        }
    }

    /* Where a pair of the sums lies among the results. */
    __device__ T *result_at(int pair) const {
        int fragment = pair / 2 % fragments;
        int down = row_of(pair / (2 * fragments) * 2 + pair % 2);
        int across = fragment * 8 % box_columns_of<T> / N + thread % 4 * 2 / N;
        uint4 *vector = &staged[fragment * 8 / box_columns_of<T>][down][across ^ thread / 4 % 8];
        return reinterpret_cast<T *>(vector) + thread % 4 * 2 % N;
    }

    /* Of the row of an even pair, or of an odd one. */
    __device__ sn_row_norm norm_of(int pair) const {
        int holder = pair / (2 * fragments) * 2 + pair % 2;
        return {__shfl_sync(~0U, own_norm.mean, holder, 4),
                __shfl_sync(~0U, own_norm.factor, holder, 4)};
    }

    __device__ void scale_rows_and_add_bias(Part &values, int first) const {
        bool scales = job.norm.input == SN_NORMS_ROWS;
        const float factors[] = {scales ? norm_of(first).factor : 1,
                                 scales ? norm_of(first + 1).factor : 1};
        UNROLLED_FOR(element, 2 * pairs_at_once) {
            const Floats<2> bias = widen<T, 2>(biases[(first / 2 + element / 4) % fragments]);
            values[element] = fmaf(values[element], factors[element / 2 % 2], bias[element % 2]);
        }
    }

    /* Calls body(element, scale, shift) for each of a part. */
    template <typename Body> __device__ void visit_affine(int first, Body body) const {
        UNROLLED_FOR(couple, pairs_at_once / 2) {
            int at = column_of((first / 2 + couple) % fragments);
            const float *terms = job.tensors.affine + min(at, job.columns - 2);
            const Floats<2> scales = load<2>(terms);
            const Floats<2> shifts = load<2>(terms + job.columns);
            UNROLLED_FOR(part, 4) {
                body(4 * couple + part, scales[part % 2], shifts[part % 2]);
            }
        }
    }

    __device__ Part residuals(int first) const {
        Part values;
        UNROLLED_FOR(pair, pairs_at_once) {
            const Floats<2> residual = load<2>(result_at(first + pair));
            values[2 * pair] = residual[0];
            values[2 * pair + 1] = residual[1];
        }
        return values;
    }

    template <typename Join>
    __device__ void join_residual(Part &values, int first, Join join) const {
        const Part others = residuals(first);
        UNROLLED_FOR(element, 2 * pairs_at_once) {
            values[element] = join(values[element], others[element]);
        }
    }

    __device__ void add_normed_residual(Part &values, int first) const {
        const sn_row_norm norms[] = {norm_of(first), norm_of(first + 1)};
        const Part others = residuals(first);
        visit_affine(first, [&](int element, float scale, float shift) {
            const sn_row_norm &norm = norms[element / 2 % 2];
            values[element] += fmaf((others[element] - norm.mean) * norm.factor, scale, shift);
        });
    }

    __device__ void apply_tail(Part &values, int first) const {
        if (job.tensors.affine != nullptr) {
            visit_affine(first, [&](int element, float scale, float shift) {
                values[element] = fmaf(values[element], scale, shift);
            });
        }
        if (job.residual_use == SN_RESIDUAL_LATE) {
            join_residual(values, first, [](float value, float term) { return value + term; });
        } else if (job.residual_use == SN_RESIDUAL_GATE) {
            join_residual(values, first, [](float value, float gate) { return value * gate; });
        }
    }

    __device__ void write_moments(const Part &values, int first) const {
        int left = column + first / 2 % fragments * 8;
        Floats<4> sums = {}; /* of the even row, then of the odd one */
        UNROLLED_FOR(element, 2 * pairs_at_once) {
            if (left + element / 4 * 8 < job.columns) {
                sums[element & 2] += values[element];
                sums[(element & 2) + 1] += values[element] * values[element];
            }
        }
        UNROLLED_FOR(sum, 4) {
            sums[sum] += __shfl_xor_sync(~0U, sums[sum], 1);
            sums[sum] += __shfl_xor_sync(~0U, sums[sum], 2);
        }
        bool is_odd = thread % 2 != 0;
        int own = row + row_of(first / (2 * fragments) * 2 + int(is_odd));
        if (thread % 4 < 2 && own < job.rows && left < job.columns) {
            store(result_moments_at(job, own, left),
                  Floats<2>{{is_odd ? sums[2] : sums[0], is_odd ? sums[3] : sums[1]}});
        }
    }

    __device__ void finish_pairs(int first) const {
        Part values;
        UNROLLED_FOR(element, 2 * pairs_at_once) {
            int at = 2 * first + element;
            values[element] = accumulators[at / (4 * fragments)][at / 4 % fragments][at % 4];
        }
        if constexpr (IsExtended) {
            scale_rows_and_add_bias(values, first);
        }
        if (job.tensors.residual != nullptr && job.residual_use == SN_RESIDUAL_EARLY) {
            join_residual(values, first, [](float value, float term) { return value + term; });
        }
        activate_among<T, PERSISTENT_ACTIVATIONS>(values, job.activation);
        if (IsExtended && job.norm.input == SN_NORMS_RESIDUAL) {
            add_normed_residual(values, first);
        } else if (!IsExtended || sn_chain_is_empty(&job.chain)) {
            apply_tail(values, first);
        }
        UNROLLED_FOR(pair, pairs_at_once) {
            store(result_at(first + pair), Floats<2>{{values[2 * pair], values[2 * pair + 1]}});
        }
        if (IsExtended && job.tensors.result_moments != nullptr) {
            write_moments(values, first);
        }
    }

    /* Threads take the staged results as whole vectors, a few rows at a time, and store them. */
    __device__ void store_by_threads() const {
        constexpr int rows_at_once = 4;
        constexpr int row_step = persistent_group_threads / (Columns / N);
        int across = thread % (Columns / N);
        int channel = column + across * N;
        int rows = channel < job.columns ? min(job.rows - row, persistent_rows) : 0;
#pragma unroll 1
        for (int top = thread / (Columns / N); top < rows; top += rows_at_once * row_step) {
            Words<T, N> results[rows_at_once];
            UNROLLED_FOR(turn, rows_at_once) {
                int down = top + turn * row_step;
                const uint4 &vector = staged[across / step_vectors][down][(across ^ down) % 8];
                results[turn] = load_words<N>(reinterpret_cast<const T *>(&vector));
            }
            if (!sn_chain_is_empty(&job.chain)) {
                apply_chain(results, channel, row + top, row_step);
            }
            UNROLLED_FOR(turn, rows_at_once) {
                if (int down = top + turn * row_step; down < rows) {
                    T *to =
                        static_cast<T *>(job.tensors.output) + job.output_at(row + down, channel);
                    *reinterpret_cast<Words<T, N> *>(to) = results[turn];
                }
            }
        }
    }

    template <int Rows>
    __device__ void apply_chain(Words<T, N> (&results)[Rows], int channel, int top,
                                int row_step) const {
        Words<T, N> others[Rows] = {};
        UNROLLED_FOR(turn, Rows) {
            int own = top + turn * row_step;
            if (job.residual_use == SN_RESIDUAL_CHAINED && own < job.rows) {
                others[turn] = load_words<N>(static_cast<const T *>(job.tensors.residual) +
                                             own * job.residual_pitch + channel);
            }
        }
        auto values =
            ChainState<T, N, Rows>::gathered([&](int turn) { return widen<T, N>(results[turn]); });
        run_chain<T, N>(job.chain, values, others, job.tensors.affine + channel, job.columns);
        UNROLLED_FOR(pair, Rows * N / 2) {
            results[pair / (N / 2)].elements[pair % (N / 2)] =
                narrow_pair<T>(values[2 * pair], values[2 * pair + 1]);
        }
    }

    /* `turn` counts this warpgroup's tiles. */
    __device__ void end(int turn) {
        meet(meeting, persistent_group_threads);
        if (stages_residual()) {
            residual_arrived.await(turn);
        }
        UNROLLED_FOR(part, 4 * fragments / pairs_at_once) {
            finish_pairs(part * pairs_at_once);
        }
        publish_stores();
        meet(meeting, persistent_group_threads);
        if constexpr (IsExtended) {
            if (job.has_gaps || !sn_chain_is_empty(&job.chain)) {
                store_by_threads();
                meet(meeting, persistent_group_threads); /* before the next residual arrives */
                return;
            }
        }
        UNROLLED_FOR(box, boxes) {
            if (thread == 0 && column + box * box_columns_of<T> < job.columns) {
                start_storing_box(job.output, staged[box], column + box * box_columns_of<T>, row);
            }
        }
    }
};

#endif
