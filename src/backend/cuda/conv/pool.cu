/* Max and average pools with channels innermost. */
#include "backend/cuda/common/picture.cuh"
#include "backend/cuda/conv/pool.h"

namespace {

/* The taps are visited in squares of this side, whose loads are all in flight at once. */
constexpr int patch = 3;

struct Pool {
    Picture output;
    Picture input;
    sn_cuda_window window;
    bool counts_pads;
};

/* How many taps along an axis count towards an average. */
__device__ int counted_taps(const Pool &job, int axis, int start, int size) {
    int begin = job.counts_pads ? -job.window.pads_begin[axis] : 0;
    int end = size + (job.counts_pads ? job.window.pads_end[axis] : 0);
    int count = 0;
#pragma unroll 1
    for (int tap = 0; tap < job.window.kernel[axis]; tap++) {
        int position = start + tap * job.window.dilations[axis];
        count += position >= begin && position < end;
    }
    return count;
}

template <typename T, int N, bool IsMax>
__device__ void pool_patch(const Pool &job, const T *image, int top, int left, int rows,
                           int columns, Floats<N> &result) {
    Words<T, N> held[patch * patch];
    UNROLLED_FOR(tap, patch * patch) {
        int y = top + tap / patch * job.window.dilations[0];
        int x = left + tap % patch * job.window.dilations[1];
        bool inside = tap / patch < rows && tap % patch < columns && job.input.has_row(y) &&
                      job.input.has_column(x);
        held[tap] = repeated<T, N>(IsMax ? -INFINITY : 0.0F);
        if (inside) {
            held[tap] =
                load_words<N>(image + y * job.input.row_stride + x * job.input.column_stride);
        }
    }
    /* Pairs of 16 bits are compared as they are, so that only the largest needs widening. */
    constexpr bool compares_pairs = IsMax && sizeof(T) == 2 && N > 1 && !is_turing;
    if constexpr (compares_pairs) {
        UNROLLED_FOR(at, (patch * patch - 1) * N / 2) {
            uint32_t &largest = held[0].elements[at % (N / 2)];
            uint32_t other = held[1 + at / (N / 2)].elements[at % (N / 2)];
            largest = larger_pair<T>(largest, other);
        }
    }
    UNROLLED_FOR(tap, compares_pairs ? 1 : patch * patch) {
        Floats<N> values = widen<T, N>(held[tap]);
        UNROLLED_FOR(element, N) {
            result[element] = IsMax ? larger(result[element], values[element])
                                    : result[element] + values[element];
        }
    }
}

template <typename T, int N, bool IsMax>
__global__ void __launch_bounds__(block_threads, 4)
    pool_kernel(const Partition partition, const Pool job) {
    Place place;
    bool exists = partition.find(N, 1, place);
    await_inputs();
    if (!exists) {
        return;
    }
    const sn_cuda_window &window = job.window;
    const T *image = job.input.pixel<T>(place.image, 0, 0) + place.channel;
    int top = place.y * window.strides[0] - window.pads_begin[0];
    int left = place.x * window.strides[1] - window.pads_begin[1];
    Floats<N> result = filled<N>(IsMax ? -INFINITY : 0.0F);
#pragma unroll 1
    for (int row = 0; row < window.kernel[0]; row += patch) {
#pragma unroll 1
        for (int column = 0; column < window.kernel[1]; column += patch) {
            pool_patch<T, N, IsMax>(job, image, top + row * window.dilations[0],
                                    left + column * window.dilations[1], window.kernel[0] - row,
                                    window.kernel[1] - column, result);
        }
    }
    if constexpr (!IsMax) {
        int taps = counted_taps(job, 0, top, job.input.height) *
                   counted_taps(job, 1, left, job.input.width);
        float share = 1 / float(max(taps, 1));
        UNROLLED_FOR(element, N) {
            result[element] *= share;
        }
    }
    store(job.output.pixel<T>(place.image, place.y, place.x) + place.channel, result);
}

} // namespace

snug_status sn_cuda_pool(snug_stream stream, const sn_cuda_pool_job *job) {
    const Pool pool = {Picture(job->output), Picture(job->input), job->window, job->counts_pads};
    bool wide = is_wide(job->output, 1) && is_wide(job->input, 1);
    return with_vector_width(job->output.dtype, wide, [&](auto real, auto vector_size) {
        using T = decltype(real);
        return launch_over_picture(job->is_max ? pool_kernel<T, vector_size, true>
                                               : pool_kernel<T, vector_size, false>,
                                   stream, job->output, vector_size, 1, pool);
    });
}
