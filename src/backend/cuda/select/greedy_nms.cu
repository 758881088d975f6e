/* GreedyNms, with a block for each row. The block takes the row's boxes a batch at a time, one for
 * each thread. It strikes out those that an earlier batch's survivors suppress, and then keeps the
 * best one that is left, which strikes out more, until none is left or the output is full. */
#include "backend/cuda/common/launch.cuh"
#include "backend/cuda/select/greedy_nms.h"

namespace {

constexpr int block_warps = block_threads / warp_threads;

/* The first thread of the block for which `flag` is true, or -1. */
__device__ int first_with(bool flag) {
    __shared__ uint32_t votes[block_warps];
    uint32_t vote = __ballot_sync(UINT32_MAX, flag);
    __syncthreads();
    if (threadIdx.x % warp_threads == 0) {
        votes[threadIdx.x / warp_threads] = vote;
    }
    __syncthreads();
    for (int warp = 0; warp < block_warps; warp++) {
        if (votes[warp] != 0) {
            return warp * warp_threads + __ffs(int(votes[warp])) - 1;
        }
    }
    return -1;
}

__global__ void __launch_bounds__(block_threads)
    greedy_kernel(const __grid_constant__ sn_greedy_nms_args args) {
    __shared__ sn_nms_candidate others[block_threads];
    const int64_t row = blockIdx.x;
    const int thread = int(threadIdx.x);
    const int64_t length = args.boxes.dims[1];
    const int64_t limit = args.kept.dims[1];
    await_inputs();
    int64_t count = 0;
    for (int64_t first = 0; first < length && count < limit; first += block_threads) {
        sn_nms_candidate own = {0, 0, 0, 0, -1};
        if (first + thread < length) {
            own = sn_load_candidate(&args, row, first + thread);
        }
        bool alive = own.group >= 0;
        if (!__syncthreads_or(alive)) {
            break;
        }
        for (int64_t earlier = 0; earlier < count; earlier += block_threads) {
            if (earlier + thread < count) {
                others[thread] =
                    sn_load_candidate(&args, row, *sn_kept_place(&args, row, earlier + thread));
            }
            __syncthreads();
            for (int i = 0; alive && i < block_threads && earlier + i < count; i++) {
                alive = !sn_suppresses(&args, others[i], own);
            }
            __syncthreads();
        }
        others[thread] = own;
        for (int best = first_with(alive); best >= 0 && count < limit; best = first_with(alive)) {
            if (thread == best) {
                *sn_kept_place(&args, row, count) = first + thread;
            }
            count++;
            alive = alive && thread != best && !sn_suppresses(&args, others[best], own);
        }
    }
    for (int64_t rank = count + thread; rank < limit; rank += block_threads) {
        *sn_kept_place(&args, row, rank) = -1;
    }
}

} // namespace

snug_status sn_cuda_greedy_nms(snug_stream stream, const sn_greedy_nms_args *args) {
    return launch(greedy_kernel, Grid{dim3(uint32_t(args->kept.dims[0])), dim3(block_threads)},
                  stream, *args);
}
