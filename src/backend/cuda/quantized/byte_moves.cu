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

/* A row of a layer norm. It belongs to a warp, whose threads take its runs in turn. */
template <typename T, int Turns> struct HeldRow {
    static constexpr int N = vector_width<T>;

    Words<T, N> words[Turns][run_length / N] = {};
    int64_t codes_start;

    /* Calls body(turn, run) for each of this thread's. */
    template <typename Body> __device__ static void visit(const Fp8Cast &job, Body body) {
        UNROLLED_FOR(turn, Turns) {
            int run = turn * warp_threads + int(threadIdx.x) % warp_threads;
            if (run < int(job.runs.value)) {
                body(turn, run);
            }
        }
    }

    /* Starts the loads. Past the last row, it takes that one again. */
    __device__ HeldRow(const Fp8Cast &job, uint32_t index) {
        int64_t starts[2] = {};
        job.rows.locate(min(index, uint32_t(job.rows.items) - 1), starts);
        codes_start = starts[0];
        const T *reals = static_cast<const T *>(job.reals.data) + starts[1];
        visit(job, [&](int turn, int run) {
            UNROLLED_FOR(part, run_length / N) {
                words[turn][part] = load_words<N>(reals + run * run_length + part * N);
            }
        });
    }

    __device__ Run values(int turn) const {
        Run run;
        UNROLLED_FOR(part, run_length / N) {
            const Floats<N> wide = widen<T, N>(words[turn][part]);
            memcpy(&run[part * N], &wide, sizeof wide);
        }
        return run;
    }

    template <typename Term> __device__ float mean_of(const Fp8Cast &job, Term term) const {
        float total = 0;
        visit(job, [&](int turn, int) {
            const Run run = values(turn);
            UNROLLED_FOR(element, run_length) {
                total += term(run[element]);
            }
        });
        UNROLLED_FOR(bit, 5) {
            total += __shfl_xor_sync(~0U, total, 1 << bit);
        }
        return total / float(job.runs.value * run_length);
    }
};

constexpr int norm_warps = 4;
constexpr int norm_threads = norm_warps * warp_threads;
constexpr int most_held_turns = 4;

/* On a multiprocessor at once. */
constexpr int norm_blocks(int turns) {
    return turns < most_held_turns ? 4 : 3;
}

/* The gains and shifts are four times the size of a 16-bit row. So a warp takes several rows, and
 * keeps those in registers if they fit. */
template <typename T, int Turns>
__global__ void __launch_bounds__(norm_threads, norm_blocks(Turns))
    fp8_norm_kernel(const __grid_constant__ Fp8Cast job) {
    using Row = HeldRow<T, Turns>;
    Run gains[Turns] = {};
    Run shifts[Turns] = {};
    auto load_terms = [&](int turn, int run) {
        gains[turn] = load_real_run(job.gains, SNUG_FLOAT32, run * run_length);
        if (job.shifts != nullptr) {
            shifts[turn] = load_real_run(job.shifts, SNUG_FLOAT32, run * run_length);
        }
    };
    if (Turns <= most_held_turns) {
        Row::visit(job, load_terms);
    }
    await_inputs();
    uint32_t index = thread_item() / warp_threads;
    Row next(job, index);
#pragma unroll 1
    while (index < job.rows.items) {
        const Row row = next;
        index += gridDim.x * norm_warps;
        if (index < job.rows.items) {
            next = Row(job, index);
        }
        float mean = row.mean_of(job, [](float value) { return value; });
        float variance =
            row.mean_of(job, [&](float value) { return (value - mean) * (value - mean); });
        float factor = rsqrtf(variance + job.epsilon);
        Row::visit(job, [&](int turn, int run) {
            if (Turns > most_held_turns) {
                shifts[turn] = {};
                load_terms(turn, run);
            }
            Run values = row.values(turn);
            UNROLLED_FOR(at, run_length) {
                values[at] = (values[at] - mean) * factor * gains[turn][at] + shifts[turn][at];
            }
            job.codes_at(row.codes_start, run) = encode_run<true>(values, job.grid);
        });
    }
}

snug_status launch_fp8_norm(snug_stream stream, const Fp8Cast &job) {
    constexpr int most_turns = SN_LONGEST_FP8_NORM / run_length / warp_threads;
    auto turns = int(sn_divide_up(job.runs.value, warp_threads));
    int64_t blocks = SN_MIN(sn_divide_up(job.rows.items, norm_warps),
                            int64_t(norm_blocks(turns)) * current_chip().multiprocessors);
    const Grid grid = {dim3(unsigned(blocks)), dim3(norm_threads)};
    return with_real(job.reals.dtype, [&](auto real) {
        using T = decltype(real);
        if (turns > most_held_turns) {
            return launch(fp8_norm_kernel<T, most_turns>, grid, stream, job);
        }
        return launch(turns == most_held_turns ? fp8_norm_kernel<T, most_held_turns>
                                               : fp8_norm_kernel<T, most_held_turns - 1>,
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
