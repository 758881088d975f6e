/* Large GEMMs on Hopper, with a block that stays on each multiprocessor.
 *
 * Two threads have the TMA unit fill a ring of stages, tile after tile. Two warpgroups take the
 * tiles in turn, so that one multiplies while the other is in its epilogue. The last rows may be
 * cut into tiles of half the height, which spreads them over more multiprocessors. */
#include "backend/cuda/gemm/persistent_epilogue.cuh"

extern "C" {
#include "backend/cuda/device/launch.h"
}

namespace {

constexpr int group_warps = 4;
constexpr int group_threads = group_warps * warp_threads;
constexpr int threads = 3 * group_threads;

constexpr int tile_rows = 2 * half_tile_rows;

template <typename T, int Columns, int Stages> struct Buffers {
    struct PersistentStage {
        StepRow windows[tile_rows];
        StepRow filters[Columns];
    } stages[Stages];

    StagedRows<T, Columns> staged[2 * group_warps][staged_halves<T>];

    static constexpr size_t barrier_bytes = 2 * (Stages + group_warps) * sizeof(uint64_t);
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

template <typename T, int Columns, int Stages>
struct PersistentShared : Buffers<T, Columns, Stages> {
    Barrier filled[Stages];
    Barrier emptied[Stages];
    Barrier residual_arrived[2 * group_warps];
};

template <int Columns> struct PersistentTile {
    int row;
    int column;
    bool is_half;

    __device__ PersistentTile(const TmaGemm &job, uint32_t number) {
        column = peel(number, job.column_tiles) * Columns;
        is_half = int(number) >= job.whole_row_tiles;
        row = (int(number) + min(int(number), job.whole_row_tiles)) * half_tile_rows;
    }
};

/* Calls copy(stage, barrier) for each step of a tile, once its stage is free. */
template <typename Shared, int Stages, typename Copy>
__device__ void fill_stages(const TmaGemm &job, Shared &shared, Cursor<Stages> &at, Copy copy) {
#pragma unroll 1
    for (int step = 0; step < job.steps; step++, at.advance()) {
        shared.emptied[at.stage].await(at.lap - 1);
        copy(shared.stages[at.stage], shared.filled[at.stage]);
    }
}

/* Constant filters arrive while the kernel before this one still runs. */
template <typename T, int Columns, int Stages>
__device__ void bring_filters(const TmaGemm &job, PersistentShared<T, Columns, Stages> &shared) {
    Cursor<Stages> at;
    if (!job.tensors.has_constant_weights) {
        await_inputs();
    }
#pragma unroll 1
    for (uint32_t number = blockIdx.x; number < job.tiles; number += gridDim.x) {
        const PersistentTile<Columns> tile(job, number);
        FilterCopies copies(job, tile.column, 0);
        int bytes = (Columns + (tile.is_half ? half_tile_rows : tile_rows)) * step_bytes;
        fill_stages(job, shared, at, [&](auto &stage, Barrier &filled) {
            copies.start(stage.filters, filled, bytes);
        });
    }
}

template <typename T, int Columns, int Stages>
__device__ void bring_windows(const TmaGemm &job, PersistentShared<T, Columns, Stages> &shared) {
    Cursor<Stages> at;
#pragma unroll 1
    for (uint32_t number = blockIdx.x; number < job.tiles; number += gridDim.x) {
        const PersistentTile<Columns> tile(job, number);
        WindowCopies copies(job, tile.is_half ? job.half_input : job.input, tile.row, tile.column,
                            0);
        if (number == blockIdx.x) {
            await_inputs();
        }
        fill_stages(job, shared, at,
                    [&](auto &stage, Barrier &filled) { copies.start(stage.windows, filled); });
    }
}

template <typename Shared> __device__ void release(Shared &shared, int stage) {
    if (threadIdx.x % warp_threads == 0) {
        shared.emptied[stage].arrive();
    }
}

/* Calls `then` once all steps have been started, and returns when they are done. */
template <int Halves, typename T, int Columns, int Stages, typename Then>
__device__ void multiply(const TmaGemm &job, PersistentShared<T, Columns, Stages> &shared,
                         float (&accumulators)[2][Columns / 8][4], Cursor<Stages> &at, Then then) {
    int previous = 0;
#pragma unroll 1
    for (int step = 0; step < job.steps; step++, at.advance()) {
        auto &stage = shared.stages[at.stage];
        shared.filled[at.stage].await(at.lap);
        UNROLLED_FOR(half, Halves) {
            start_warpgroup<T>(accumulators[half], stage.windows + half * half_tile_rows,
                               stage.filters);
        }
        await_warpgroup<Halves>();
        if (step > 0) {
            release(shared, previous);
        }
        previous = at.stage;
    }
    then();
    finish_warpgroup(accumulators[0]);
    pin(accumulators[1]);
    release(shared, previous);
}

/* A warpgroup starts a tile only once the other has seen all steps of the tile before: barrier
 * 1 + group says so. Waiting earlier for a stage would mistake the lap. */
template <typename T, int Columns, int Stages>
__device__ void consume(const TmaGemm &job, PersistentShared<T, Columns, Stages> &shared,
                        int warp) {
    int group = warp / group_warps;
    Cursor<Stages> at;
    at.skip(group * job.steps);
    int residual_phase = 0;
#pragma unroll 1
    for (uint32_t number = blockIdx.x + group * gridDim.x; number < job.tiles;
         number += 2 * gridDim.x) {
        const PersistentTile<Columns> tile(job, number);
        PersistentEpilogue<T, Columns> epilogue = {job,
                                                   shared.staged[warp],
                                                   shared.residual_arrived[warp],
                                                   residual_phase,
                                                   tile.row + warp % group_warps * warp_rows,
                                                   tile.column,
                                                   tile.is_half ? 1 : 2};
        epilogue.begin();
        if (number != blockIdx.x) {
            meet(1 + group, 2 * group_threads);
        }
        auto pass_turn = [&] {
            if (number + gridDim.x < job.tiles) {
                pass_by(2 - group, 2 * group_threads);
            }
        };
        if (tile.is_half) {
            multiply<1>(job, shared, epilogue.accumulators, at, pass_turn);
        } else {
            multiply<2>(job, shared, epilogue.accumulators, at, pass_turn);
        }
        epilogue.end();
        at.skip(job.steps);
    }
    await_stored_boxes();
}

template <typename T, int Columns, int Stages> __device__ void run_block(const TmaGemm &job) {
    auto &shared = *shared_memory<PersistentShared<T, Columns, Stages>>();
    if (threadIdx.x < Stages) {
        shared.filled[threadIdx.x].set_up(1);
        shared.emptied[threadIdx.x].set_up(group_warps);
    }
    if (threadIdx.x < 2 * group_warps) {
        shared.residual_arrived[threadIdx.x].set_up(1);
        publish_barriers();
    }
    if (threadIdx.x == 2 * group_threads) {
        prefetch_tensor_map(job.weights);
        prefetch_tensor_map(PersistentTile<Columns>(job, blockIdx.x).is_half ? job.half_input
                                                                             : job.input);
        if (!job.has_gaps) {
            prefetch_tensor_map(job.output);
        }
    }
    __syncthreads();
    int warp = __shfl_sync(~0U, int(threadIdx.x) / warp_threads, 0);
    if (warp >= 2 * group_warps) {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
        if (warp > 2 * group_warps + 1) {
            await_inputs();
            prefetch_upcoming(job, int(threadIdx.x) % (2 * warp_threads), 2 * warp_threads);
        } else if (warp == 2 * group_warps) {
            if (is_elected()) {
                bring_filters(job, shared);
            }
        } else if (is_elected()) {
            bring_windows(job, shared);
        }
    } else {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
        await_inputs();
        consume<T>(job, shared, warp);
    }
}

#endif

template <typename T, int Columns, int Stages>
__global__ void __launch_bounds__(threads, 1)
    persistent_gemm_kernel(const __grid_constant__ TmaGemm job) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    run_block<T, Columns, Stages>(job);
#endif
}

template <int Index>
snug_status launch_shape(snug_stream stream, snug_dtype dtype, const TmaGemm &job) {
    constexpr TileShape shape = tile_shapes[Index];
    static_assert(shape.rows == tile_rows && shape.mainloop == Mainloop::persistent);
    return with_real(dtype, [&](auto real) {
        using T = decltype(real);
        using Memory = Buffers<T, shape.columns, shape.stages>;
        const Grid grid = {dim3(persistent_blocks(job.tiles, sn_cuda_multiprocessors_of(stream))),
                           dim3(threads), sizeof(Memory) + Memory::barrier_bytes};
        return launch(persistent_gemm_kernel<T, shape.columns, shape.stages>, grid, stream, job);
    });
}

} // namespace

snug_status launch_persistent_gemm(snug_stream stream, snug_dtype dtype, int shape,
                                   const TmaGemm &job) {
    return shape == first_persistent_shape
               ? launch_shape<first_persistent_shape>(stream, dtype, job)
               : launch_shape<first_persistent_shape + 1>(stream, dtype, job);
}
