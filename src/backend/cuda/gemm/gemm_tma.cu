/* Small and middling GEMMs on Hopper, with a block for each tile. Two further warps have the
 * TMA unit fill a ring of stages, so the two warpgroups do nothing but multiply. */
#include <utility>

#include "backend/cuda/gemm/accumulators.cuh"
#include "backend/cuda/gemm/epilogue.cuh"
#include "backend/cuda/gemm/tensor_maps.cuh"

namespace {

constexpr int threads = block_threads + 2 * warp_threads;

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

template <typename Tile> struct Header {
    Barrier epilogue;
    Barrier filled[Tile::stages];
    Barrier emptied[Tile::stages];
};

/* Calls copy(stage, barrier) for each of some steps, once its stage is free. */
template <typename Tile, typename Copy>
__device__ void fill_stages(Cursor<Tile::stages> &at, int steps, Copy copy) {
    Header<Tile> &header = *shared_memory<Header<Tile>>();
    auto *stages = shared_memory<typename Tile::Stage>(header_bytes);
#pragma unroll 1
    for (int step = 0; step < steps; step++, at.advance()) {
        if (at.lap > 0) {
            header.emptied[at.stage].await(at.lap - 1);
        }
        copy(stages[at.stage], header.filled[at.stage]);
    }
}

/* Constant filters arrive while the kernel before this one still runs. */
template <typename Tile> __device__ void bring_filters(const TmaGemm &job, const TilePlace &place) {
    FilterCopies copies(job, place.column, place.first_step);
    auto copy = [&](auto &stage, Barrier &filled) {
        copies.start(stage.filters, filled, sizeof stage);
    };
    if (!job.tensors.has_constant_weights) {
        await_inputs();
    }
    Cursor<Tile::stages> at;
    int ahead = min(Tile::stages, place.steps);
    fill_stages<Tile>(at, ahead, copy);
    FilterCopies later = copies;
#pragma unroll 1
    for (int step = ahead; step < place.steps && place.row == 0; step++) {
        prefetch_box(job.weights, later.next_depth(), place.column);
    }
    fill_stages<Tile>(at, place.steps - ahead, copy);
}

template <typename Tile> __device__ void bring_windows(const TmaGemm &job, const TilePlace &place) {
    prefetch_tensor_map(job.input);
    WindowCopies copies(job, job.input, place.row, place.column, place.first_step);
    Cursor<Tile::stages> at;
    await_inputs();
    fill_stages<Tile>(at, place.steps,
                      [&](auto &stage, Barrier &filled) { copies.start(stage.windows, filled); });
}

template <typename T, typename Tile, bool HasChain>
__device__ void consume(const TmaGemm &job, const TilePlace &place, int warp) {
    Header<Tile> &header = *shared_memory<Header<Tile>>();
    auto *stages = shared_memory<typename Tile::Stage>(header_bytes);
    Epilogue<T, Tile::rows, Tile::columns, false, HasChain> epilogue(job, place);
    Accumulators<T, Tile::rows, Tile::columns, Tile::rows / 16> accumulators;
    int first_row = Tile::rows > 64 ? warp / 4 * 64 : 0;
    int first_column = Tile::rows > 64 ? 0 : warp / 4 * (Tile::columns / 2);
    epilogue.prepare();
    await_inputs();
    epilogue.begin();
    pin(accumulators.fragments[0]);
    Cursor<Tile::stages> at;
    int previous = 0;
#pragma unroll 1
    for (int step = 0; step < place.steps; step++, at.advance()) {
        header.filled[at.stage].await(at.lap);
        start_warpgroup<T>(accumulators.fragments[0], stages[at.stage].windows + first_row,
                           stages[at.stage].filters + first_column);
        await_warpgroup<1>();
        if (step > 0 && accumulators.lane == 0) {
            header.emptied[previous].arrive();
        }
        previous = at.stage;
    }
    finish_warpgroup(accumulators.fragments[0]);
    epilogue.end(accumulators);
}

template <typename T, typename Tile, bool HasChain> __device__ void run_block(const TmaGemm &job) {
    Header<Tile> &header = *shared_memory<Header<Tile>>();
    if (threadIdx.x < Tile::stages) {
        header.filled[threadIdx.x].set_up(1);
        header.emptied[threadIdx.x].set_up(block_threads / warp_threads);
        publish_barriers();
    }
    __syncthreads();
    const TilePlace place = Tile::place(job);
    int warp = __shfl_sync(~0U, int(threadIdx.x) / warp_threads, 0);
    if (warp < block_threads / warp_threads) {
        consume<T, Tile, HasChain>(job, place, warp);
    } else if (warp == block_threads / warp_threads) {
        if (is_elected()) {
            bring_filters<Tile>(job, place);
        }
    } else if (is_elected()) {
        bring_windows<Tile>(job, place);
    }
}

#endif

template <typename T, typename Tile, bool HasChain>
__global__ void __launch_bounds__(threads, sizeof(T) == 2 && !HasChain ? Tile::occupancy : 2)
    tma_gemm_kernel(const __grid_constant__ TmaGemm job) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    run_block<T, Tile, HasChain>(job);
#endif
}

using Kernel = void (*)(TmaGemm);

template <typename T, int Index> Kernel kernel_of(const Gemm &job) {
    return sn_chain_is_empty(&job.chain)
               ? tma_gemm_kernel<T, Tile<Index>, false>
               : tma_gemm_kernel<T, Tile<Index>, Tile<Index>::template chains<T>>;
}

template <typename T, int... Index>
Kernel kernel_for(int shape, const Gemm &job, std::integer_sequence<int, Index...>) {
    const Kernel kernels[] = {kernel_of<T, first_tma_shape + Index>(job)...};
    return kernels[shape - first_tma_shape];
}

/* Blocks start wherever the kernel before has made room, so two may take one multiprocessor while
 * another gets none. Where each has much to do, asking for more shared memory prevents that. */
void keep_blocks_apart(const TileShape &shape, const Gemm &job, Grid &grid) {
    constexpr size_t long_block_bytes = 100 << 10;
    const Chip chip = current_chip();
    if (int(grid.blocks.x * grid.blocks.y) <= chip.multiprocessors &&
        (job.steps >> job.split_bits) * shape.stage_bytes() >= long_block_bytes) {
        grid.shared_bytes = SN_MAX(grid.shared_bytes, size_t(chip.shared_bytes / 2 + 1024));
    }
}

} // namespace

snug_status launch_tma_gemm(snug_stream stream, const sn_cuda_gemm &gemm, int shape,
                            const Gemm &plain) {
    TmaGemm job = {plain};
    SN_TRY(describe_tma_gemm(gemm, tile_shapes[shape], job));
    if (shape >= first_persistent_shape) {
        return launch_persistent_gemm(stream, gemm.operand_dtype, shape, job);
    }
    auto shapes = std::make_integer_sequence<int, first_persistent_shape - first_tma_shape>();
    Grid grid = grid_of_tiles(tile_shapes[shape], job, 1, threads);
    keep_blocks_apart(tile_shapes[shape], job, grid);
    return with_real(gemm.operand_dtype, [&](auto real) {
        return launch(kernel_for<decltype(real)>(shape, job, shapes), grid, stream, job);
    });
}
