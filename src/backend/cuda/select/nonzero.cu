/* Marking and counting the elements that are not zero. */
#include "backend/cuda/select/nonzero.h"
#include "backend/cuda/select/scan.cuh"

namespace {

/* A block for each tile. A lone tile writes the total as well. */
__global__ void __launch_bounds__(block_threads)
    mark_kernel(const __grid_constant__ sn_mark_nonzero_args args, int64_t *total) {
    constexpr int rounds = SN_TILE_BITS / block_threads;
    uint32_t first = blockIdx.x * SN_TILE_BITS + threadIdx.x;
    await_inputs();
    bool marked[rounds];
#pragma unroll
    for (int round = 0; round < rounds; round++) {
        uint32_t index = first + round * block_threads;
        marked[round] =
            index < args.length &&
            sn_load_real(&args.input, locate_leading(args.input, args.input.rank, index)) != 0;
    }
    int count = 0;
#pragma unroll
    for (int round = 0; round < rounds; round++) {
        uint32_t word = __ballot_sync(~0U, marked[round]);
        if (threadIdx.x % warp_threads == 0) {
            args.marks[(first + round * block_threads) / warp_threads] = word;
        }
        count += __syncthreads_count(marked[round]);
    }
    if (threadIdx.x == 0 && gridDim.x == 1) {
        *total = count;
        args.counts[0] = 0;
    } else if (threadIdx.x == 0) {
        args.counts[blockIdx.x] = count;
    }
}

/* One block. */
__global__ void __launch_bounds__(most_threads) total_kernel(const sn_running_total_args args) {
    __shared__ int64_t warp_sums[most_threads / warp_threads];
    unsigned warp = threadIdx.x / warp_threads;
    int64_t total = 0;
    await_inputs();
    for (int64_t first = 0; first < args.length; first += blockDim.x) {
        int64_t index = first + threadIdx.x;
        int64_t count = index < args.length ? args.counts[index] : 0;
        int64_t sum = sum_up_to_lane(count);
        if (threadIdx.x % warp_threads == warp_threads - 1) {
            warp_sums[warp] = sum;
        }
        __syncthreads();
        int64_t start = total + sum - count;
        for (unsigned other = 0; other < blockDim.x / warp_threads; other++) {
            start += other < warp ? warp_sums[other] : 0;
            total += warp_sums[other];
        }
        if (index < args.length) {
            args.counts[index] = start;
        }
        __syncthreads();
    }
    if (threadIdx.x == 0) {
        *args.total = total;
    }
}

} // namespace

snug_status sn_cuda_running_total(snug_stream stream, const sn_running_total_args *args) {
    size_t threads = sn_round_up(size_t(SN_MIN(args->length, most_threads)), warp_threads);
    return launch(total_kernel, {dim3(1), dim3(unsigned(threads))}, stream, *args);
}

snug_status sn_cuda_mark_nonzero(snug_stream stream, const sn_mark_nonzero_args *args,
                                 int64_t *total) {
    int64_t chunks = sn_divide_up(args->length, SN_TILE_BITS);
    SN_TRY(
        launch(mark_kernel, {dim3(unsigned(chunks)), dim3(block_threads)}, stream, *args, total));
    const sn_running_total_args sums = {args->counts, chunks, total};
    return chunks > 1 ? sn_cuda_running_total(stream, &sums) : SNUG_OK;
}
