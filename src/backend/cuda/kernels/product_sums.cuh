/* A tile's sums in the registers of eight warps. */
#pragma once

#include "backend/cuda/kernels/product_tile.cuh"
#include "backend/cuda/kernels/tensor_core.cuh"

template <typename T, int Rows, int Columns, int WarpsDown> struct Sums {
    static constexpr int warps_across = block_threads / warp_threads / WarpsDown;
    static constexpr int tiles_down = Rows / WarpsDown / 16;
    static constexpr int tiles_across = Columns / warps_across / 8;

    int lane = int(threadIdx.x) % warp_threads;
    int first_row = int(threadIdx.x) / warp_threads % WarpsDown * tiles_down * 16;
    int first_column = int(threadIdx.x) / warp_threads / WarpsDown * tiles_across * 8;
    float tiles[tiles_down][tiles_across][4] = {};

    __device__ void add(const StepRow *left, const StepRow *right) {
        EACH_LANE(slice, step_vectors / 2) {
            add_slice(left + first_row, right + first_column, 2 * slice);
        }
    }

    /* Tensor cores would cut a float short, which shrinks every layer's result a little. */
    __device__ void load_factor(uint32_t (&words)[4], const StepRow &row, int vector) const {
        load_matrices<false>(words, &row[vector ^ lane % 8]);
        EACH_LANE(at, sizeof(T) == 4 ? 4 : 0) {
            words[at] = round_to_tf32(words[at]);
        }
    }

    __device__ void add_slice(const StepRow *left, const StepRow *right, int vector) {
        uint32_t windows[tiles_down][4];
        EACH_LANE(down, tiles_down) {
            load_factor(windows[down], left[down * 16 + lane % 16], vector + lane / 16);
        }
        EACH_LANE(pair, tiles_across / 2) {
            uint32_t filters[4];
            load_factor(filters, right[pair * 16 + lane / 16 * 8 + lane % 8],
                        vector + lane / 8 % 2);
            EACH_LANE(down, tiles_down) {
                multiply_tiles<T>(tiles[down][2 * pair], windows[down], filters[0], filters[1]);
                multiply_tiles<T>(tiles[down][2 * pair + 1], windows[down], filters[2], filters[3]);
            }
        }
    }

    /* Calls body(row, column, sum, the next sum) for each pair that this thread has. */
    template <typename Body> __device__ void visit(Body body) const {
        EACH_LANE(down, 2 * tiles_down) {
            EACH_LANE(across, tiles_across) {
                const float *pair = &tiles[down / 2][across][down % 2 * 2];
                body(first_row + down * 8 + lane / 4, first_column + across * 8 + lane % 4 * 2,
                     pair[0], pair[1]);
            }
        }
    }
};
