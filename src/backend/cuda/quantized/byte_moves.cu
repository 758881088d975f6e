/* MaxPool on bytes, and the casts to and from FP8. */
#include "backend/cuda/common/walk.cuh"
#include "backend/cuda/quantized/byte_moves.h"
#include "backend/cuda/quantized/codes.cuh"

namespace {

struct BytePool : sn_cuda_byte_pool {
    uint32_t items;
    sn_divisor by_vectors, by_width, by_height;
};

/* Four bytes as two pairs of 16 bits, which one instruction compares. */
struct LargestBytes {
    uint32_t even = 0;
    uint32_t odd = 0;

    __device__ void take(uint32_t bytes) {
        even = __vmaxu2(even, bytes & 0x00ff00ffU);
        odd = __vmaxu2(odd, bytes & 0xff00ff00U);
    }

    __device__ uint32_t bytes() const {
        return even | odd;
    }
};

__global__ void byte_pool_kernel(const __grid_constant__ BytePool job) {
    await_inputs();
    uint32_t image = thread_item();
    if (image >= job.items) {
        return;
    }
    int channel = peel(image, job.by_vectors) * SN_BYTE_VECTOR;
    int column = peel(image, job.by_width);
    int row = peel(image, job.by_height);
    const sn_cuda_byte_window &window = job.window;
    const auto *source =
        static_cast<const char *>(job.input.data) + image * job.input.image + channel;
    uint32_t flip = job.input.dtype == SNUG_INT8 ? 0x80808080U : 0;
    LargestBytes largest[4];
    for (int down = 0; down < window.kernel[0]; down++) {
        int y = row * window.strides[0] - window.pads[0] + down * window.dilations[0];
#pragma unroll 3
        for (int across = 0; across < window.kernel[1]; across++) {
            int x = column * window.strides[1] - window.pads[1] + across * window.dilations[1];
            uint4 bytes = {flip, flip, flip, flip};
            if (uint32_t(y) < uint32_t(job.input.height) &&
                uint32_t(x) < uint32_t(job.input.width)) {
                bytes = *reinterpret_cast<const uint4 *>(source + y * job.input.row +
                                                         x * job.input.pixel);
            }
            largest[0].take(bytes.x ^ flip);
            largest[1].take(bytes.y ^ flip);
            largest[2].take(bytes.z ^ flip);
            largest[3].take(bytes.w ^ flip);
        }
    }
    int64_t at =
        image * job.output.image + row * job.output.row + column * job.output.pixel + channel;
    *reinterpret_cast<uint4 *>(static_cast<char *>(job.output.data) +
                               at) = {largest[0].bytes() ^ flip, largest[1].bytes() ^ flip,
                                      largest[2].bytes() ^ flip, largest[3].bytes() ^ flip};
}

struct Fp8Cast : sn_cuda_fp8_cast {
    Walk<2> rows; /* of the codes, then of the reals */
    sn_divisor runs;
    ByteGrid grid;

    __device__ uint2 &codes_at(int64_t row, int run) const {
        return reinterpret_cast<uint2 *>(static_cast<char *>(codes.data) + row)[run];
    }
};

__global__ void fp8_cast_kernel(const __grid_constant__ Fp8Cast job) {
    uint32_t row = thread_item();
    int run = peel(row, job.runs);
    int64_t starts[2] = {};
    job.rows.locate(row, starts);
    await_inputs();
    if (row >= job.rows.items) {
        return;
    }
    int64_t at = starts[1] + int64_t(run) * run_length;
    uint2 &codes = job.codes_at(starts[0], run);
    if (job.encodes) {
        codes = encode_run<true>(load_real_run(job.reals.data, job.reals.dtype, at), job.grid);
        return;
    }
    Run values = decode_run<true>(codes, job.grid);
    UNROLLED_FOR(element, run_length) {
        values[element] *= job.grid.scale;
    }
    store_real_run(job.reals.data, job.reals.dtype, at, values);
}

/* A warp for each row, whose runs its threads take in turn. */
template <int Turns> struct HeldRow {
    int lane = int(threadIdx.x) % warp_threads;
    int runs;
    Run held[Turns];

    __device__ explicit HeldRow(int count) : runs(count) {
    }

    template <typename Body> __device__ void visit(Body body) {
        UNROLLED_FOR(turn, Turns) {
            if (turn * warp_threads + lane < runs) {
                body(held[turn], turn * warp_threads + lane);
            }
        }
    }

    template <typename Term> __device__ float mean_of(Term term) {
        float total = 0;
        visit([&](const Run &values, int) {
            UNROLLED_FOR(element, run_length) {
                total += term(values[element]);
            }
        });
        UNROLLED_FOR(bit, 5) {
            total += __shfl_xor_sync(~0U, total, 1 << bit);
        }
        return total / float(runs * run_length);
    }
};

constexpr int norm_threads = 4 * warp_threads;

template <typename T, int Turns>
__global__ void __launch_bounds__(norm_threads)
    fp8_norm_kernel(const __grid_constant__ Fp8Cast job) {
    uint32_t index = thread_item() / warp_threads;
    int64_t starts[2] = {};
    job.rows.locate(index, starts);
    await_inputs();
    HeldRow<Turns> row(index < job.rows.items ? int(job.runs.value) : 0);
    const T *reals = static_cast<const T *>(job.reals.data) + starts[1];
    /* All loads are under way before the first is widened. */
    Words<T, vector_width<T>> words[Turns][run_length / vector_width<T>];
    UNROLLED_FOR(turn, Turns) {
        UNROLLED_FOR(part, run_length / vector_width<T>) {
            int run = turn * warp_threads + row.lane;
            words[turn][part] = {};
            if (run < row.runs) {
                words[turn][part] =
                    load_words<vector_width<T>>(reals + run * run_length + part * vector_width<T>);
            }
        }
    }
    UNROLLED_FOR(turn, Turns) {
        UNROLLED_FOR(part, run_length / vector_width<T>) {
            const auto wide = widen<T, vector_width<T>>(words[turn][part]);
            memcpy(&row.held[turn][part * vector_width<T>], &wide, sizeof wide);
        }
    }
    float mean = row.mean_of([](float value) { return value; });
    float factor = rsqrtf(
        row.mean_of([&](float value) { return (value - mean) * (value - mean); }) + job.epsilon);
    row.visit([&](Run &values, int run) {
        const Run gains = load_real_run(job.gains, SNUG_FLOAT32, run * run_length);
        const Run shifts = job.shifts != nullptr
                               ? load_real_run(job.shifts, SNUG_FLOAT32, run * run_length)
                               : Run{};
        UNROLLED_FOR(element, run_length) {
            values[element] = (values[element] - mean) * factor * gains[element] + shifts[element];
        }
        job.codes_at(starts[0], run) = encode_run<true>(values, job.grid);
    });
}

snug_status launch_fp8_norm(snug_stream stream, const Fp8Cast &job) {
    constexpr int most_turns = SN_LONGEST_FP8_NORM / run_length / warp_threads;
    const Grid grid = {dim3(unsigned(sn_divide_up(job.rows.items * warp_threads, norm_threads))),
                       dim3(norm_threads)};
    return with_real(job.reals.dtype, [&](auto real) {
        using T = decltype(real);
        return launch(job.runs.value <= most_turns / 2 * warp_threads
                          ? fp8_norm_kernel<T, most_turns / 2>
                          : fp8_norm_kernel<T, most_turns>,
                      grid, stream, job);
    });
}

} // namespace

snug_status sn_cuda_run_byte_pool(snug_stream stream, const sn_cuda_byte_pool *pool) {
    int64_t items = sn_cuda_pixel_count(&pool->output) * pool->vectors;
    const BytePool job = {*pool, uint32_t(items), sn_divisor_of(pool->vectors),
                          sn_divisor_of(pool->output.width), sn_divisor_of(pool->output.height)};
    return launch(byte_pool_kernel, grid_over(items), stream, job);
}

snug_status sn_cuda_run_fp8_cast(snug_stream stream, const sn_cuda_fp8_cast *cast) {
    static_assert(SN_FP8_RUN == run_length);
    Fp8Cast job = {*cast};
    int last = job.codes.rank - 1;
    for (int axis = last - 1; axis >= 0; axis--) {
        job.rows.add(job.codes.dims[axis], {job.codes.strides[axis], job.reals.strides[axis]});
    }
    job.runs = sn_divisor_of(job.codes.dims[last] / run_length);
    job.grid = grid_of({SN_FORMAT_FP8, job.scale, 0});
    return job.gains != nullptr
               ? launch_fp8_norm(stream, job)
               : launch(fp8_cast_kernel, grid_over(job.rows.items * job.runs.value), stream, job);
}
