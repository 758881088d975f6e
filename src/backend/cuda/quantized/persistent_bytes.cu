/* Large layers on bytes on Hopper. As in gemm/gemm_persistent.cu, a block stays on each
 * multiprocessor, the TMA unit feeds it, and two teams take its tiles in turn. The epilogue bounds
 * most of these layers, so a team is two warpgroups, and has a warp that moves its tiles for it. */
#include "backend/cuda/quantized/persistent_job.cuh"
#include "backend/cuda/quantized/staged_epilogue.cuh"

namespace {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

using Tail = PersistentTail<Barrier>;

__device__ Tail &tail_of(const PersistentByteJob &job) {
    return *reinterpret_cast<Tail *>(shared_memory<char>() + job.tail_offset);
}

__device__ int slot_at(const PersistentByteJob &job, int team, int slot) {
    return job.slots_offset + (2 * slot + team) * job.slot_bytes;
}

template <int Columns> struct TileCorner {
    uint32_t down; /* in tiles */
    int column;

    __device__ TileCorner(const PersistentByteJob &job, uint32_t tile)
        : down(job.is_reversed ? job.tiles - 1 - tile : tile) {
        column = peel(down, job.column_tiles) * Columns;
    }

    /* Where half of the rows begin in the maps of the output and the residual. */
    __device__ BoxCorner rows_of(const PersistentByteJob &job, int group) const {
        uint32_t rest = 2 * down + group;
        if (!job.has_patches) {
            return {int(rest) * group_rows, 0, 0};
        }
        int x = peel(rest, job.patches_across) * patch_side;
        int y = peel(rest, job.patches_down) * patch_side;
        return {x, y, int(rest)};
    }
};

template <int Columns> struct ByteProducer {
    static constexpr int filter_bytes = Columns * box_bytes;

    const PersistentByteJob &job;
    Tail &tail = tail_of(job);
    RingCursor at;

    __device__ char *stage() const {
        return shared_memory<char>() + job.ring_offset + at.stage * job.stage_bytes;
    }

    __device__ void start_filters(int place, Barrier &filled, int step, int column) const {
        start_paired_filters(shared_memory<char>() + place * filter_bytes, job.weights_map, filled,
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
            BoxCorner first = corner.rows_of(job, group);
            first.x -= job.window.pads[1];
            first.y -= job.window.pads[0];
            start_box(stage() + group * job.group_bytes, job.input_map, filled, 0, first);
        }
        at.advance(job.ring);
    }

    __device__ void start_steps(const TileCorner<Columns> &corner) {
        const ByteWindows windows(job, int(corner.down) * tile_rows);
#pragma unroll 1
        for (int step = 0; step < job.steps; step++, at.advance(job.ring)) {
            Barrier &filled = claim_stage(boxes_in_step(job, step) * job.box_size +
                                          (job.keeps_filters ? 0 : filter_bytes));
            windows.start(stage(), filled, step);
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

/* A warp that serves a team. It puts a tile's residual in a slot and its columns' terms beside it,
 * and stores the result from there. */
template <int Columns> struct ByteMover {
    const PersistentByteJob &job;
    int team;
    Tail &tail = tail_of(job);

    /* Calls `move` with the place, first column and rows of each box of elements of that size. */
    template <typename Move>
    __device__ void for_each_box(uint32_t tile, int offset, int size, Move move) const {
        const TileCorner<Columns> corner(job, tile);
        int width = staged_width(Columns, size);
#pragma unroll 1
        for (int group = 0; group < 2; group++) {
            char *box = shared_memory<char>() + offset + group * group_rows * width;
            const BoxCorner rows = corner.rows_of(job, group);
            move(box, corner.column, rows);
            if (Columns * size > box_bytes) {
                move(box + tile_rows * box_bytes, corner.column + box_columns, rows);
            }
        }
    }

    __device__ void find_terms(uint32_t tile) const {
        const TileCorner<Columns> corner(job, tile);
        UNROLLED_FOR(part, Columns / warp_threads) {
            int own = part * warp_threads + int(threadIdx.x) % warp_threads;
            tail.terms[team][own] = column_terms(job, job.epilogue.first, corner.column + own);
        }
    }

    /* A team has one set of terms, so a job whose columns change has one slot. */
    __device__ void prepare(uint32_t tile, int slot, bool has_new_columns) const {
        Barrier &prepared = tail.prepared[team][slot];
        if (leads_warp()) {
            prepared.arrive_and_announce(tile_rows * Columns * job.residual_size);
            if (job.residual_size > 0) {
                for_each_box(tile, slot_at(job, team, slot) + job.epilogue.residual_offset,
                             job.residual_size, [&](char *box, int column, BoxCorner rows) {
                                 start_box(box, job.residual_map, prepared, column, rows);
                             });
            }
        }
        if (has_new_columns) {
            find_terms(tile);
        }
        __syncwarp();
        if (leads_warp()) {
            prepared.arrive();
        }
    }

    __device__ void store(uint32_t tile, int slot) const {
        if (leads_warp()) {
            for_each_box(tile, slot_at(job, team, slot), job.output_size,
                         [&](char *box, int column, BoxCorner rows) {
                             start_storing_box(job.output_map, box, column, rows);
                         });
            await_stored_boxes();
        }
        __syncwarp();
    }

    __device__ void run() const {
        await_inputs();
        uint32_t tile = blockIdx.x + team * gridDim.x;
        uint32_t ahead = tile;
#pragma unroll 1
        for (int slot = 0; slot < job.slots && ahead < job.tiles; slot++, ahead += 2 * gridDim.x) {
            prepare(ahead, slot, slot == 0);
        }
#pragma unroll 1
        for (RingCursor at; tile < job.tiles; tile += 2 * gridDim.x, at.advance(job.slots)) {
            tail.written[team][at.stage].await(at.lap);
            store(tile, at.stage);
            if (ahead < job.tiles) {
                prepare(ahead, at.stage, !job.keeps_filters);
                ahead += 2 * gridDim.x;
            }
        }
    }
};

/* One warp's work on its team's tiles. */
template <sn_code_format Format, int Columns> struct ByteConsumer {
    static constexpr uint32_t filter_vectors = Columns * byte_step_vectors;
    using Sums = ByteSum<Format>[Columns / 8][4];

    const PersistentByteJob &job;
    int team;
    int warp; /* in the team */
    Tail &tail = tail_of(job);
    RingCursor at;
    int group = Columns == widest_tile ? 0 : warp / 4; /* of the rows */
    int column = warp * warp_columns % Columns;
    uint32_t filters =
        locate_rows(shared_memory<ByteRow>() + column / group_columns * group_columns);
    uint32_t ring = locate_rows(shared_memory<char>() + job.ring_offset + group * job.group_bytes);

    /* Each lane finds the border of one row, and most fragments turn out to have none. */
    __device__ void add_borders(Sums &sums, uint32_t tile, int zero) const {
        const TileCorner<Columns> corner(job, tile);
        const BoxCorner rows = corner.rows_of(job, group);
        int lane = int(threadIdx.x % warp_threads);
        const int32_t *missing =
            job.border_sums + min(corner.column + column + lane / 4 * 2, job.columns - 2);
        UNROLLED_FOR(part, Columns / warp_threads) {
            int row = part * warp_threads + lane;
            const OutputPixel pixel(job, rows.x + row);
            int border = border_of(job, job.has_patches ? rows.y + row / patch_side : pixel.y,
                                   job.has_patches ? rows.x + row % patch_side : pixel.x);
            uint32_t at_borders = __ballot_sync(~0U, border != no_border);
            UNROLLED_FOR(fragment, 4) {
                if ((at_borders >> 8 * fragment & 0xff) != 0) {
                    UNROLLED_FOR(second, 2) {
                        int own = __shfl_sync(~0U, border, 8 * fragment + lane % 4 * 2 + second);
                        int2 both = *reinterpret_cast<const int2 *>(missing + own * job.columns);
                        sums[4 * part + fragment][second] = both.x;
                        sums[4 * part + fragment][2 + second] = both.y;
                    }
                }
            }
        }
        UNROLLED_FOR(at, Columns / 2) {
            sums[at / 4][at % 4] *= zero;
        }
    }

    __device__ uint32_t await_stage() const {
        uint32_t windows = ring + at.stage * (uint32_t(job.stage_bytes) / SN_BYTE_VECTOR);
        tail.filled[at.stage].await(at.lap);
        return windows;
    }

    __device__ void start_patch(Sums &sums) const {
        uint32_t patch = await_stage();
        int step = 0;
#pragma unroll 1
        for (; step < job.steps - 1; step++) {
            start_byte_step<Format, true>(sums, job.input_layout, patch, job.patch_offsets[step],
                                          filters + step * filter_vectors);
        }
        start_slices<Format, true>(sums, job.input_layout, job.last_slices, patch,
                                   job.patch_offsets[step], filters + step * filter_vectors);
    }

    /* Stays at the last step's stage. */
    __device__ void start_steps(Sums &sums) {
        int running = 0;
#pragma unroll 1
        for (int step = 0;; step++) {
            bool is_last = step == job.steps - 1;
            uint32_t own = filters + (job.keeps_filters ? step : at.stage) * filter_vectors;
            start_slices<Format, true>(sums, job.input_layout,
                                       is_last ? job.last_slices : step_slices, await_stage(),
                                       job.slice_offsets, own);
            await_warpgroup<1>();
            if (step > 0) {
                arrive_as_warp(tail.emptied[running]);
            }
            if (is_last) {
                return;
            }
            running = at.stage;
            at.advance(job.ring);
        }
    }

    /* The other team may start once this one has seen its last step. */
    __device__ void multiply(Sums &sums, uint32_t tile) {
        pin(sums);
        meet(1 + team, 2 * team_threads);
        if (Columns < widest_tile && job.has_patches) {
            start_patch(sums);
        } else {
            start_steps(sums);
        }
        if (tile + gridDim.x < job.tiles) {
            pass_by(2 - team, 2 * team_threads);
        }
        int running = at.stage;
        at.skip(1 + job.tile_stages, job.ring);
        finish_warpgroup(sums);
        arrive_as_warp(tail.emptied[running]);
    }

    __device__ void run() {
        if (team == 1) {
            at.skip(job.tile_stages, job.ring);
            pass_by(1, 2 * team_threads);
        }
        await_inputs();
        bool has_borders = Format != SN_FORMAT_FP8 && job.border_sums != nullptr;
        int zero = has_borders ? input_zero_of(job) : 0;
        if (job.keeps_filters) {
            tail.filters_arrived.await(0);
        }
        RingCursor slot;
#pragma unroll 1
        for (uint32_t tile = blockIdx.x + team * gridDim.x; tile < job.tiles;
             tile += 2 * gridDim.x, slot.advance(job.slots)) {
            Sums sums = {};
            if (has_borders) {
                add_borders(sums, tile, zero);
            }
            multiply(sums, tile);
            tail.prepared[team][slot.stage].await(slot.lap);
            __syncwarp();
            finish_sums<Format>(
                job.epilogue, sums,
                {slot_at(job, team, slot.stage), group * group_rows, column, tail.terms[team]});
            hand_over(tail.written[team][slot.stage]);
        }
    }
};

__device__ void set_up_block(const PersistentByteJob &job) {
    Tail &tail = tail_of(job);
    if (threadIdx.x == 0) {
        UNROLLED_FOR(at, 2 * most_slots) {
            tail.prepared[at % 2][at / 2].set_up(2);
            tail.written[at % 2][at / 2].set_up(team_warps);
        }
    } else if (threadIdx.x == warp_threads) {
        UNROLLED_FOR(stage, most_persistent_stages) {
            tail.filled[stage].set_up(1);
            tail.emptied[stage].set_up(team_warps);
        }
    } else if (threadIdx.x == 2 * team_threads) {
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
__global__ void __launch_bounds__(persistent_threads, 1)
    persistent_bytes_kernel(const __grid_constant__ PersistentByteJob job) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    set_up_block(job);
    int warp = __shfl_sync(~0U, int(threadIdx.x) / warp_threads, 0);
    if (warp < 2 * team_warps) {
        take_registers();
        ByteConsumer<Format, Columns>{job, warp / team_warps, warp % team_warps}.run();
    } else {
        give_up_registers();
        if (threadIdx.x == 2 * team_threads) {
            ByteProducer<Columns>{job}.run();
        } else if (warp >= 2 * team_warps + 2) {
            ByteMover<Columns>{job, warp % 2}.run();
        }
    }
#endif
}

template <int Columns>
snug_status launch_width(snug_stream stream, unsigned blocks, const PersistentByteJob &job) {
    size_t bytes = job.tail_offset + sizeof(PersistentTail<uint64_t>);
    return with_format(job.format, [&](auto format) {
        return launch(persistent_bytes_kernel<decltype(format)::value, Columns>,
                      {dim3(blocks), dim3(persistent_threads), bytes}, stream, job);
    });
}

} // namespace

snug_status launch_persistent_bytes(snug_stream stream, unsigned blocks,
                                    const PersistentByteJob &job) {
    return job.tile_columns == widest_tile ? launch_width<widest_tile>(stream, blocks, job)
                                           : launch_width<group_columns>(stream, blocks, job);
}
