/* A tile's sums in the registers of eight warps. */
#pragma once

#include "backend/cuda/common/tensor_core.cuh"
#include "backend/cuda/gemm/tile.cuh"

template <typename T, int Rows, int Columns, int WarpsDown> struct Accumulators {
    static constexpr int warps_across = block_threads / warp_threads / WarpsDown;
    static constexpr int fragments_down = Rows / WarpsDown / 16;
    static constexpr int fragments_across = Columns / warps_across / 8;

    int lane = int(threadIdx.x) % warp_threads;
    int first_row = int(threadIdx.x) / warp_threads % WarpsDown * fragments_down * 16;
    int first_column = int(threadIdx.x) / warp_threads / WarpsDown * fragments_across * 8;
    float fragments[fragments_down][fragments_across][4] = {};

    __device__ void add(const StepRow *left, const StepRow *right) {
        UNROLLED_FOR(slice, step_vectors / 2) {
            add_slice(left + first_row, right + first_column, 2 * slice);
        }
    }

    __device__ void load_swizzled(uint32_t (&words)[4], const StepRow &row, int vector) const {
        load_operand<T>(words, &row[vector ^ lane % 8]);
    }

    __device__ void add_slice(const StepRow *left, const StepRow *right, int vector) {
        uint32_t windows[fragments_down][4];
        UNROLLED_FOR(down, fragments_down) {
            load_swizzled(windows[down], left[down * 16 + lane % 16], vector + lane / 16);
        }
        UNROLLED_FOR(pair, fragments_across / 2) {
            uint32_t filters[4];
            load_swizzled(filters, right[pair * 16 + lane / 16 * 8 + lane % 8],
                          vector + lane / 8 % 2);
            UNROLLED_FOR(down, fragments_down) {
                multiply_fragments<T>(fragments[down][2 * pair], windows[down], filters[0],
                                      filters[1]);
                multiply_fragments<T>(fragments[down][2 * pair + 1], windows[down], filters[2],
                                      filters[3]);
            }
        }
    }

    /* Calls body(row, column, sum, the next sum) for each pair that this thread has. */
    template <typename Body> __device__ void visit(Body body) const {
        UNROLLED_FOR(down, 2 * fragments_down) {
            UNROLLED_FOR(across, fragments_across) {
                const float *pair = &fragments[down / 2][across][down % 2 * 2];
                body(first_row + down * 8 + lane / 4, first_column + across * 8 + lane % 4 * 2,
                     pair[0], pair[1]);
            }
        }
    }
};
