/* The epilogue of a tile. The sums pass through shared memory, where the blocks that shared the
 * depth each collect some of the rows, and from where threads take whole vectors. */
#pragma once

#include "backend/cuda/common/hopper.cuh"
#include "backend/cuda/gemm/chain.cuh"
#include "backend/cuda/gemm/row_moments.cuh"

template <typename T, int Rows, int Columns, bool IsRagged, bool HasChain = false> struct Epilogue {
    static constexpr int N = vector_width<T>;
    static constexpr int rows_per_turn = block_threads / (Columns / N);
    static constexpr int turns = Rows / rows_per_turn;
    /* A small tile has registers to spare for what the epilogue adds. */
    static constexpr bool reads_early = Rows * Columns <= 64 * 64;
    static constexpr bool can_normalize = sizeof(T) == 2;

    /* The margin keeps rows out of each other's banks. It also holds the row's norm. */
    using SharedRow = float[Columns + 8];

    const Gemm &job;
    int tile_rows;   /* that exist; perhaps more than the tile has */
    int share;       /* rows that this block collects */
    int first_row;   /* the first of them in the output */
    int rows;        /* those of them that exist, or 0 if this thread's columns do not */
    int vector_size; /* that exist */
    int channel;
    Words<T, N> residuals[turns] = {};
    Floats<N> offsets;
    sn_row_norm own_norm; /* of one row, for which two threads read the moments */

    __device__ Epilogue(const Gemm &work, const TilePlace &place) : job(work) {
        share = Rows >> job.split_bits;
        tile_rows = job.rows - place.row;
        first_row = place.row + int(blockIdx.y) * share;
        vector_size = job.columns - place.column - own_column();
        rows = vector_size > 0 ? min(share, job.rows - first_row) : 0;
        channel = place.group * job.columns + place.column + own_column();
    }

    __device__ static int own_column() {
        return int(threadIdx.x) % (Columns / N) * N;
    }

    __device__ static int row_at(int turn) {
        return int(threadIdx.x) / (Columns / N) + turn * rows_per_turn;
    }

    template <typename Element> __device__ Words<Element, N> read(const Element *from) const {
        if constexpr (IsRagged) {
            Vector<Element, N> vector;
            UNROLLED_FOR(element, N) {
                vector.elements[element] = from[min(element, vector_size - 1)];
            }
            Words<Element, N> words;
            memcpy(&words, &vector, sizeof words);
            return words;
        } else {
            return load_words<N>(from);
        }
    }

    template <typename Element> __device__ void write(int row, const Floats<N> &values) const {
        Element *to = static_cast<Element *>(job.tensors.output) +
                      (job.has_gaps ? job.row_at(first_row + row) + job.column_at(channel)
                                    : (first_row + row) * job.output_pitch + channel);
        if constexpr (IsRagged) {
            UNROLLED_FOR(element, N) {
                if (element < vector_size) {
                    to[element] = Element(values[element]);
                }
            }
        } else {
            store(to, values);
        }
    }

    __device__ void read_addends() {
        offsets = bias();
        const T *residual = static_cast<const T *>(job.tensors.residual);
        UNROLLED_FOR(turn, turns) {
            if (residual != nullptr && row_at(turn) < rows) {
                residuals[turn] =
                    read(residual + (first_row + row_at(turn)) * job.residual_pitch + channel);
            }
        }
    }

    __device__ Floats<N> bias() const {
        const void *all = job.tensors.bias;
        if (all == nullptr || rows <= 0) {
            return {};
        }
        uint32_t pixel = channel;
        int own = job.has_gaps ? peel(pixel, job.spread_channels) : channel;
        return job.is_float_result ? widen<float, N>(read(static_cast<const float *>(all) + own))
                                   : widen<T, N>(read(static_cast<const T *>(all) + own));
    }

    __device__ bool normalizes() const {
        return can_normalize && job.norm.input != SN_NORMS_NOTHING;
    }

    __device__ void read_norm() {
        int row = int(threadIdx.x) / 2;
        Floats<2> sums =
            sum_moments<2, 8>(job, row < share ? first_row + row : job.rows, int(threadIdx.x) % 2);
        UNROLLED_FOR(sum, 2) {
            sums[sum] += __shfl_xor_sync(~0U, sums[sum], 1);
        }
        own_norm = row_norm_from(job, sums);
    }

    __device__ void share_norm(SharedRow *shared) const {
        if (int row = int(threadIdx.x) / 2; normalizes() && row < share && threadIdx.x % 2 == 0) {
            store(&shared[row][Columns], Floats<2>{{own_norm.mean, own_norm.factor}});
        }
    }

    /* Eight neighbouring threads have a part of the row, unless the row ends within it. */
    __device__ void write_moments(int row, const Floats<N> &values) const {
        Floats<2> sums = {};
        UNROLLED_FOR(element, N) {
            sums[0] += values[element];
            sums[1] += values[element] * values[element];
        }
        int member = int(threadIdx.x) % 8;
        int members = min(vector_size / N + member, 8);
        unsigned lanes = ((1U << members) - 1) << (threadIdx.x % warp_threads - member);
        UNROLLED_FOR(turn, 6) {
            int distance = 1 << turn / 2;
            float other = __shfl_xor_sync(lanes, sums[turn % 2], distance);
            sums[turn % 2] += (member ^ distance) < members ? other : 0;
        }
        if (member == 0) {
            store(result_moments_at(job, first_row + row, channel), sums);
        }
    }

    __device__ void apply_tail(Floats<N> &values, const Words<T, N> &residual,
                               const Floats<2> &norm) const {
        const float *terms = job.tensors.affine + channel;
        if constexpr (HasChain) {
            run_chain<T, N>(job.chain, values, widen<T, N>(residual), terms, job.output_channels);
            return;
        }
        Floats<N> other = widen<T, N>(residual);
        if (job.tensors.affine != nullptr) {
            const Floats<N> scales = widen<float, N>(read(terms));
            const Floats<N> shifts = widen<float, N>(read(terms + job.output_channels));
            if (can_normalize && job.norm.input == SN_NORMS_RESIDUAL) {
                UNROLLED_FOR(element, N) {
                    other[element] = (other[element] - norm[0]) * norm[1];
                }
                scale_and_shift(other, scales, shifts);
            } else {
                scale_and_shift(values, scales, shifts);
            }
        }
        join_late(values, other, job.residual_use);
    }

    /* Row r of block b's sums becomes row b * share + r % share of block r / share. */
    template <typename Accumulators>
    __device__ void exchange(const Accumulators &accumulators, SharedRow *shared) const {
        if (job.split_bits == 0) {
            __syncthreads();
            accumulators.visit([&](int row, int column, float first, float second) {
                store(&shared[row][column], Floats<2>{{first, second}});
            });
            share_norm(shared);
            __syncthreads();
            return;
        }
#if __CUDA_ARCH__ >= 900
        Barrier &arrived = *shared_memory<Barrier>();
        meet_cluster();
        accumulators.visit([&](int row, int column, float first, float second) {
            if (row < tile_rows) {
                float *to = &shared[int(blockIdx.y) * share + (row & (share - 1))][column];
                send_pair((row << job.split_bits) / Rows, to, arrived, first, second);
            }
        });
        if (normalizes()) {
            share_norm(shared);
            __syncthreads();
        }
        arrived.await(0);
#endif
    }

    /* The loop stays rolled, so that the activations are there only once. */
    __device__ void finish(const SharedRow *shared) {
#pragma unroll 1
        for (int row = row_at(0); row < rows; row += rows_per_turn) {
            const Words<T, N> residual = residuals[0];
            UNROLLED_FOR(turn, turns - 1) {
                residuals[turn] = residuals[turn + 1];
            }
            Floats<N> sums = load<N>(&shared[row][own_column()]);
#pragma unroll 2
            for (int part = row + share; part < Rows; part += share) {
                Floats<N> accumulators = load<N>(&shared[part][own_column()]);
                UNROLLED_FOR(element, N) {
                    sums[element] += accumulators[element];
                }
            }
            const Floats<2> norm = normalizes() ? load<2>(&shared[row][Columns]) : Floats<2>{};
            float factor = can_normalize && job.norm.input == SN_NORMS_ROWS ? norm[1] : 1;
            Floats<N> values =
                job.residual_use == SN_RESIDUAL_EARLY ? widen<T, N>(residual) : Floats<N>{};
            UNROLLED_FOR(element, N) {
                values[element] += fmaf(sums[element], factor, offsets[element]);
            }
            /* A product in tf32 is no more exact than one in 16 bits. */
            activate<__half>(values, job.activation);
            apply_tail(values, residual, norm);
            if constexpr (can_normalize && !IsRagged && Columns >= SN_MOMENTS_PART) {
                if (job.tensors.result_moments != nullptr) {
                    write_moments(row, values);
                }
            }
            if (job.is_float_result) {
                write<float>(row, values);
            } else {
                write<T>(row, values);
            }
        }
    }

    /* A kernel calls these three: first of all, once it has awaited its inputs, and last of all.
     * They use the first barrier of the header. */

    __device__ void prepare() const {
#if __CUDA_ARCH__ >= 900
        if (job.split_bits > 0 && threadIdx.x == 0) {
            Barrier &arrived = *shared_memory<Barrier>();
            int collected = max(min(share, job.rows - first_row), 0) << job.split_bits;
            arrived.set_up(1);
            arrived.arrive_and_announce(collected * Columns * int(sizeof(float)));
            publish_barriers();
        }
#endif
    }

    __device__ void begin() {
        if constexpr (reads_early) {
            read_addends();
        }
        prefetch_upcoming(job, int(threadIdx.x), block_threads);
        prefetch_affine(job, channel - own_column(), Columns, int(threadIdx.x));
        if (normalizes()) {
            read_norm();
        }
    }

    template <typename Accumulators> __device__ void end(const Accumulators &accumulators) {
        if constexpr (!reads_early) {
            read_addends();
        }
        SharedRow *shared = shared_memory<SharedRow>(header_bytes);
        exchange(accumulators, shared);
        finish(shared);
    }
};
