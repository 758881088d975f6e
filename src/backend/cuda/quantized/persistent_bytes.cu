/* Large layers on bytes on Hopper. As in gemm/gemm_persistent.cu, a block stays on each
 * multiprocessor, the TMA unit feeds it, and two warpgroups take its tiles in turn. */
#include "backend/cuda/common/tma.cuh"
#include "backend/cuda/quantized/persistent_epilogue.cuh"

namespace {

constexpr int team_threads = 4 * warp_threads;

template <int Columns> struct ByteBuffers {
    static constexpr int stages = persistent_stages(Columns);

    ByteRow windows[stages][persistent_rows];
    ByteRow filters[stages][Columns];
    StagedTile staged[2];
    ColumnPair terms[2][Columns / 2];

    static constexpr size_t barrier_bytes = (2 * stages + 2) * sizeof(uint64_t);
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

template <int Columns> struct ByteShared : ByteBuffers<Columns> {
    Barrier filled[ByteBuffers<Columns>::stages];
    Barrier emptied[ByteBuffers<Columns>::stages];
    Barrier residual_arrived[2];
};

/* As a Cursor, in a ring whose length depends on the job. */
struct RingPlace {
    int length;
    int stage = 0;
    int lap = 0;

    __device__ void advance() {
        stage++;
        if (stage == length) {
            stage = 0;
            lap ^= 1;
        }
    }

    __device__ void skip(int steps) {
        int laps = (stage + steps) / length;
        stage += steps - laps * length;
        lap ^= laps & 1;
    }
};

template <int Columns> struct TileCorner {
    int row, column;

    __device__ TileCorner(const PersistentByteJob &job, uint32_t tile) {
        column = peel(tile, job.column_tiles) * Columns;
        row = int(tile) * persistent_rows;
    }

    /* Calls `visit` with the index and first column of each box of a tensor within the tile. */
    template <typename Visit>
    __device__ void for_each_box(const PersistentByteJob &job, bool is_bytes, Visit visit) const {
        visit(0, column);
        if (Columns > box_columns && !is_bytes && column + box_columns < job.columns) {
            visit(1, column + box_columns);
        }
    }
};

template <int Columns>
__device__ void feed_ring(const PersistentByteJob &job, ByteShared<Columns> &shared) {
    RingPlace at = {job.ring};
    int loads_with_filters = job.keeps_filters ? job.ring : 1;
    for (uint32_t tile = blockIdx.x; tile < job.tiles; tile += gridDim.x) {
        const TileCorner<Columns> corner(job, tile);
        const OutputPixel pixel(job, corner.row);
        int left = pixel.x * job.window.strides[1] - job.window.pads[1];
        int top = pixel.y * job.window.strides[0] - job.window.pads[0];
        for (int step = 0; step < job.steps; step++, at.advance()) {
            uint32_t tap = step;
            int channel = peel(tap, job.steps_per_tap) * box_bytes;
            Barrier &filled = shared.filled[at.stage];
            shared.emptied[at.stage].await(at.lap - 1);
            bool has_filters = loads_with_filters > 0;
            filled.arrive_and_announce((persistent_rows + has_filters * Columns) * box_bytes);
            if (has_filters) {
                start_box(shared.filters[at.stage], job.weights_map, filled,
                          int(tap) * job.channels + channel, corner.column);
                loads_with_filters -= job.keeps_filters;
            }
            if (job.has_windows) {
                int across = peel(tap, job.kernel_width) * job.window.dilations[1];
                start_windows(shared.windows[at.stage], job.input_map, filled, channel, left, top,
                              int(pixel.image), across, int(tap) * job.window.dilations[0]);
            } else {
                start_box(shared.windows[at.stage], job.input_map, filled, channel, corner.row);
            }
        }
        /* In a shallow layer this thread is several tiles ahead of the warpgroups. */
        if (job.residual.data != nullptr && job.steps < job.ring) {
            corner.for_each_box(job, job.residual_grid.is_used, [&](int, int column) {
                prefetch_box(job.residual_map, column, corner.row);
            });
        }
    }
}

/* One warpgroup's work on one tile. */
template <sn_code_format Format, int Columns> struct ByteTurn {
    static constexpr bool is_fp8 = Format == SN_FORMAT_FP8;
    static constexpr int fragments = Columns / 8;

    const PersistentByteJob &job;
    ByteShared<Columns> &shared;
    int team;
    int zero; /* of the input */
    TileCorner<Columns> corner;
    int thread = int(threadIdx.x) % team_threads;
    ByteSum<Format> sums[2][fragments][4];

    __device__ void fetch_residual() const {
        bool is_bytes = job.residual_grid.is_used;
        if (!is_bytes || !job.output_grid.is_used) {
            await_stored_boxes();
        }
        int boxes = 0;
        corner.for_each_box(job, is_bytes, [&](int, int) { boxes++; });
        Barrier &arrived = shared.residual_arrived[team];
        arrived.arrive_and_announce(boxes * persistent_rows * box_bytes);
        corner.for_each_box(job, is_bytes, [&](int box, int column) {
            start_box(shared.staged[team][box + is_bytes], job.residual_map, arrived, column,
                      corner.row);
        });
    }

    /* The tap that lies outside, or else the middle one. */
    __device__ int missing_tap(int axis, int at, int64_t size) const {
        int first = at * job.window.strides[axis] - job.window.pads[axis];
        return first < 0 ? 0 : first + 2 >= int(size) ? 2 : 1;
    }

    __device__ void clear_sums() {
        UNROLLED_FOR(at, 8 * fragments) {
            sums[at / 4 / fragments][at / 4 % fragments][at % 4] = 0;
        }
    }

    /* The TMA unit pads with zeros, so the sums begin with what the zero point would have added. */
    __device__ void begin_with_borders() {
        UNROLLED_FOR(own, 4) {
            int row = own / 2 * 64 + thread / warp_threads * 16 + own % 2 * 8 + thread / 4 % 8;
            const OutputPixel pixel(job, corner.row + row);
            int border = 3 * missing_tap(0, pixel.y, job.input.height) +
                         missing_tap(1, pixel.x, job.input.width);
            const int32_t *missing = job.border_sums + border * job.columns;
            UNROLLED_FOR(fragment, fragments) {
                int column = min(corner.column + fragment * 8, job.columns - 8) + thread % 4 * 2;
                int2 both = *reinterpret_cast<const int2 *>(missing + column);
                sums[own / 2][fragment][own % 2 * 2] = both.x * zero;
                sums[own / 2][fragment][own % 2 * 2 + 1] = both.y * zero;
            }
        }
    }

    __device__ void release(int stage) const {
        if (thread % warp_threads == 0) {
            shared.emptied[stage].arrive();
        }
    }

    /* The other warpgroup may start once this one has seen its last step. */
    __device__ void multiply(RingPlace &at, bool has_successor) {
        pin(sums[0]);
        pin(sums[1]);
        int running = 0;
        int step = 0;
        /* A path without steps would make the assembler wait after every product. */
#pragma unroll 1
        do {
            shared.filled[at.stage].await(at.lap);
            UNROLLED_FOR(half, 2) {
                start_warpgroup<Code<Format>>(sums[half], shared.windows[at.stage] + half * 64,
                                              shared.filters[at.stage]);
            }
            await_warpgroup<2>();
            if (step > 0) {
                release(running);
            }
            running = at.stage;
            at.advance();
        } while (++step < job.steps);
        if (has_successor) {
            pass_by(2 - team, 2 * team_threads);
        }
        await_warpgroup<0>();
        pin(sums[0]);
        pin(sums[1]);
        release(running);
    }

    __device__ void finish(int turn) {
        if (thread == 0) {
            await_stored_boxes();
        }
        __syncwarp();
        meet(3 + team, team_threads);
        if (job.residual.data != nullptr) {
            shared.residual_arrived[team].await(turn);
        }
        UNROLLED_FOR(at, 2 * Columns / 64) {
            int half = at / (Columns / 64);
            BytePatch<is_fp8> patch = {job, shared.staged[team],
                                       half * 64 + thread / warp_threads * 16, at % (Columns / 64)};
            patch.scale(sums[half], shared.terms[team]);
            patch.finish();
        }
        publish_stores();
        meet(3 + team, team_threads);
        if (thread == 0) {
            corner.for_each_box(job, job.output_grid.is_used, [&](int box, int column) {
                start_storing_box(job.output_map, shared.staged[team][box], column, corner.row);
            });
        }
    }

    /* A column's numbers are read before the products, and first used after them. */
    __device__ void run(RingPlace &at, uint32_t tile, int turn, float input_scale) {
        int column = min(corner.column + thread, job.columns - 1);
        float scale = job.scales[column];
        float bias = job.bias[column];
        int column_sum = is_fp8 ? 0 : job.column_sums[column];
        if (thread == 0 && job.residual.data != nullptr) {
            fetch_residual();
        }
        __syncwarp();
        if (!is_fp8 && job.border_sums != nullptr) {
            begin_with_borders();
        } else {
            clear_sums();
        }
        if (tile != blockIdx.x) {
            meet(1 + team, 2 * team_threads);
        }
        multiply(at, tile + gridDim.x < job.tiles);
        if (thread < Columns) {
            float *terms = &shared.terms[team][thread / 2].x + thread % 2;
            scale *= input_scale;
            terms[0] = scale * job.first.gain;
            terms[2] = job.first(fmaf(float(-column_sum * zero), scale, bias));
        }
        finish(turn);
    }
};

template <sn_code_format Format, int Columns>
__device__ void take_turns(const PersistentByteJob &job, ByteShared<Columns> &shared, int team) {
    int zero = Format == SN_FORMAT_FP8 ? 0 : input_zero_of(job);
    float input_scale = job.input_scale != nullptr ? *job.input_scale : 1;
    RingPlace at = {job.ring};
    at.skip(team * job.steps);
    uint32_t tile = blockIdx.x + team * gridDim.x;
#pragma unroll 1
    for (int turn = 0; tile < job.tiles; turn++, tile += 2 * gridDim.x) {
        ByteTurn<Format, Columns> work = {job, shared, team, zero, {job, tile}};
        work.run(at, tile, turn, input_scale);
        at.skip(job.steps);
    }
    await_stored_boxes();
}

#endif

template <sn_code_format Format, int Columns>
__global__ void __launch_bounds__(3 * team_threads, 1)
    persistent_bytes_kernel(const __grid_constant__ PersistentByteJob job) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    auto &shared = *shared_memory<ByteShared<Columns>>();
    if (threadIdx.x == 0) {
        prefetch_tensor_map(job.input_map);
        prefetch_tensor_map(job.weights_map);
        prefetch_tensor_map(job.output_map);
        UNROLLED_FOR(stage, ByteBuffers<Columns>::stages) {
            shared.filled[stage].set_up(1);
            shared.emptied[stage].set_up(team_threads / warp_threads);
        }
        UNROLLED_FOR(team, 2) {
            shared.residual_arrived[team].set_up(1);
        }
        publish_barriers();
    }
    __syncthreads();
    await_inputs();
    int team = __shfl_sync(~0U, int(threadIdx.x) / team_threads, 0);
    if (team < 2) {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
        take_turns<Format>(job, shared, team);
    } else {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
        if (threadIdx.x % team_threads == 0) {
            feed_ring(job, shared);
        }
    }
#endif
}

template <int Columns>
snug_status launch_width(snug_stream stream, unsigned blocks, const PersistentByteJob &job) {
    constexpr size_t bytes = sizeof(ByteBuffers<Columns>) + ByteBuffers<Columns>::barrier_bytes;
    static_assert(bytes <= 227 << 10);
    return launch(job.format == SN_FORMAT_FP8 ? persistent_bytes_kernel<SN_FORMAT_FP8, Columns>
                  : job.format == SN_FORMAT_INT8
                      ? persistent_bytes_kernel<SN_FORMAT_INT8, Columns>
                      : persistent_bytes_kernel<SN_FORMAT_UINT8, Columns>,
                  {dim3(blocks), dim3(3 * team_threads), bytes}, stream, job);
}

} // namespace

snug_status launch_persistent_bytes(snug_stream stream, unsigned blocks,
                                    const PersistentByteJob &job) {
    return job.tile_columns == 64 ? launch_width<64>(stream, blocks, job)
                                  : launch_width<128>(stream, blocks, job);
}
