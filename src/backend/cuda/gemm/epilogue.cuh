/* The epilogue of a tile. The sums pass through shared memory, where the blocks that shared the
 * depth each collect some of the rows, and from where threads take whole vectors. */
#pragma once

#include "backend/cuda/common/activation.cuh"
#include "backend/cuda/common/hopper.cuh"
#include "backend/cuda/gemm/tile.cuh"

template <typename T, int Rows, int Columns, bool IsRagged> struct Epilogue {
    static constexpr int N = vector_width<T>;
    static constexpr int rows_per_turn = block_threads / (Columns / N);
    static constexpr int turns = Rows / rows_per_turn;
    /* A small tile has registers to spare for what the epilogue adds. */
    static constexpr bool reads_early = Rows * Columns <= 64 * 64;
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
                      (first_row + row) * job.output_pitch + channel;
        if (job.has_gaps) {
            uint32_t lines = quotient(first_row + row, job.output_width);
            to += lines * job.output_gaps[1] +
                  quotient(lines, job.output_height) * job.output_gaps[0];
            uint32_t down = channel;
            to += peel(down, job.spread_channels) - channel;
            int across = peel(down, job.spread_across);
            to += down * job.spread_pitches[0] + across * job.spread_pitches[1];
        }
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
        int own = peel(pixel, job.spread_channels);
        return job.is_float_result ? widen<float, N>(read(static_cast<const float *>(all) + own))
                                   : widen<T, N>(read(static_cast<const T *>(all) + own));
    }

    /* Row r of block b's sums becomes row b * share + r % share of block r / share. */
    template <typename Accumulators>
    __device__ void exchange(const Accumulators &accumulators, SharedRow *shared) const {
        if (job.split_bits == 0) {
            __syncthreads();
            accumulators.visit([&](int row, int column, float first, float second) {
                store(&shared[row][column], Floats<2>{{first, second}});
            });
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
        arrived.await(0);
#endif
    }

    /* The loop stays rolled, so that the activations are there only once. */
    __device__ void finish(const SharedRow *shared) {
#pragma unroll 1
        for (int row = row_at(0); row < rows; row += rows_per_turn) {
            const Words<T, N> residual = residuals[0];
            Floats<N> values =
                job.residual_use == SN_RESIDUAL_EARLY ? widen<T, N>(residual) : Floats<N>{};
            UNROLLED_FOR(turn, turns - 1) {
                residuals[turn] = residuals[turn + 1];
            }
            UNROLLED_FOR(element, N) {
                values[element] += offsets[element];
            }
#pragma unroll 2
            for (int part = row; part < Rows; part += share) {
                Floats<N> accumulators = load<N>(&shared[part][own_column()]);
                UNROLLED_FOR(element, N) {
                    values[element] += accumulators[element];
                }
            }
            activate<T>(values, job.activation);
            if (job.tensors.affine != nullptr) {
                const float *scales = job.tensors.affine + channel;
                scale_and_shift(values, widen<float, N>(read(scales)),
                                widen<float, N>(read(scales + job.output_channels)));
            }
            join_late(values, widen<T, N>(residual), job.residual_use);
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
