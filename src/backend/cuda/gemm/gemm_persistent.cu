/* Large GEMMs on Hopper, with a block that stays on each multiprocessor.
 *
 * One thread has the TMA unit fill a ring of stages, tile after tile. Two warpgroups take the
 * tiles in turn, so that one multiplies while the other is in its epilogue. */
#include "backend/cuda/common/activation.cuh"
#include "backend/cuda/gemm/tensor_maps.cuh"

extern "C" {
#include "backend/cuda/device/launch.h"
}

namespace {

constexpr int group_threads = 4 * warp_threads;
constexpr int threads = 3 * group_threads;

constexpr int tile_rows = 128;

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

/* One warpgroup's work on one tile. */
template <typename T, int Columns, int Stages> struct Consumer {
    static constexpr int fragments = Columns / 8;
    static constexpr int pairs_at_once = 16;
    static constexpr int boxes = Columns / box_columns_of<T>;

    const TmaGemm &job;
    PersistentShared<T, Columns, Stages> &shared;
    int group;
    int row;
    int column;
    int thread = int(threadIdx.x) % group_threads;
    float accumulators[2][fragments][4];

    __device__ void start_with_bias() {
        UNROLLED_FOR(fragment, fragments) {
            int at = column + fragment * 8 + thread % 4 * 2;
            Words<T, 2> words = {};
            if (job.tensors.bias != nullptr && at < job.columns) {
                words = load_words<2>(static_cast<const T *>(job.tensors.bias) + at);
            }
            Floats<2> bias = widen<T, 2>(words);
            UNROLLED_FOR(part, 8) {
                accumulators[part / 4][fragment][part % 4] = bias[part % 2];
            }
        }
        pin(accumulators[0]);
        pin(accumulators[1]);
    }

    /* By the one thread that stored the last result. */
    __device__ void reuse_staging() const {
        await_stored_boxes();
        if (job.tensors.residual == nullptr) {
            return;
        }
        shared.residual_arrived[group].arrive_and_announce(sizeof shared.staged[0]);
        UNROLLED_FOR(box, boxes) {
            start_box(shared.staged[group][box], job.residual, shared.residual_arrived[group],
                      column + box * box_columns_of<T>, row);
        }
    }

    __device__ void release(int stage) const {
        if (thread % warp_threads == 0) {
            shared.emptied[stage].arrive();
        }
    }

    /* Leaves the last step running, and returns its stage. */
    __device__ int start_steps(Cursor<Stages> &at) {
        int previous = 0;
#pragma unroll 1
        for (int step = 0; step < job.steps; step++, at.advance()) {
            auto &stage = shared.stages[at.stage];
            shared.filled[at.stage].await(at.lap);
            start_warpgroup<T>(accumulators[0], stage.windows, stage.filters);
            start_warpgroup<T>(accumulators[1], stage.windows + 64, stage.filters);
            await_warpgroup<2>();
            if (step > 0) {
                release(previous);
            }
            previous = at.stage;
        }
        return previous;
    }

    /* Where a pair of the sums lies among the results. */
    __device__ T *result_at(int pair) const {
        int fragment = pair / 2 % fragments;
        int down = pair / (2 * fragments) * 64 + thread / warp_threads * 16 + pair % 2 * 8 +
                   thread / 4 % 8;
        constexpr int width = vector_width<T>;
        int across = fragment * 8 % box_columns_of<T> / width + thread % 4 * 2 / width;
        uint4 *vector =
            &shared.staged[group][fragment * 8 / box_columns_of<T>][down][across ^ thread / 4 % 8];
        return reinterpret_cast<T *>(vector) + thread % 4 * 2 % width;
    }

    /* Each pair's scales and shifts are those of the pair before it, or 8 columns further. */
    __device__ void apply_affine(Floats<2 * pairs_at_once> &values, int first) const {
        UNROLLED_FOR(couple, pairs_at_once / 2) {
            int at = column + (first / 2 + couple) % fragments * 8 + thread % 4 * 2;
            const float *terms = job.tensors.affine + min(at, job.columns - 2);
            const Floats<2> scales = load<2>(terms);
            const Floats<2> shifts = load<2>(terms + job.columns);
            UNROLLED_FOR(part, 4) {
                float &value = values[4 * couple + part];
                value = fmaf(value, scales[part % 2], shifts[part % 2]);
            }
        }
    }

    template <typename Join>
    __device__ void join_residual(Floats<2 * pairs_at_once> &values, int first, Join join) const {
        UNROLLED_FOR(pair, pairs_at_once) {
            const Floats<2> residual = load<2>(result_at(first + pair));
            values[2 * pair] = join(values[2 * pair], residual[0]);
            values[2 * pair + 1] = join(values[2 * pair + 1], residual[1]);
        }
    }

    __device__ void finish_pairs(int first) const {
        Floats<2 * pairs_at_once> values;
        UNROLLED_FOR(element, 2 * pairs_at_once) {
            int at = 2 * first + element;
            values[element] = accumulators[at / (4 * fragments)][at / 4 % fragments][at % 4];
        }
        auto add = [](float value, float residual) { return value + residual; };
        if (job.tensors.residual != nullptr && job.residual_use == SN_RESIDUAL_EARLY) {
            join_residual(values, first, add);
        }
        activate_among<T, PERSISTENT_ACTIVATIONS>(values, job.activation);
        if (job.tensors.affine != nullptr) {
            apply_affine(values, first);
        }
        if (job.residual_use == SN_RESIDUAL_LATE) {
            join_residual(values, first, add);
        } else if (job.residual_use == SN_RESIDUAL_GATE) {
            join_residual(values, first, [](float value, float gate) { return value * gate; });
        }
        UNROLLED_FOR(pair, pairs_at_once) {
            store(result_at(first + pair), Floats<2>{{values[2 * pair], values[2 * pair + 1]}});
        }
    }

    __device__ void finish(int turn) {
        meet(3 + group, group_threads);
        if (job.tensors.residual != nullptr) {
            shared.residual_arrived[group].await(turn);
        }
        UNROLLED_FOR(part, 4 * fragments / pairs_at_once) {
            finish_pairs(part * pairs_at_once);
        }
        publish_stores();
        meet(3 + group, group_threads);
        UNROLLED_FOR(box, boxes) {
            if (thread == 0 && column + box * box_columns_of<T> < job.columns) {
                start_storing_box(job.output, shared.staged[group][box],
                                  column + box * box_columns_of<T>, row);
            }
        }
    }
};

/* A warpgroup starts a tile only once the other has seen all steps of the tile before: barrier
 * 1 + group says so. Waiting earlier for a stage would mistake the lap. */
template <typename T, int Columns, int Stages>
__device__ void consume(const TmaGemm &job, PersistentShared<T, Columns, Stages> &shared,
                        int group) {
    Cursor<Stages> at;
    at.skip(group * job.steps);
    int turn = 0;
#pragma unroll 1
    for (uint32_t tile = blockIdx.x + group * gridDim.x; tile < job.tiles; tile += 2 * gridDim.x) {
        uint32_t row = tile;
        int column = peel(row, job.column_tiles) * Columns;
        Consumer<T, Columns, Stages> work = {job, shared, group, int(row) * tile_rows, column};
        work.start_with_bias();
        if (work.thread == 0) {
            work.reuse_staging();
        }
        __syncwarp();
        if (tile != blockIdx.x) {
            meet(1 + group, 2 * group_threads);
        }
        int last = work.start_steps(at);
        if (tile + gridDim.x < job.tiles) {
            pass_by(2 - group, 2 * group_threads);
        }
        finish_warpgroup(work.accumulators[0]);
        pin(work.accumulators[1]);
        work.release(last);
        work.finish(turn++);
        at.skip(job.steps);
    }
    await_stored_boxes();
}

template <typename T, int Columns, int Stages> __device__ void run_block(const TmaGemm &job) {
    auto &shared = *shared_memory<PersistentShared<T, Columns, Stages>>();
    if (threadIdx.x == 0) {
        prefetch_tensor_map(job.input);
        prefetch_tensor_map(job.weights);
        prefetch_tensor_map(job.output);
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
        }
    } else {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
        consume<T>(job, shared, group);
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
        return launch(persistent_gemm_kernel<T, shape.columns, stages>, grid, stream, job);
    });
}

} // namespace

snug_status launch_persistent_gemm(snug_stream stream, snug_dtype dtype, int shape,
                                   const TmaGemm &job) {
    return shape == first_persistent_shape
               ? launch_shape<first_persistent_shape>(stream, dtype, job)
               : launch_shape<first_persistent_shape + 1>(stream, dtype, job);
}
