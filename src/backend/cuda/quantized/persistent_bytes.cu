/* Large layers on bytes on Hopper. As in gemm/gemm_persistent.cu, a block stays on each
 * multiprocessor, the TMA unit feeds it, and two teams take its tiles in turn. The epilogue bounds
 * most of these layers, so a team is two warpgroups, and each warp moves its own rows. */
#include "backend/cuda/quantized/persistent_epilogue.cuh"

namespace {

constexpr int group_threads = 4 * warp_threads;
constexpr int team_threads = team_warps * warp_threads;
constexpr int threads = 2 * team_threads + group_threads;

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

using Tail = PersistentTail<Barrier>;

__device__ Tail &tail_of(const PersistentByteJob &job) {
    return *reinterpret_cast<Tail *>(shared_memory<char>() + job.tail_offset);
}

/* As a Cursor, in a ring whose length depends on the job. */
struct RingPlace {
    int stage = 0;
    int lap = 0;

    __device__ void advance(const PersistentByteJob &job) {
        stage++;
        if (stage == job.ring) {
            stage = 0;
            lap ^= 1;
        }
    }

    __device__ void skip_tile(const PersistentByteJob &job) {
        stage += job.has_patches ? 1 : job.steps;
#pragma unroll 1
        for (; stage >= job.ring; stage -= job.ring) {
            lap ^= 1;
        }
    }

    __device__ char *windows(const PersistentByteJob &job) const {
        return shared_memory<char>() + job.ring_offset + stage * job.stage_bytes;
    }
};

template <int Columns> struct TileCorner {
    uint32_t down; /* in tiles */
    int column;

    __device__ TileCorner(const PersistentByteJob &job, uint32_t tile)
        : down(job.is_reversed ? job.tiles - 1 - tile : tile) {
        column = peel(down, job.column_tiles) * Columns;
    }

    /* The first output pixel of a warpgroup's square. */
    __device__ BoxCorner square(const PersistentByteJob &job, int group) const {
        uint32_t image = 2 * down + group;
        int x = peel(image, job.patches_across) * patch_side;
        int y = peel(image, job.patches_down) * patch_side;
        return {x, y, int(image)};
    }

    /* Where a warp's rows begin in the maps of the output and the residual. */
    __device__ BoxCorner rows_of(const PersistentByteJob &job, int warp) const {
        if (!job.has_patches) {
            return {int(down) * persistent_rows + warp * warp_rows, 0, 0};
        }
        BoxCorner corner = square(job, warp / 4);
        corner.y += warp % 4 * (warp_rows / patch_side);
        return corner;
    }
};

template <int Columns> struct ByteProducer {
    static constexpr int filter_bytes = Columns * box_bytes;

    const PersistentByteJob &job;
    Tail &tail = tail_of(job);
    RingPlace at;

    __device__ void start_filters(int slot, Barrier &filled, int step, int column) const {
        start_box(shared_memory<char>() + slot * filter_bytes, job.weights_map, filled,
                  depth_at_step(job, step), column);
    }

    __device__ void start_kept_filters() const {
        const TileCorner<Columns> corner(job, blockIdx.x);
        tail.filters_arrived.arrive_and_announce(job.steps * filter_bytes);
#pragma unroll 1
        for (int step = 0; step < job.steps; step++) {
            start_filters(step, tail.filters_arrived, step, corner.column);
        }
    }

    __device__ Barrier &claim_stage(int bytes) const {
        tail.emptied[at.stage].await(at.lap - 1);
        tail.filled[at.stage].arrive_and_announce(bytes);
        return tail.filled[at.stage];
    }

    __device__ void start_patches(const TileCorner<Columns> &corner) {
        Barrier &filled = claim_stage(2 * job.patch_bytes);
        UNROLLED_FOR(group, 2) {
            BoxCorner first = corner.square(job, group);
            first.x -= job.window.pads[1];
            first.y -= job.window.pads[0];
            start_box(at.windows(job) + group * job.box_size, job.input_map, filled, 0, first);
        }
        at.advance(job);
    }

    __device__ void start_steps(const TileCorner<Columns> &corner) {
        const ByteWindows windows(job, int(corner.down) * persistent_rows);
#pragma unroll 1
        for (int step = 0; step < job.steps; step++, at.advance(job)) {
            Barrier &filled = claim_stage(boxes_in_step(job, step) * job.box_size +
                                          (job.keeps_filters ? 0 : filter_bytes));
            windows.start(at.windows(job), filled, step);
            if (!job.keeps_filters) {
                start_filters(at.stage, filled, step, corner.column);
            }
        }
    }

    __device__ void run() {
        if (job.keeps_filters) {
            start_kept_filters();
        }
        await_inputs();
#pragma unroll 1
        for (uint32_t tile = blockIdx.x; tile < job.tiles; tile += gridDim.x) {
            if (job.has_patches) {
                start_patches({job, tile});
            } else {
                start_steps({job, tile});
            }
        }
    }
};

/* One warp's work on its team's tiles. */
template <sn_code_format Format, int Columns> struct ByteConsumer {
    static constexpr bool is_fp8 = Format == SN_FORMAT_FP8;
    static constexpr int fragments = Columns / 8;
    using Sums = ByteSum<Format>[fragments][4];
    using Corner = TileCorner<Columns>;

    /* What a column's sums are multiplied by, and what is then added. */
    struct ColumnNumbers {
        float scale, bias;
        int sum;
    };

    const PersistentByteJob &job;
    int team;
    int warp; /* in the team */
    Tail &tail = tail_of(job);
    RingPlace at;
    int zero = 0; /* of the input */

    static __device__ bool leads_warp() {
        return threadIdx.x % warp_threads == 0;
    }

    __device__ int boxes_in(int turn) const {
        int box = (team * team_warps + warp) * job.warp_boxes + (job.alternates ? turn % 2 : 0);
        return job.boxes_offset + box * int(sizeof(StagedBox));
    }

    __device__ Barrier &residual_arrived() const {
        return tail.residual_arrived[team * team_warps + warp];
    }

    __device__ void fetch_residual(const Corner &corner, int turn) const {
        const BoxCorner rows = corner.rows_of(job, warp);
        char *to = shared_memory<char>() + boxes_in(turn) + job.residual_offset;
        if (leads_warp()) {
            await_stored_boxes();
            residual_arrived().arrive_and_announce(job.residual_boxes * int(sizeof(StagedBox)));
            start_box(to, job.residual_map, residual_arrived(), corner.column, rows);
            if (Columns > box_columns && job.residual_boxes > 1) {
                start_box(to + sizeof(StagedBox), job.residual_map, residual_arrived(),
                          corner.column + box_columns, rows);
            }
        }
        __syncwarp();
    }

    __device__ void store_results(const Corner &corner, int turn) const {
        const BoxCorner rows = corner.rows_of(job, warp);
        const char *from = shared_memory<char>() + boxes_in(turn);
        publish_stores();
        __syncwarp();
        if (leads_warp()) {
            start_storing_box(job.output_map, from, corner.column, rows);
            if (Columns > box_columns && job.output_boxes > 1) {
                start_storing_box(job.output_map, from + sizeof(StagedBox),
                                  corner.column + box_columns, rows);
            }
        }
        __syncwarp();
    }

    __device__ void add_borders(Sums &sums, const Corner &corner) const {
        const BoxCorner rows = corner.rows_of(job, warp);
        int own = int(threadIdx.x) % warp_threads / 4;
        UNROLLED_FOR(half, 2) {
            const OutputPixel pixel(job, rows.x + half * 8 + own);
            add_border(sums, job, half, job.has_patches ? rows.y + half : pixel.y,
                       job.has_patches ? rows.x + own : pixel.x, corner.column, zero);
        }
        __syncwarp();
    }

    __device__ ColumnNumbers read_column(const Corner &corner) const {
        int column = min(corner.column + int(threadIdx.x) % Columns, job.columns - 1);
        return {job.scales[column], job.bias[column], is_fp8 ? 0 : job.column_sums[column]};
    }

    __device__ void share_column(const ColumnNumbers &numbers) const {
        int thread = int(threadIdx.x) % team_threads;
        if (thread < Columns) {
            float *terms = &tail.terms[team][thread / 2].x + thread % 2;
            float scale = numbers.scale * (job.input_scale != nullptr ? *job.input_scale : 1);
            terms[0] = scale * job.first.gain;
            terms[2] = job.first(fmaf(float(-numbers.sum * zero), scale, numbers.bias));
        }
        meet(3 + team, team_threads);
    }

    __device__ void release(int stage) const {
        if (leads_warp()) {
            tail.emptied[stage].arrive();
        }
    }

    static __device__ const char *filters_in(int slot) {
        return shared_memory<char>() + slot * Columns * box_bytes;
    }

    /* These two return the stage that is still being read. A path without steps would make the
     * assembler wait after every product, hence the form of their loops. */

    __device__ int start_patch(Sums &sums) {
        int stage = at.stage;
        const char *patch = at.windows(job) + warp / 4 * job.box_size;
        tail.filled[stage].await(at.lap);
        int step = 0;
#pragma unroll 1
        do {
            start_byte_step<Format>(sums, job, step, patch, job.patch_offsets[step],
                                    filters_in(step));
        } while (++step < job.steps);
        at.advance(job);
        return stage;
    }

    __device__ int start_steps(Sums &sums) {
        int running = 0;
        int step = 0;
#pragma unroll 1
        do {
            tail.filled[at.stage].await(at.lap);
            start_byte_step<Format>(sums, job, step, at.windows(job) + warp / 4 * job.box_size / 2,
                                    job.slice_offsets,
                                    filters_in(job.keeps_filters ? step : at.stage));
            await_warpgroup<1>();
            if (step > 0) {
                release(running);
            }
            running = at.stage;
            at.advance(job);
        } while (++step < job.steps);
        return running;
    }

    /* The other team may start once this one has seen its last step. */
    __device__ void multiply(Sums &sums, uint32_t tile) {
        meet(1 + team, 2 * team_threads);
        pin(sums);
        int running = job.has_patches ? start_patch(sums) : start_steps(sums);
        if (tile + gridDim.x < job.tiles) {
            pass_by(2 - team, 2 * team_threads);
        }
        finish_warpgroup(sums);
        release(running);
        at.skip_tile(job);
    }

    __device__ void finish(const Sums &sums, uint32_t tile, int turn) const {
        await_stored_boxes();
        if (job.residual_boxes > 0) {
            residual_arrived().await(turn);
        }
        __syncwarp();
        if (job.alternates && tile + 2 * gridDim.x < job.tiles) {
            fetch_residual({job, tile + 2 * gridDim.x}, turn + 1);
        }
        finish_rows<Format>(job, sums, tail.terms[team], boxes_in(turn));
        store_results({job, tile}, turn);
    }

    __device__ void take_turn(uint32_t tile, int turn) {
        const Corner corner(job, tile);
        bool has_new_columns = turn == 0 || !job.keeps_filters;
        const ColumnNumbers numbers = has_new_columns ? read_column(corner) : ColumnNumbers{};
        if (job.residual_boxes > 0 && (turn == 0 || !job.alternates)) {
            fetch_residual(corner, turn);
        }
        Sums sums = {};
        if (!is_fp8 && job.border_sums != nullptr) {
            add_borders(sums, corner);
        }
        multiply(sums, tile);
        if (has_new_columns) {
            share_column(numbers);
        }
        finish(sums, tile, turn);
    }

    __device__ void run() {
        if (team == 1) {
            at.skip_tile(job);
            pass_by(1, 2 * team_threads);
        }
        await_inputs();
        zero = is_fp8 ? 0 : input_zero_of(job);
        if (job.keeps_filters) {
            tail.filters_arrived.await(0);
        }
        uint32_t tile = blockIdx.x + team * gridDim.x;
#pragma unroll 1
        for (int turn = 0; tile < job.tiles; turn++, tile += 2 * gridDim.x) {
            take_turn(tile, turn);
        }
        await_stored_boxes();
    }
};

__device__ void set_up_block(const PersistentByteJob &job) {
    Tail &tail = tail_of(job);
    if (threadIdx.x < 2 * team_warps) {
        tail.residual_arrived[threadIdx.x].set_up(1);
    }
    if (threadIdx.x < most_persistent_stages) {
        tail.filled[threadIdx.x].set_up(1);
        tail.emptied[threadIdx.x].set_up(team_warps);
    }
    if (threadIdx.x == 2 * team_threads) {
        prefetch_tensor_map(job.weights_map);
        prefetch_tensor_map(job.input_map);
        prefetch_tensor_map(job.output_map);
        tail.filters_arrived.set_up(1);
    }
    publish_barriers();
    __syncthreads();
}

#endif

template <sn_code_format Format, int Columns>
__global__ void __launch_bounds__(threads, 1)
    persistent_bytes_kernel(const __grid_constant__ PersistentByteJob job) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    set_up_block(job);
    int warp = __shfl_sync(~0U, int(threadIdx.x) / warp_threads, 0);
    if (warp < 2 * team_warps) {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 112;");
        ByteConsumer<Format, Columns>{job, warp / team_warps, warp % team_warps}.run();
    } else {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 32;");
        if (threadIdx.x == 2 * team_threads) {
            ByteProducer<Columns>{job}.run();
        }
    }
#endif
}

template <int Columns>
snug_status launch_width(snug_stream stream, unsigned blocks, const PersistentByteJob &job) {
    size_t bytes = job.tail_offset + sizeof(PersistentTail<uint64_t>);
    return with_format(job.format, [&](auto format) {
        return launch(persistent_bytes_kernel<decltype(format)::value, Columns>,
                      {dim3(blocks), dim3(threads), bytes}, stream, job);
    });
}

} // namespace

snug_status launch_persistent_bytes(snug_stream stream, unsigned blocks,
                                    const PersistentByteJob &job) {
    return job.tile_columns == 32   ? launch_width<32>(stream, blocks, job)
           : job.tile_columns == 64 ? launch_width<64>(stream, blocks, job)
                                    : launch_width<128>(stream, blocks, job);
}
