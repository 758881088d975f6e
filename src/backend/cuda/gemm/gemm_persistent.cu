/* Large GEMMs on Hopper, with a block that stays on each multiprocessor.
 *
 * One thread has the TMA unit fill a ring of stages, tile after tile. Two warpgroups take the
 * tiles in turn, so that one multiplies while the other is in its epilogue. */
#include "backend/cuda/gemm/persistent_epilogue.cuh"

extern "C" {
#include "backend/cuda/device/launch.h"
}

namespace {

constexpr int group_threads = persistent_group_threads;
constexpr int threads = 3 * group_threads;

constexpr int tile_rows = persistent_rows;

template <typename T, int Columns, int Stages> struct Buffers {
    struct PersistentStage {
        StepRow windows[tile_rows];
        StepRow filters[Columns];
    } stages[Stages];

    /* For each warpgroup: the residual, and then the result. */
    StepRow staged[2][Columns / box_columns_of<T>][tile_rows];

    static constexpr size_t barrier_bytes = (2 * Stages + 2) * sizeof(uint64_t);
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

template <typename T, int Columns, int Stages>
struct PersistentShared : Buffers<T, Columns, Stages> {
    Barrier filled[Stages];
    Barrier emptied[Stages];
    Barrier residual_arrived[2];
};

template <typename T, int Columns, int Stages>
__device__ void produce(const TmaGemm &job, PersistentShared<T, Columns, Stages> &shared) {
    Cursor<Stages> at;
    for (uint32_t tile = blockIdx.x; tile < job.tiles; tile += gridDim.x) {
        uint32_t row = tile;
        int column = peel(row, job.column_tiles) * Columns;
        const TmaProducer producer(job, int(row) * tile_rows, column);
        for (int step = 0; step < job.steps; step++, at.advance()) {
            shared.emptied[at.stage].await(at.lap - 1);
            producer.start_filters(shared.stages[at.stage], shared.filled[at.stage], step);
            producer.start_input(shared.stages[at.stage], shared.filled[at.stage], step);
        }
    }
}

template <typename Shared> __device__ void release(Shared &shared, int stage) {
    if (threadIdx.x % warp_threads == 0) {
        shared.emptied[stage].arrive();
    }
}

/* Leaves the last step running, and returns its stage. */
template <typename T, int Columns, int Stages>
__device__ int start_steps(const TmaGemm &job, PersistentShared<T, Columns, Stages> &shared,
                           float (&accumulators)[2][Columns / 8][4], Cursor<Stages> &at) {
    int previous = 0;
#pragma unroll 1
    for (int step = 0; step < job.steps; step++, at.advance()) {
        auto &stage = shared.stages[at.stage];
        shared.filled[at.stage].await(at.lap);
        start_warpgroup<T>(accumulators[0], stage.windows, stage.filters);
        start_warpgroup<T>(accumulators[1], stage.windows + 64, stage.filters);
        await_warpgroup<2>();
        if (step > 0) {
            release(shared, previous);
        }
        previous = at.stage;
    }
    return previous;
}

/* A warpgroup starts a tile only once the other has seen all steps of the tile before: barrier
 * 1 + group says so. Waiting earlier for a stage would mistake the lap. */
template <bool IsExtended, typename T, int Columns, int Stages>
__device__ void consume(const TmaGemm &job, PersistentShared<T, Columns, Stages> &shared,
                        int group) {
    Cursor<Stages> at;
    at.skip(group * job.steps);
    int turn = 0;
#pragma unroll 1
    for (uint32_t tile = blockIdx.x + group * gridDim.x; tile < job.tiles; tile += 2 * gridDim.x) {
        uint32_t row = tile;
        int column = peel(row, job.column_tiles) * Columns;
        PersistentEpilogue<T, Columns, IsExtended> work = {
            job,       shared.staged[group], shared.residual_arrived[group],
            3 + group, int(row) * tile_rows, column};
        work.begin();
        if (tile != blockIdx.x) {
            meet(1 + group, 2 * group_threads);
        }
        int last = start_steps(job, shared, work.accumulators, at);
        if (tile + gridDim.x < job.tiles) {
            pass_by(2 - group, 2 * group_threads);
        }
        finish_warpgroup(work.accumulators[0]);
        pin(work.accumulators[1]);
        release(shared, last);
        work.end(turn++);
        at.skip(job.steps);
    }
    await_stored_boxes();
}

template <typename T, int Columns, int Stages, bool IsExtended>
__device__ void run_block(const TmaGemm &job) {
    auto &shared = *shared_memory<PersistentShared<T, Columns, Stages>>();
    if (threadIdx.x == 0) {
        prefetch_tensor_map(job.input);
        prefetch_tensor_map(job.weights);
        if (!IsExtended || !job.has_gaps) {
            prefetch_tensor_map(job.output);
        }
        UNROLLED_FOR(stage, Stages) {
            shared.filled[stage].set_up(1);
            shared.emptied[stage].set_up(group_threads / warp_threads);
        }
        shared.residual_arrived[0].set_up(1);
        shared.residual_arrived[1].set_up(1);
        publish_barriers();
    }
    __syncthreads();
    await_inputs();
    int group = __shfl_sync(~0U, int(threadIdx.x) / group_threads, 0);
    if (group == 2) {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
        if (threadIdx.x == 2 * group_threads) {
            produce(job, shared);
        } else if (int spare = int(threadIdx.x) - 2 * group_threads - warp_threads; spare >= 0) {
            prefetch_upcoming(job, spare, group_threads - warp_threads);
        }
    } else {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
        consume<IsExtended>(job, shared, group);
    }
}

#endif

template <typename T, int Columns, int Stages, bool IsExtended>
__global__ void __launch_bounds__(threads, 1)
    persistent_gemm_kernel(const __grid_constant__ TmaGemm job) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    run_block<T, Columns, Stages, IsExtended>(job);
#endif
}

/* A block overlaps one tile's epilogue with the next one's loads only if it has several. So beside
 * other requests, which use the rest of the GPU, a small GEMM takes fewer blocks. */
unsigned block_count(unsigned tiles, snug_stream stream) {
    auto blocks = unsigned(sn_cuda_multiprocessors_of(stream));
    if (sn_cuda_is_crowded()) {
        constexpr unsigned enough_tiles = 16;
        blocks = SN_MIN(blocks, SN_MAX(blocks / 3 + 1, tiles / enough_tiles));
    }
    return SN_MIN(tiles, blocks);
}

bool needs_extensions(const Gemm &job) {
    return job.has_gaps || job.norm.input != SN_NORMS_NOTHING ||
           job.tensors.result_moments != nullptr || !sn_chain_is_empty(&job.chain);
}

template <int Index>
snug_status launch_shape(snug_stream stream, snug_dtype dtype, const TmaGemm &job) {
    constexpr TileShape shape = tile_shapes[Index];
    static_assert(shape.rows == tile_rows && shape.mainloop == Mainloop::persistent);
    return with_real(dtype, [&](auto real) {
        using T = decltype(real);
        /* Floats need twice the room for results, which leaves fewer stages. */
        constexpr int stages = shape.stages - (sizeof(T) == 4 ? shape.columns / 64 : 0);
        using Memory = Buffers<T, shape.columns, stages>;
        const Grid grid = {dim3(block_count(job.tiles, stream)), dim3(threads),
                           sizeof(Memory) + Memory::barrier_bytes};
        return launch(needs_extensions(job)
                          ? persistent_gemm_kernel<T, shape.columns, stages, sizeof(T) == 2>
                          : persistent_gemm_kernel<T, shape.columns, stages, false>,
                      grid, stream, job);
    });
}

} // namespace

snug_status launch_persistent_gemm(snug_stream stream, snug_dtype dtype, int shape,
                                   const TmaGemm &job) {
    return shape == first_persistent_shape
               ? launch_shape<first_persistent_shape>(stream, dtype, job)
               : launch_shape<first_persistent_shape + 1>(stream, dtype, job);
}
