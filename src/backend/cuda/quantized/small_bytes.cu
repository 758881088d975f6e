/* Small layers on bytes on Hopper, where latency is all. As in gemm/gemm_tma.cu, a ninth warp has
 * the TMA unit fill a ring, and the blocks of a cluster may share a tile's depth. Whatever does not
 * depend on the input is done while the kernel before still runs. */
#include "backend/cuda/quantized/small_bytes.cuh"

#include <algorithm>

#include "backend/cuda/quantized/byte_epilogue.cuh"
#include "backend/cuda/quantized/byte_feed.cuh"

namespace {

constexpr int threads = block_threads + warp_threads;
constexpr int tile_rows = 64;
constexpr int most_split_bits = 3;
constexpr int header_bytes = 1024;

struct SmallByteJob : FedByteJob {
    int split_bits;
};

/* Shared memory holds the barriers, the sums and the stages. Two blocks fit a multiprocessor. */
template <int Columns> struct SmallTile {
    static constexpr int stages = Columns > 32 ? 5 : 8;
    using SumRow = uint32_t[Columns + 8];

    struct SmallStage {
        ByteRow windows[tile_rows];
        ByteRow filters[Columns];
    };

    static constexpr int stages_offset = header_bytes + tile_rows * sizeof(SumRow);
    static_assert(stages_offset % 1024 == 0);

    static size_t shared_bytes(int64_t steps) {
        return stages_offset + std::min<int64_t>(steps, stages) * sizeof(SmallStage);
    }
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

template <sn_code_format Format, int Columns> struct SmallBlock {
    using Tile = SmallTile<Columns>;
    using Sums = ByteSum<Format>[Columns / 16][4];
    static constexpr int runs = Columns / run_length;
    static constexpr int rows_per_turn = block_threads / runs;

    struct Barriers {
        Barrier gathered;
        Barrier filled[Tile::stages];
        Barrier emptied[Tile::stages];
    };

    const SmallByteJob &job;
    Barriers &header = *shared_memory<Barriers>();
    typename Tile::SumRow *rows = shared_memory<typename Tile::SumRow>(header_bytes);
    typename Tile::SmallStage *stages =
        shared_memory<typename Tile::SmallStage>(Tile::stages_offset);
    int row, column;
    int first_step, steps;
    int share; /* of the tile's rows, which this block finishes */
    int own_row, own_rows;

    __device__ explicit SmallBlock(const SmallByteJob &work) : job(work) {
        uint32_t tile = blockIdx.x;
        column = peel(tile, job.column_tiles) * Columns;
        row = int(tile) * tile_rows;
        first_step = job.steps * int(blockIdx.y) >> job.split_bits;
        steps = (job.steps * int(blockIdx.y + 1) >> job.split_bits) - first_step;
        share = tile_rows >> job.split_bits;
        own_row = row + int(blockIdx.y) * share;
        own_rows = max(min(share, int(job.rows) - own_row), 0);
    }

    __device__ void set_up() const {
        if (threadIdx.x < Tile::stages) {
            header.filled[threadIdx.x].set_up(1);
            header.emptied[threadIdx.x].set_up(block_threads / warp_threads);
            if (threadIdx.x == 0) {
                header.gathered.set_up(1);
                header.gathered.arrive_and_announce((own_rows << job.split_bits) * Columns * 4);
            }
            publish_barriers();
        }
        __syncthreads();
    }

    __device__ void start_filters(int stage, int step) const {
        header.filled[stage].arrive_and_announce(
            Columns * box_bytes + boxes_in_step(job, first_step + step) * job.box_size);
        start_box(stages[stage].filters, job.weights_map, header.filled[stage],
                  depth_at_step(job, first_step + step), column);
    }

    __device__ void start_input(const ByteWindows &windows, int stage, int step) const {
        windows.start(reinterpret_cast<char *>(stages[stage].windows), header.filled[stage],
                      first_step + step);
    }

    /* A lane starts each stage of the first lap, so that their addresses are found side by side. */
    __device__ void produce() const {
        int lane = int(threadIdx.x) % warp_threads;
        const ByteWindows windows(job, row);
        prefetch_tensor_map(job.input_map);
        bool has_stage = lane < min(Tile::stages, steps);
        if (has_stage) {
            start_filters(lane, lane);
        } else if (lane < steps && row == 0) {
            prefetch_box(job.weights_map, depth_at_step(job, first_step + lane), column);
        }
        await_inputs();
        if (has_stage) {
            start_input(windows, lane, lane);
        }
        __syncwarp();
        Cursor<Tile::stages> at;
#pragma unroll 1
        for (int step = Tile::stages; step < steps && lane == 0; step++, at.advance()) {
            header.emptied[at.stage].await(at.lap);
            start_filters(at.stage, step);
            start_input(windows, at.stage, step);
        }
    }

    __device__ void add_borders(Sums &sums, int first_row, int first_column, int zero) const {
        UNROLLED_FOR(half, 2) {
            const OutputPixel pixel(job, first_row + half * 8);
            const int32_t *missing =
                job.border_sums + border_of(job, pixel.y, pixel.x) * job.columns;
            UNROLLED_FOR(fragment, Columns / 16) {
                int own = min(first_column + fragment * 8, job.columns - 8) + threadIdx.x % 4 * 2;
                int2 both = *reinterpret_cast<const int2 *>(missing + own);
                sums[fragment][2 * half] = both.x * zero;
                sums[fragment][2 * half + 1] = both.y * zero;
            }
        }
    }

    __device__ void multiply(Sums &sums, int first_column) const {
        Cursor<Tile::stages> at;
        int running = 0;
        int step = 0;
        pin(sums);
#pragma unroll 1
        do {
            header.filled[at.stage].await(at.lap);
            start_slices<Format, false>(sums, job.input_layout,
                                        first_step + step + 1 < job.steps ? step_slices
                                                                          : job.last_slices,
                                        locate_rows(stages[at.stage].windows), job.slice_offsets,
                                        locate_rows(stages[at.stage].filters + first_column));
            if (step + Tile::stages <= steps) {
                await_warpgroup<1>();
                if (step > 0 && threadIdx.x % warp_threads == 0) {
                    header.emptied[running].arrive();
                }
            }
            running = at.stage;
            at.advance();
        } while (++step < steps);
        finish_warpgroup(sums);
    }

    /* Row r of block b's sums becomes row b * share + r % share of block r / share. */
    __device__ void exchange(const Sums &sums, int first_row, int first_column) const {
        UNROLLED_FOR(half, 2) {
            int from = first_row + half * 8;
            uint32_t *to = rows[int(blockIdx.y) * share + (from & (share - 1))] + first_column +
                           threadIdx.x % 4 * 2;
            UNROLLED_FOR(fragment, Columns / 16) {
                float2 pair;
                memcpy(&pair, &sums[fragment][2 * half], sizeof pair);
                auto *place = reinterpret_cast<float2 *>(to + fragment * 8);
                if (job.split_bits == 0) {
                    *place = pair;
                } else if (row + from < int(job.rows)) {
                    send_pair((from << job.split_bits) / tile_rows, &place->x, header.gathered,
                              pair.x, pair.y);
                }
            }
        }
        if (job.split_bits == 0) {
            meet(1, block_threads);
        } else {
            header.gathered.await(0);
        }
    }

    __device__ void gather(uint32_t (&words)[run_length], int own, int within) const {
        ByteSum<Format> totals[run_length] = {};
#pragma unroll 2
        for (int part = own; part < tile_rows; part += share) {
            const auto *vectors = reinterpret_cast<const uint4 *>(rows[part] + within);
            const uint4 bits[] = {vectors[0], vectors[1]};
            ByteSum<Format> sums[run_length];
            memcpy(sums, bits, sizeof sums);
            UNROLLED_FOR(at, run_length) {
                totals[at] += sums[at];
            }
        }
        memcpy(words, totals, sizeof totals);
    }

    __device__ void consume(int warp) const {
        int first_row = warp % 4 * 16 + int(threadIdx.x) % warp_threads / 4;
        int first_column = warp / 4 * (Columns / 2);
        int within = int(threadIdx.x) % runs * run_length;
        int own = int(threadIdx.x) / runs;
        int end = column + within < job.columns ? own_rows : 0;
        ByteEpilogue<Format == SN_FORMAT_FP8, true> epilogue(
            job, 0, min(column + within, job.columns - run_length));
        await_inputs();
        uint4 fetched[tile_rows / rows_per_turn] = {};
        UNROLLED_FOR(turn, tile_rows / rows_per_turn) {
            if (epilogue.fetches_ahead() && own + turn * rows_per_turn < end) {
                fetched[turn] = epilogue.fetch(own_row + own + turn * rows_per_turn);
            }
        }
        int zero = input_zero_of(job);
        Sums sums = {};
        if (Format != SN_FORMAT_FP8 && job.border_sums != nullptr && blockIdx.y == 0) {
            add_borders(sums, row + first_row, column + first_column, zero);
        }
        epilogue.take_input_coding(zero);
        __syncwarp();
        multiply(sums, first_column);
        exchange(sums, first_row, first_column);
#pragma unroll 1
        for (; own < end; own += rows_per_turn) {
            uint32_t totals[run_length];
            gather(totals, own, within);
            epilogue.finish(totals, 0, own_row + own, fetched[0]);
            fetched[0] = fetched[tile_rows / rows_per_turn - 1];
        }
    }
};

#endif

template <sn_code_format Format, int Columns>
__global__ void __launch_bounds__(threads, 3)
    small_bytes_kernel(const __grid_constant__ SmallByteJob job) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    const SmallBlock<Format, Columns> block(job);
    block.set_up();
    if (job.split_bits > 0) {
        meet_cluster();
    }
    int warp = __shfl_sync(~0U, int(threadIdx.x) / warp_threads, 0);
    if (warp < block_threads / warp_threads) {
        block.consume(warp);
    } else {
        block.produce();
    }
#endif
}

int64_t tile_count(const ByteJob &job, int columns) {
    return sn_divide_up(job.rows, tile_rows) * sn_divide_up(job.columns, columns);
}

/* In nanoseconds on an H200. A turn is a block on each multiprocessor. */
double likely_time(const SmallByteJob &job, int multiprocessors, int columns, int split_bits) {
    const double step_in_turn = columns > 32 ? 130 : 110;
    constexpr double result = 0.14;
    constexpr double split_turn = 600;
    constexpr double doubling = 30;
    /* Large clusters leave some multiprocessors over. */
    int usable = multiprocessors - (split_bits > 1 ? multiprocessors / 11 : 0);
    int64_t turns = sn_divide_up(tile_count(job, columns) << split_bits, usable);
    double turn = double(sn_divide_up(job.steps, 1 << split_bits)) * step_in_turn +
                  tile_rows * columns * result + (split_bits > 0 ? split_turn : 0) +
                  split_bits * doubling;
    return double(turns) * turn;
}

/* Sets the split, and returns the columns of a tile. */
int choose_tiles(SmallByteJob &job) {
    const Chip chip = usable_chip();
    int most_blocks = std::min({1 << most_split_bits, chip.cluster_blocks, job.steps});
    int best = 0;
    double least = INFINITY;
    for (int columns : {32, 64}) {
        for (int bits = 0; 1 << bits <= most_blocks; bits++) {
            double time = likely_time(job, chip.multiprocessors, columns, bits);
            if (time < least) {
                least = time;
                best = columns;
                job.split_bits = bits;
            }
        }
    }
    return best;
}

template <int Columns> snug_status launch_small(snug_stream stream, SmallByteJob &job) {
    int splits = 1 << job.split_bits;
    job.column_tiles = sn_divisor_of(sn_divide_up(job.columns, Columns));
    SN_TRY(map_byte_input(job, tile_rows));
    const sn_cuda_pixels weights = {.data = const_cast<void *>(job.weights),
                                    .images = 1,
                                    .height = 1,
                                    .width = job.columns,
                                    .pixel = job.depth_vectors * SN_BYTE_VECTOR};
    SN_TRY(encode_tiled_map(job.weights_map, mapped_rows(weights, int(weights.pixel), box_bytes),
                            Columns));
    const Grid grid = {dim3(unsigned(tile_count(job, Columns)), splits), dim3(threads),
                       SmallTile<Columns>::shared_bytes(sn_divide_up(job.steps, splits)),
                       splits > 1};
    return with_format(job.format, [&](auto format) {
        return launch(small_bytes_kernel<decltype(format)::value, Columns>, grid, stream, job);
    });
}

} // namespace

bool suits_small_blocks(const ByteJob &job) {
    return job.has_vectors && tile_count(job, 64) <= 4 * current_chip().multiprocessors &&
           tma_can_feed_bytes(job);
}

snug_status run_small_bytes(snug_stream stream, const ByteJob &layer) {
    SmallByteJob job = {plan_byte_feed(layer, tile_rows)};
    return choose_tiles(job) == 32 ? launch_small<32>(stream, job) : launch_small<64>(stream, job);
}
