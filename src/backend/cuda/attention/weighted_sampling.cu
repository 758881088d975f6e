/* Deformable attention. Four threads take a few channels of one query's head, each every fourth
 * point, so that even a few hundred queries keep many reads in flight. */
#include "backend/cuda/attention/attention.cuh"
#include "backend/cuda/attention/weighted_sampling.h"

namespace {

constexpr int share_bits = 2;
constexpr int shares = 1 << share_bits;

struct Sampling {
    sn_weighted_sampling_args args;
    sn_divisor vectors; /* in a head */
    sn_divisor heads;
    sn_divisor queries;
    uint32_t items;
};

template <typename T, int N> struct Sampler {
    const sn_weighted_sampling_args &args;
    int channel;
    int head;
    int query;
    int sample;
    Floats<N> sums = filled<N>(0);

    __device__ int64_t offset_in(const sn_tensor &tensor, int third, int fourth) const {
        return sample * tensor.strides[0] + head * tensor.strides[1] + third * tensor.strides[2] +
               fourth * tensor.strides[3];
    }

    __device__ void add_point(int level, int point, float weight) {
        const sn_tensor &grid = args.grids[level];
        const sn_tensor &picture = args.pictures[level];
        int64_t at = offset_in(grid, query, point);
        bool is_float = grid.dtype == SNUG_FLOAT32;
        float x = sn_sampled_place(load_weight<1, T>(grid.data, is_float, at)[0], picture.dims[4]);
        float y = sn_sampled_place(load_weight<1, T>(grid.data, is_float, at + grid.strides[4])[0],
                                   picture.dims[3]);
        UNROLLED_FOR(corner, 4) {
            int row = int(floorf(y)) + corner / 2;
            int column = int(floorf(x)) + corner % 2;
            if (uint32_t(row) < picture.dims[3] && uint32_t(column) < picture.dims[4]) {
                const Floats<N> values =
                    load<N>(static_cast<const T *>(picture.data) +
                            offset_in(picture, channel, row) + column * picture.strides[4]);
                float share = weight * (1 - fabsf(y - float(row))) * (1 - fabsf(x - float(column)));
                UNROLLED_FOR(element, N) {
                    sums[element] += share * values[element];
                }
            }
        }
    }
};

template <typename T, int N>
__global__ void __launch_bounds__(block_threads)
    weighted_sampling_kernel(const __grid_constant__ Sampling job) {
    const sn_weighted_sampling_args &args = job.args;
    int share = int(threadIdx.x) % shares;
    uint32_t item = thread_item() >> share_bits;
    uint32_t rest = min(item, job.items - 1);
    Sampler<T, N> sampler = {args, peel(rest, job.vectors) * N, peel(rest, job.heads),
                             peel(rest, job.queries), int(rest)};
    await_inputs();
    const T *weights = static_cast<const T *>(args.weights.data);
    int first = 0;
    for (int level = 0; level < args.levels; level++) {
        int points = int(args.grids[level].dims[3]);
        for (int point = share; point < points; point += shares) {
            T weight = weights[sampler.offset_in(args.weights, sampler.query, first + point)];
            sampler.add_point(level, point, float(weight));
        }
        first += points;
    }
    UNROLLED_FOR(element, N) {
        sampler.sums[element] = sum_among<share_bits>(sampler.sums[element]);
    }
    if (share == 0 && item < job.items) {
        store(static_cast<T *>(args.output.data) + item * N, sampler.sums);
    }
}

} // namespace

snug_status sn_cuda_weighted_sampling(snug_stream stream, const sn_weighted_sampling_args *args) {
    const sn_tensor &output = args->output;
    bool wide = is_wide(output, 3);
    for (int level = 0; level < args->levels; level++) {
        wide &= is_wide(args->pictures[level], 2);
    }
    return with_vector_width(output.dtype, wide, [&](auto real, auto width) {
        int64_t items = output.dims[0] * output.dims[1] * output.dims[2] * output.dims[3] / width;
        const Sampling job = {*args, sn_divisor_of(output.dims[3] / width),
                              sn_divisor_of(output.dims[2]), sn_divisor_of(output.dims[1]),
                              uint32_t(items)};
        return launch(weighted_sampling_kernel<decltype(real), width>, grid_over(items * shares),
                      stream, job);
    });
}
