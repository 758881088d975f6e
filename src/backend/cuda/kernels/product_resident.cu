/* Large 16-bit products on Hopper, with a block that stays on each multiprocessor.
 *
 * One thread has the copy engine fill a ring of stages, tile after tile. Two warpgroups take the
 * tiles in turn, so that one multiplies while the other is in its epilogue. */
#include "backend/cuda/kernels/activation.cuh"
#include "backend/cuda/kernels/product_maps.cuh"

namespace {

constexpr int group_threads = 4 * warp_threads;
constexpr int threads = 3 * group_threads;

constexpr int tile_rows = 128;

template <int Columns, int Stages> struct Buffers {
    struct Stage {
        StepRow windows[tile_rows];
        StepRow filters[Columns];
    } stages[Stages];

    /* For each warpgroup: the residual, and then the result. */
    StepRow results[2][Columns / bulk_depth][tile_rows];

    static constexpr size_t barrier_bytes = (2 * Stages + 2) * sizeof(uint64_t);
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

template <int Columns, int Stages> struct Shared : Buffers<Columns, Stages> {
    Barrier filled[Stages];
    Barrier emptied[Stages];
    Barrier residual_arrived[2];
};

template <int Columns, int Stages>
__device__ void feed(const BulkProduct &job, Shared<Columns, Stages> &shared) {
    Cursor<Stages> at;
    for (uint32_t tile = blockIdx.x; tile < job.tiles; tile += gridDim.x) {
        uint32_t row = tile;
        int column = peel(row, job.column_tiles) * Columns;
        const TileFeeder feeder(job, int(row) * tile_rows, column);
        for (int step = 0; step < job.steps; step++, at.advance()) {
            shared.emptied[at.stage].await(at.lap - 1);
            feeder.start_filters(shared.stages[at.stage], shared.filled[at.stage], step);
            feeder.start_input(shared.stages[at.stage], shared.filled[at.stage], step);
        }
    }
}

/* One warpgroup's work on one tile. */
template <typename T, int Columns, int Stages> struct Consumer {
    static constexpr int tiles = Columns / 8;
    static constexpr int pairs_at_once = 16;
    static constexpr int boxes = Columns / bulk_depth;

    const BulkProduct &job;
    Shared<Columns, Stages> &shared;
    int group;
    int row;
    int column;
    int thread = int(threadIdx.x) % group_threads;
    float sums[2][tiles][4];

    __device__ void start_with_bias() {
        EACH_LANE(tile, tiles) {
            int at = column + tile * 8 + thread % 4 * 2;
            Words<T, 2> words = {};
            if (job.tensors.bias != nullptr && at < job.columns) {
                words = load_words<2>(static_cast<const T *>(job.tensors.bias) + at);
            }
            Floats<2> bias = widen<T, 2>(words);
            EACH_LANE(part, 8) {
                sums[part / 4][tile][part % 4] = bias[part % 2];
            }
        }
        pin(sums[0]);
        pin(sums[1]);
    }

    /* By the one thread that stored the last result. */
    __device__ void reuse_results() const {
        await_stored_boxes();
        if (job.tensors.residual == nullptr) {
            return;
        }
        shared.residual_arrived[group].arrive_and_announce(sizeof shared.results[0]);
        EACH_LANE(box, boxes) {
            start_box(shared.results[group][box], job.residual, shared.residual_arrived[group],
                      column + box * bulk_depth, row);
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
            start_warpgroup<T>(sums[0], stage.windows, stage.filters);
            start_warpgroup<T>(sums[1], stage.windows + 64, stage.filters);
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
        int tile = pair / 2 % tiles;
        int down =
            pair / (2 * tiles) * 64 + thread / warp_threads * 16 + pair % 2 * 8 + thread / 4 % 8;
        uint4 *vector = &shared.results[group][tile / 8][down][tile % 8 ^ thread / 4 % 8];
        return reinterpret_cast<T *>(vector) + thread % 4 * 2;
    }

    __device__ void finish_pairs(int first) const {
        Floats<2 * pairs_at_once> values;
        EACH_LANE(lane, 2 * pairs_at_once) {
            int at = 2 * first + lane;
            values[lane] = sums[at / (4 * tiles)][at / 4 % tiles][at % 4];
        }
        if (job.tensors.residual != nullptr) {
            EACH_LANE(pair, pairs_at_once) {
                Floats<2> addend = load<2>(result_at(first + pair));
                values[2 * pair] += addend[0];
                values[2 * pair + 1] += addend[1];
            }
        }
        activate_among<T, RESIDENT_ACTIVATIONS>(values, job.activation);
        EACH_LANE(pair, pairs_at_once) {
            store(result_at(first + pair), Floats<2>{{values[2 * pair], values[2 * pair + 1]}});
        }
    }

    __device__ void finish(int turn) {
        meet(3 + group, group_threads);
        if (job.tensors.residual != nullptr) {
            shared.residual_arrived[group].await(turn);
        }
        EACH_LANE(part, 4 * tiles / pairs_at_once) {
            finish_pairs(part * pairs_at_once);
        }
        publish_stores();
        meet(3 + group, group_threads);
        EACH_LANE(box, boxes) {
            if (thread == 0 && column + box * bulk_depth < job.columns) {
                start_storing_box(job.output, shared.results[group][box], column + box * bulk_depth,
                                  row);
            }
        }
    }
};

/* A warpgroup starts a tile only once the other has seen all steps of the tile before: barrier
 * 1 + group says so. Waiting earlier for a stage would mistake the lap. */
template <typename T, int Columns, int Stages>
__device__ void consume(const BulkProduct &job, Shared<Columns, Stages> &shared, int group) {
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
            work.reuse_results();
        }
        __syncwarp();
        if (tile != blockIdx.x) {
            meet(1 + group, 2 * group_threads);
        }
        int last = work.start_steps(at);
        if (tile + gridDim.x < job.tiles) {
            pass_by(2 - group, 2 * group_threads);
        }
        finish_warpgroup(work.sums[0]);
        pin(work.sums[1]);
        work.release(last);
        work.finish(turn++);
        at.skip(job.steps);
    }
    await_stored_boxes();
}

template <typename T, int Columns, int Stages> __device__ void run_block(const BulkProduct &job) {
    auto &shared = *shared_memory<Shared<Columns, Stages>>();
    if (threadIdx.x == 0) {
        prefetch_map(job.input);
        prefetch_map(job.weights);
        prefetch_map(job.output);
        EACH_LANE(stage, Stages) {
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
            feed(job, shared);
        }
    } else {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
        consume<T>(job, shared, group);
    }
}

#endif

template <typename T, int Columns, int Stages>
__global__ void __launch_bounds__(threads, 1)
    resident_product_kernel(const __grid_constant__ BulkProduct job) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    run_block<T, Columns, Stages>(job);
#endif
}

template <int Index>
snug_status launch_shape(snug_stream stream, snug_dtype dtype, const BulkProduct &job) {
    constexpr TileShape shape = tile_shapes[Index];
    using Memory = Buffers<shape.columns, shape.stages>;
    static_assert(shape.rows == tile_rows && shape.feed == Feed::resident);
    auto blocks = SN_MIN(job.tiles, unsigned(current_chip().multiprocessors));
    const Grid grid = {dim3(blocks), dim3(threads), sizeof(Memory) + Memory::barrier_bytes};
    return launch(dtype == SNUG_FLOAT16
                      ? resident_product_kernel<__half, shape.columns, shape.stages>
                      : resident_product_kernel<__nv_bfloat16, shape.columns, shape.stages>,
                  grid, stream, job);
}

} // namespace

snug_status launch_resident_product(snug_stream stream, snug_dtype dtype, int shape,
                                    const BulkProduct &job) {
    return shape == first_resident_shape
               ? launch_shape<first_resident_shape>(stream, dtype, job)
               : launch_shape<first_resident_shape + 1>(stream, dtype, job);
}
