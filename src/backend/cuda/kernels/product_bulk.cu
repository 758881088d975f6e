/* Small and middling 16-bit products on Hopper, with a block for each tile. A ninth warp has the
 * copy engine fill a ring of stages, so the two warpgroups do nothing but multiply. */
#include <utility>

#include "backend/cuda/kernels/product_maps.cuh"
#include "backend/cuda/kernels/product_results.cuh"
#include "backend/cuda/kernels/product_sums.cuh"

namespace {

constexpr int threads = block_threads + warp_threads;

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

template <typename Tile> struct Header {
    Barrier results;
    Barrier filled[Tile::stages];
    Barrier emptied[Tile::stages];
};

/* Constant filters arrive while the kernel before this one still runs. */
template <typename Tile> __device__ void feed(const BulkProduct &job, const TilePlace &place) {
    Header<Tile> &header = *shared_memory<Header<Tile>>();
    auto *stages = shared_memory<typename Tile::Stage>(header_bytes);
    const TileFeeder feeder(job, place.row, place.column);
    int ahead = min(Tile::stages, place.steps);
    prefetch_map(job.input);
    if (!job.tensors.has_constant_weights) {
        await_inputs();
    }
#pragma unroll 1
    for (int step = 0; step < ahead; step++) {
        feeder.start_filters(stages[step], header.filled[step], place.first_step + step);
    }
#pragma unroll 1
    for (int step = ahead; step < place.steps && place.row == 0; step++) {
        prefetch_box(job.weights, feeder.depth_at(place.first_step + step), place.column);
    }
    await_inputs();
    Cursor<Tile::stages> at;
#pragma unroll 1
    for (int step = 0; step < place.steps; step++, at.advance()) {
        if (step >= ahead) {
            header.emptied[at.stage].await(at.lap - 1);
            feeder.start_filters(stages[at.stage], header.filled[at.stage],
                                 place.first_step + step);
        }
        feeder.start_input(stages[at.stage], header.filled[at.stage], place.first_step + step);
    }
}

template <typename T, typename Tile>
__device__ void consume(const BulkProduct &job, const TilePlace &place, int warp) {
    Header<Tile> &header = *shared_memory<Header<Tile>>();
    auto *stages = shared_memory<typename Tile::Stage>(header_bytes);
    Results<T, Tile::rows, Tile::columns, false> results(job, place);
    Sums<T, Tile::rows, Tile::columns, Tile::rows / 16> sums;
    int first_row = Tile::rows > 64 ? warp / 4 * 64 : 0;
    int first_column = Tile::rows > 64 ? 0 : warp / 4 * (Tile::columns / 2);
    results.prepare();
    await_inputs();
    results.begin();
    pin(sums.tiles[0]);
    Cursor<Tile::stages> at;
    int previous = 0;
#pragma unroll 1
    for (int step = 0; step < place.steps; step++, at.advance()) {
        header.filled[at.stage].await(at.lap);
        start_warpgroup<T>(sums.tiles[0], stages[at.stage].windows + first_row,
                           stages[at.stage].filters + first_column);
        await_warpgroup<1>();
        if (step > 0 && sums.lane == 0) {
            header.emptied[previous].arrive();
        }
        previous = at.stage;
    }
    finish_warpgroup(sums.tiles[0]);
    results.end(sums);
}

template <typename T, typename Tile> __device__ void run_block(const BulkProduct &job) {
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
        consume<T, Tile>(job, place, warp);
    } else if (threadIdx.x == block_threads) {
        feed<Tile>(job, place);
    }
}

#endif

template <typename T, typename Tile>
__global__ void __launch_bounds__(threads, Tile::residents)
    bulk_product_kernel(const __grid_constant__ BulkProduct job) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    run_block<T, Tile>(job);
#endif
}

using Kernel = void (*)(BulkProduct);

template <typename T, int... Index>
Kernel kernel_for(int shape, std::integer_sequence<int, Index...>) {
    const Kernel kernels[] = {bulk_product_kernel<T, Tile<first_bulk_shape + Index>>...};
    return kernels[shape - first_bulk_shape];
}

} // namespace

snug_status launch_bulk_product(snug_stream stream, const sn_cuda_product &product, int shape,
                                const Product &plain) {
    BulkProduct job = {plain};
    SN_TRY(describe_bulk_product(product, tile_shapes[shape], job));
    if (shape >= first_resident_shape) {
        return launch_resident_product(stream, product.factor_dtype, shape, job);
    }
    auto shapes = std::make_integer_sequence<int, first_resident_shape - first_bulk_shape>();
    return launch(product.factor_dtype == SNUG_FLOAT16 ? kernel_for<__half>(shape, shapes)
                                                       : kernel_for<__nv_bfloat16>(shape, shapes),
                  grid_of_tiles(tile_shapes[shape], job, 1, threads), stream, job);
}
