/* The epilogue of the persistent GEMM. Each warp works alone. It has 16 rows in each half of a
 * tile, turns those into results in shared memory, and has the TMA unit store them.
 *
 * This must be over before the other warpgroup has multiplied its tile, and a warp has no others
 * to hide its waits. So reads from global memory are asked for ahead of the multiplication, and
 * each choice is made once for all of a half's sums. */
#pragma once

#include "backend/cuda/common/activation.cuh"
#include "backend/cuda/gemm/row_moments.cuh"
#include "backend/cuda/gemm/tensor_maps.cuh"

/* A warp's shared memory for its rows in one half: the residual, and then the result. */
template <typename T, int Columns>
using StagedRows = StepRow[Columns / box_columns_of<T>][warp_rows];

/* Floats need twice the room, so their halves take turns in it. That leaves as many stages. */
template <typename T> constexpr int staged_halves = sizeof(T) == 2 ? 2 : 1;

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

template <typename T, int Columns> struct PersistentEpilogue {
    static constexpr bool is_narrow = sizeof(T) == 2;
    static constexpr int N = vector_width<T>;
    static constexpr int fragments = Columns / 8;
    static constexpr int squares = Columns / 16;
    static constexpr int boxes = Columns / box_columns_of<T>;
    static constexpr int moment_rounds = 4;

    /* A thread's share of a half: for each 8 columns, a pair in one row and a pair 8 rows below. */
    static constexpr int size = 4 * fragments;
    using Values = Floats<size>;

    const TmaGemm &job;
    StagedRows<T, Columns> *staged;
    Barrier &residual_arrived;
    int &residual_phase;
    int row; /* this warp's first */
    int column;
    int halves;
    int lane = int(threadIdx.x) % warp_threads;
    float accumulators[2][fragments][4] = {};
    Words<T, 2> biases[fragments] = {};

    /* Four threads share four rows, and each reads every fourth pair of their moments. */
    Words<float, 2> moments[4][moment_rounds] = {};
    sn_row_norm norms[4] = {{0, 1}, {0, 1}, {0, 1}, {0, 1}};

    __device__ StagedRows<T, Columns> &staging(int half) const {
        return staged[half % staged_halves<T>];
    }

    __device__ int top_of(int half) const {
        return row + half * half_tile_rows;
    }

    /* One of the four rows in which this thread has sums. */
    __device__ int own_row(int which) const {
        return top_of(which / 2) + which % 2 * 8 + lane / 4;
    }

    __device__ int own_column() const {
        return column + lane % 4 * 2;
    }

    __device__ bool normalizes() const {
        return is_narrow && job.norm.input != SN_NORMS_NOTHING;
    }

    __device__ void request_biases() {
        const T *bias = static_cast<const T *>(job.tensors.bias);
        int left = job.columns - own_column();
        if (job.has_gaps) {
            UNROLLED_FOR(fragment, fragments) {
                uint32_t pixel = own_column() + fragment * 8;
                biases[fragment] = load_words<2>(bias + peel(pixel, job.spread_channels));
            }
            return;
        }
        bias += own_column();
        UNROLLED_FOR(fragment, fragments) {
            if (fragment * 8 < left) {
                biases[fragment] = load_words<2>(bias + fragment * 8);
            }
        }
    }

    __device__ void request_moments() {
        int left = job.normed_parts - lane % 4;
        UNROLLED_FOR(which, 4) {
            int first = min(own_row(which), job.rows - 1) * job.normed_parts + lane % 4;
            const auto *pairs = reinterpret_cast<const Words<float, 2> *>(job.tensors.moments);
            pairs += first;
            UNROLLED_FOR(round, moment_rounds) {
                if (4 * round < left) {
                    moments[which][round] = pairs[4 * round];
                }
            }
        }
    }

    __device__ void request_residual(int first) const {
        int end = min(first + staged_halves<T>, halves);
        await_stored_boxes();
        residual_arrived.arrive_and_announce((end - first) * int(sizeof staged[0]));
#pragma unroll 1
        for (int half = first; half < end; half++) {
            UNROLLED_FOR(box, boxes) {
                start_box(staging(half)[box], job.residual, residual_arrived,
                          column + box * box_columns_of<T>, top_of(half));
            }
        }
    }

    __device__ void begin() {
        if (job.tensors.bias != nullptr) {
            request_biases();
        }
        if (normalizes()) {
            request_moments();
        }
        prefetch_affine(job, column, Columns, lane);
        if (job.tensors.residual != nullptr && lane == 0) {
            request_residual(0);
        }
        __syncwarp();
        pin(accumulators[0]);
        pin(accumulators[1]);
    }

    __device__ void find_norms() {
        Floats<2> sums[4] = {};
        if (job.normed_parts > 4 * moment_rounds) {
            UNROLLED_FOR(which, 4) {
                sums[which] = sum_moments<4, 2>(job, own_row(which), 4 * moment_rounds + lane % 4);
            }
        }
        UNROLLED_FOR(at, 8 * moment_rounds) {
            sums[at / 2 % 4][at % 2] +=
                __uint_as_float(moments[at / 2 % 4][at / 8].elements[at % 2]);
        }
        UNROLLED_FOR(at, 16) {
            float &sum = sums[at / 2 % 4][at % 2];
            sum += __shfl_xor_sync(~0U, sum, 1 << at / 8);
        }
        UNROLLED_FOR(which, 4) {
            norms[which] = row_norm_from(job, sums[which]);
        }
    }

    template <int Half> __device__ void take_sums(Values &values) const {
        bool scales = is_narrow && job.norm.input == SN_NORMS_ROWS;
        UNROLLED_FOR(element, size) {
            values[element] = fmaf(accumulators[Half][element / 4][element % 4],
                                   scales ? norms[2 * Half + element / 2 % 2].factor : 1,
                                   widen<T, 2>(biases[element / 4])[element % 2]);
        }
    }

    /* For 16-bit elements: this thread's row in one of a half's squares of 16 x 16. */
    __device__ uint4 *square_row(int half, int square) const {
        return &staging(half)[square / 4][lane % 16][(square % 4 * 2 + lane / 16) ^ lane % 8];
    }

    /* For floats: where one of this thread's pairs lies. */
    __device__ T *pair_at(int half, int pair) const {
        int vector = pair / 2 % 4 * 2 + lane % 4 / 2;
        uint4 &words = staging(half)[pair / 8][pair % 2 * 8 + lane / 4][vector ^ lane / 4];
        return reinterpret_cast<T *>(&words) + lane % 2 * 2;
    }

    /* Calls body(element, residual) for each of a half. */
    template <typename Body> __device__ void visit_residual(int half, Body body) const {
        uint32_t words[squares][4];
        UNROLLED_FOR(square, is_narrow ? squares : 0) {
            load_matrices<false>(words[square], square_row(half, square));
        }
        UNROLLED_FOR(pair, size / 2) {
            Floats<2> residuals;
            if constexpr (is_narrow) {
                residuals = widen<T, 2>({{words[pair / 4][pair % 4]}});
            } else {
                residuals = load<2>(pair_at(half, pair));
            }
            body(2 * pair, residuals[0]);
            body(2 * pair + 1, residuals[1]);
        }
    }

    __device__ void add_residual(Values &values, int half) const {
        visit_residual(half, [&](int element, float residual) { values[element] += residual; });
    }

    __device__ void stage(const Values &values, int half) const {
        UNROLLED_FOR(square, squares) {
            uint32_t words[4];
            UNROLLED_FOR(word, 4) {
                int pair = 4 * square + word;
                if constexpr (is_narrow) {
                    words[word] = narrow_pair<T>(values[2 * pair], values[2 * pair + 1]);
                } else {
                    store(pair_at(half, pair), Floats<2>{{values[2 * pair], values[2 * pair + 1]}});
                }
            }
            if constexpr (is_narrow) {
                store_matrices(square_row(half, square), words);
            }
        }
    }

    /* Columns past the last take the terms of the last. */
    __device__ float affine_of(float value, int element) const {
        const float *terms =
            job.tensors.affine + min(own_column() + element / 4 * 8, job.columns - 2);
        return fmaf(value, load<2>(terms)[element % 2], load<2>(terms + job.columns)[element % 2]);
    }

    __device__ void apply_tail(Values &values, int half) const {
        if (is_narrow && job.norm.input == SN_NORMS_RESIDUAL) {
            const sn_row_norm own[] = {half == 0 ? norms[0] : norms[2],
                                       half == 0 ? norms[1] : norms[3]};
            return visit_residual(half, [&](int element, float residual) {
                const sn_row_norm &norm = own[element / 2 % 2];
                values[element] += affine_of((residual - norm.mean) * norm.factor, element);
            });
        }
        if (job.tensors.affine != nullptr) {
            UNROLLED_FOR(element, size) {
                values[element] = affine_of(values[element], element);
            }
        }
        if (job.residual_use == SN_RESIDUAL_LATE) {
            add_residual(values, half);
        } else if (job.residual_use == SN_RESIDUAL_GATE) {
            visit_residual(half, [&](int element, float gate) { values[element] *= gate; });
        }
    }

    __device__ void write_moments(Values &values, int half) const {
        constexpr int parts = Columns / SN_MOMENTS_PART;
        if (column + Columns > job.columns) {
            UNROLLED_FOR(element, size) {
                values[element] = column + element / 4 * 8 < job.columns ? values[element] : 0;
            }
        }
        Floats<4> sums[parts] = {}; /* of the upper row, then of the lower one */
        UNROLLED_FOR(element, size) {
            Floats<4> &own = sums[element / (size / parts)];
            own[element & 2] += values[element];
            own[(element & 2) + 1] += values[element] * values[element];
        }
        /* Each of the four threads ends with one of the four totals. */
        bool is_lower = (lane & 2) != 0;
        bool is_square = (lane & 1) != 0;
        float totals[parts];
        UNROLLED_FOR(part, parts) {
            const Floats<4> &all = sums[part];
            Floats<2> own;
            UNROLLED_FOR(sum, 2) {
                own[sum] = (is_lower ? all[2 + sum] : all[sum]) +
                           __shfl_xor_sync(~0U, is_lower ? all[sum] : all[2 + sum], 2);
            }
            totals[part] = (is_square ? own[1] : own[0]) +
                           __shfl_xor_sync(~0U, is_square ? own[0] : own[1], 1);
        }
        int down = own_row(2 * half + int(is_lower));
        float *to = result_moments_at(job, down, column) + int(is_square);
        UNROLLED_FOR(part, parts) {
            if (down < job.rows && column + part * SN_MOMENTS_PART < job.columns) {
                to[2 * part] = totals[part];
            }
        }
    }

    /* What lies outside the output is dropped. */
    __device__ void store_by_tma(int half) const {
        publish_stores();
        __syncwarp();
        if (lane == 0 && top_of(half) < job.rows) {
            UNROLLED_FOR(box, boxes) {
                if (int left = column + box * box_columns_of<T>; box == 0 || left < job.columns) {
                    start_storing_box(job.output, staging(half)[box], left, top_of(half));
                }
            }
        }
        __syncwarp();
    }

    /* For an output with gaps: each thread takes whole vectors from four rows. */
    __device__ void store_by_threads(int half) const {
        __syncwarp();
        int64_t offsets[boxes];
        UNROLLED_FOR(box, boxes) {
            offsets[box] = job.column_at(column + box * box_columns_of<T> + lane % 8 * N);
        }
#pragma unroll 2
        for (int down = lane / 8; down < warp_rows; down += 4) {
            T *to = static_cast<T *>(job.tensors.output) + job.row_at(top_of(half) + down);
            UNROLLED_FOR(box, boxes) {
                const uint4 vector = staging(half)[box][down][(lane ^ down) % 8];
                if (top_of(half) + down < job.rows &&
                    column + box * box_columns_of<T> + lane % 8 * N < job.columns) {
                    *reinterpret_cast<uint4 *>(to + offsets[box]) = vector;
                }
            }
        }
    }

    __device__ void finish(Values &values, int half) const {
        if (job.tensors.residual != nullptr && job.residual_use == SN_RESIDUAL_EARLY) {
            add_residual(values, half);
        }
        /* A product in tf32 is no more exact than one in 16 bits. */
        activate_among<__half, PERSISTENT_ACTIVATIONS>(values, job.activation);
        if (job.tensors.affine != nullptr || job.residual_use != SN_RESIDUAL_EARLY) {
            apply_tail(values, half);
        }
        stage(values, half);
        if (is_narrow && job.tensors.result_moments != nullptr) {
            write_moments(values, half);
        }
        if (job.has_gaps) {
            store_by_threads(half);
        } else {
            store_by_tma(half);
        }
    }

    __device__ void await_staging() {
        if (job.tensors.residual != nullptr) {
            residual_arrived.await(residual_phase++);
        } else {
            await_stored_boxes();
            __syncwarp();
        }
    }

    __device__ void end() {
        if (normalizes()) {
            find_norms();
        }
        Values values;
        take_sums<0>(values);
        await_staging();
#pragma unroll 1
        for (int half = 0;;) {
            finish(values, half);
            if (++half == halves) {
                return;
            }
            take_sums<1>(values);
            if constexpr (staged_halves<T> == 1) {
                if (job.tensors.residual != nullptr && lane == 0) {
                    request_residual(1);
                }
                __syncwarp();
                await_staging();
            }
        }
    }
};

#endif
