/* A stem that walks down a strip of the picture, 120 columns of the result wide.
 *
 * A block keeps the picture's latest rows in a ring in shared memory, as pixels of four 16-bit
 * channels. There, the 16 bytes of two neighbouring taps lie 16 bytes on from those of the window
 * before, which is just how tensor cores want the rows of an operand. So a row of the result is a
 * product of the filters with the ring itself, and no window is ever gathered.
 *
 * Each thread has the same columns in every row, so a pool's maxima down the picture stay in
 * registers. Those across it are taken as a row passes through shared memory to the output. The
 * activation comes after them, so with a pool it must keep the order of numbers. */
#include <algorithm>

#include "backend/cuda/common/activation.cuh"
#include "backend/cuda/common/hopper.cuh"
#include "backend/cuda/conv/stem.cuh"

extern "C" {
#include "backend/cuda/device/launch.h"
}

namespace {

constexpr int threads = 4 * warp_threads;
constexpr int occupancy = 3;
constexpr int group_filters = 64;
constexpr int group_vectors = group_filters / 8;
constexpr int fragments = 15;
constexpr int strip_columns = 8 * fragments;
constexpr int step_taps = 4;
constexpr int most_stride = 2;
constexpr int rows_at_start = 7;
constexpr int most_pool_taps = 3;

using Step = uint4[2][group_filters];                  /* for each half, two taps of each filter */
using RingRow = uint4[threads];                        /* for each window, its first two pixels */
using ResultRow = uint4[strip_columns][group_vectors]; /* a pixel's vectors are swizzled */

struct Strips {
    StemOutput output;
    Picture input;
    const uint4 *weights;
    const float *bias;
    sn_cuda_window window;
    sn_cuda_window pool;
    sn_activation activation;
    int channels;
    int filters;
    int height; /* this and the next are the convolution's */
    int width;
    int steps_across; /* of the window */
    int ring_rows;
    int strip_outputs;
    int strip_pixels; /* of the picture */
    sn_divisor strips;
    sn_divisor bands; /* of a strip: its rows in the output */
    uint32_t all_bands;

    __host__ __device__ int steps() const {
        return window.kernel[0] * steps_across;
    }
};

/* A thread's pixels of some rows of the picture, on their way to the ring. */
template <typename From, int Rows> struct Pixels { From values[Rows][2][SN_STEM_CHANNELS]; };

template <typename T, typename From> struct Ring {
    const Strips &job;
    RingRow *rows;
    const From *next; /* this thread's first pixel in the next row to be read */
    int next_y;
    bool has_pixel[2];
    int top = 0;    /* the row at which the next product's window begins */
    int vacant = 0; /* the row that is written next */

    __device__ Ring(const Strips &work, RingRow *memory, uint32_t image, int top, int left)
        : job(work), rows(memory), next_y(top) {
        next = job.input.pixel<From>(image, top, left + int(threadIdx.x));
        UNROLLED_FOR(half, 2) {
            int x = half * threads + int(threadIdx.x);
            has_pixel[half] = x < job.strip_pixels && job.input.has_column(left + x);
        }
    }

    __device__ int after(int row) const {
        return row + 1 == job.ring_rows ? 0 : row + 1;
    }

    __device__ void read_row(From (&pixels)[2][SN_STEM_CHANNELS]) {
        UNROLLED_FOR(half, 2) {
            const From *from = next + half * threads * job.input.column_stride;
            bool exists = has_pixel[half] && job.input.has_row(next_y);
            UNROLLED_FOR(channel, SN_STEM_CHANNELS) {
                pixels[half][channel] = exists && channel < job.channels ? *from : From(0.0F);
                from += job.input.channel_stride;
            }
        }
        next += job.input.row_stride;
        next_y++;
    }

    template <int Rows> __device__ void read(Pixels<From, Rows> &pixels, int count) {
        UNROLLED_FOR(row, Rows) {
            if (row < count) {
                read_row(pixels.values[row]);
            }
        }
    }

    /* With a stride of 1, a pixel is there for two windows. */
    __device__ void write_row(const From (&pixels)[2][SN_STEM_CHANNELS]) {
        auto *to = reinterpret_cast<uint2 *>(rows[vacant]);
        bool is_strided = job.window.strides[1] == 2;
        uint32_t thread = threadIdx.x;
        uint2 first = narrow_pixel<T>(pixels[0]);
        to[is_strided ? thread : 2 * thread] = first;
        to[is_strided ? thread + threads : (2 * thread - 1) % (2 * threads)] =
            is_strided ? narrow_pixel<T>(pixels[1]) : first;
        vacant = after(vacant);
    }

    template <int Rows> __device__ void write(const Pixels<From, Rows> &pixels, int count) {
        UNROLLED_FOR(row, Rows) {
            if (row < count) {
                write_row(pixels.values[row]);
            }
        }
    }

    __device__ void move_window() {
        top += job.window.strides[0];
        top -= top < job.ring_rows ? 0 : job.ring_rows;
    }

    __device__ void fill() {
#pragma unroll 1
        for (int missing = job.ring_rows - job.window.strides[0]; missing > 0;
             missing -= rows_at_start) {
            Pixels<From, rows_at_start> pixels = {};
            read(pixels, missing);
            write(pixels, missing);
        }
    }
};

/* A warp has 16 filters, as the rows of its fragments, and the whole strip as their columns. */
using Sums = float[fragments][4];

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

/* Describes rows of 16 bytes that follow each other. The second half of their depth lies so many
 * vectors further on. */
__device__ inline uint32_t describe_vectors(const void *first, int halves_apart) {
    return (shared_address(first) & 0x3ffffU) / 16 | uint32_t(halves_apart) << 16;
}

/* Starts to multiply a window. */
template <typename T, int StepsAcross, typename Ring>
__device__ void start_window(Sums &sums, const Step *filters, const Ring &ring, int halves_apart) {
    constexpr uint64_t groups_apart = uint64_t(8) << 32;
    uint32_t left = describe_vectors(filters, group_filters);
    uint32_t first_row = describe_vectors(ring.rows, halves_apart);
    int row = ring.top;
    int missing = ring.job.window.kernel[0];
    pin(sums);
#pragma unroll 1
    do {
        uint32_t right = first_row + row * threads;
        asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
        UNROLLED_FOR(across, StepsAcross) {
            multiply_slice<T>(sums, groups_apart | left, groups_apart | right);
            left += sizeof(Step) / 16;
            right += 2 * halves_apart;
        }
        asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
        row = ring.after(row);
    } while (--missing > 0);
}

__device__ inline void finish_window(Sums &sums) {
    finish_warpgroup(sums);
}

#else

template <typename T>
__device__ void add_step(Sums &sums, const Step &filters, const uint4 *pixels, int halves_apart) {
    int lane = int(threadIdx.x) % warp_threads;
    uint32_t left[4];
    load_matrices<false>(left, &filters[lane / 16][threadIdx.x / warp_threads * 16 + lane % 16]);
    pixels += lane / 8 % 2 * halves_apart + lane % 8;
    UNROLLED_FOR(pair, (fragments + 1) / 2) {
        int second = min(2 * pair + 1, fragments - 1);
        uint32_t right[4];
        load_matrices<false>(right, pixels + 8 * (lane < 16 ? 2 * pair : second));
        multiply_fragments<T>(sums[2 * pair], left, right[0], right[1]);
        if (second > 2 * pair) {
            multiply_fragments<T>(sums[second], left, right[2], right[3]);
        }
    }
}

template <typename T, int StepsAcross, typename Ring>
__device__ void start_window(Sums &sums, const Step *filters, const Ring &ring, int halves_apart) {
    int row = ring.top;
#pragma unroll 1
    for (int down = 0; down < ring.job.window.kernel[0]; down++, row = ring.after(row)) {
        UNROLLED_FOR(across, StepsAcross) {
            add_step<T>(sums, *filters++, ring.rows[row] + 2 * across * halves_apart, halves_apart);
        }
    }
}

__device__ inline void finish_window(Sums &) {
}

#endif

/* Lets the tensor cores of all warps see what the threads wrote to shared memory. */
__device__ inline void publish_operands() {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    publish_stores();
#endif
}

template <typename T> __device__ inline uint4 larger_vector(uint4 first, uint4 second) {
    return {larger_pair<T>(first.x, second.x), larger_pair<T>(first.y, second.y),
            larger_pair<T>(first.z, second.z), larger_pair<T>(first.w, second.w)};
}

template <typename T, int Count>
__device__ inline void activate_vectors(uint4 (&vectors)[Count], sn_activation activation) {
    if (activation.code == SN_CODE_RELU) {
        UNROLLED_FOR(at, Count) {
            vectors[at] = larger_vector<T>(vectors[at], uint4{});
        }
    } else if (activation.code != SN_CODE_NONE) {
        Words<T, 8 * Count> words;
        memcpy(&words, vectors, sizeof words);
        Floats<8 *Count> values = widen<T, 8 * Count>(words);
        activate<T>(values, activation);
        UNROLLED_FOR(at, 4 * Count) {
            words.elements[at] = narrow_pair<T>(values[2 * at], values[2 * at + 1]);
        }
        memcpy(vectors, &words, sizeof words);
    }
}

/* A row of the convolution's result in 16 bits, laid out as the sums are. */
template <typename T> struct PackedRow {
    uint32_t words[fragments][2];

    __device__ static PackedRow of(const Sums &sums) {
        PackedRow row;
        UNROLLED_FOR(at, 2 * fragments) {
            const float *pair = sums[at / 2] + at % 2 * 2;
            row.words[at / 2][at % 2] = narrow_pair<T>(pair[0], pair[1]);
        }
        return row;
    }

    __device__ static PackedRow lowest() {
        PackedRow row;
        UNROLLED_FOR(at, 2 * fragments) {
            row.words[at / 2][at % 2] = narrow_pair<T>(-INFINITY, -INFINITY);
        }
        return row;
    }

    __device__ void raise_to(const PackedRow &other) {
        UNROLLED_FOR(at, 2 * fragments) {
            uint32_t &word = words[at / 2][at % 2];
            word = larger_pair<T>(word, other.words[at / 2][at % 2]);
        }
    }

    /* Transposes it, so that the channels of a pixel are neighbours. */
    __device__ void stage(ResultRow &staged) const {
        int lane = int(threadIdx.x) % warp_threads;
        int first_vector = int(threadIdx.x) / warp_threads * 2;
        UNROLLED_FOR(fragment, fragments) {
#if __CUDA_ARCH__ >= 900
            uint4 *to = &staged[8 * fragment + lane % 8][(first_vector + lane / 8 % 2) ^ lane % 8];
            asm volatile("stmatrix.sync.aligned.m8n8.x2.trans.shared.b16 [%0], {%1, %2};" ::"r"(
                             shared_address(to)),
                         "r"(words[fragment][0]), "r"(words[fragment][1])
                         : "memory");
#else
            UNROLLED_FOR(half, 2) {
                uint32_t word;
                asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;"
                             : "=r"(word)
                             : "r"(words[fragment][half]));
                uint4 *to = &staged[8 * fragment + lane / 4][(first_vector + half) ^ lane / 4];
                reinterpret_cast<uint32_t *>(to)[lane % 4] = word;
            }
#endif
        }
    }
};

/* A block's way down some bands of one strip. */
template <typename T, typename From, int StepsAcross> struct StemWalk {
    const Strips &job;
    Floats<2> bias;
    uint32_t image;
    int left; /* in the output */

    __device__ const Step *filters() const {
        return shared_memory<Step>(sizeof(ResultRow));
    }

    __device__ RingRow *ring_rows() const {
        return shared_memory<RingRow>(sizeof(ResultRow) + job.steps() * sizeof(Step));
    }

    /* In the convolution's result. */
    __device__ int first_column() const {
        return left * job.pool.strides[1] - job.pool.pads_begin[1];
    }

    __device__ void start_product(Sums &sums, Ring<T, From> &ring) const {
        UNROLLED_FOR(at, 4 * fragments) {
            sums[at / 4][at % 4] = bias[at / 2 % 2];
        }
        start_window<T, StepsAcross>(sums, filters(), ring, job.window.strides[1] == 2 ? 1 : 2);
        ring.move_window();
    }

    /* A tap in the pool's padding repeats its neighbour. */
    __device__ uint4 pooled_vector(int x, int vector) const {
        const ResultRow &staged = *shared_memory<ResultRow>();
        int start = x * job.pool.strides[1];
        int first = max(start, -first_column());
        int last = min(start + job.pool.kernel[1], job.width - first_column()) - 1;
        uint4 best = staged[first][vector ^ (first & 7)];
        UNROLLED_FOR(tap, most_pool_taps - 1) {
            int column = min(first + 1 + tap, last);
            best = larger_vector<T>(best, staged[column][vector ^ (column & 7)]);
        }
        return best;
    }

    /* A thread has the same eight channels of every 16th pixel, and takes two at once. */
    __device__ void write_band(int band) const {
        constexpr int apart = threads / group_vectors;
        int vector = int(threadIdx.x % group_vectors);
        int channel = int(blockIdx.y) * group_filters + vector * run_length;
        int end = channel < job.filters ? min(job.strip_outputs, job.output.width - left) : 0;
        int x = int(threadIdx.x / group_vectors);
        char *to = job.output.at(image, band, left + x, channel);
        int64_t bytes_apart = apart * job.output.column_stride;
#pragma unroll 1
        for (; x < end; x += 2 * apart, to += 2 * bytes_apart) {
            bool has_second = x + apart < end;
            uint4 runs[] = {pooled_vector(x, vector),
                            pooled_vector(has_second ? x + apart : x, vector)};
            activate_vectors<T>(runs, job.activation);
            if (job.output.grid.is_used) {
                runs[0] = job.output.encode(widen_run<T>(runs[0]));
                runs[1] = job.output.encode(widen_run<T>(runs[1]));
            }
            job.output.write(runs, {to, to + bytes_apart}, {true, has_second});
        }
    }

    /* While a product runs, the next one's rows go into the ring, those after them are read from
     * the picture, and a finished band is written. `y` is a row of the convolution's result, or of
     * the pool's padding. */
    __device__ void run(int band, int end_band) const {
        const sn_cuda_window &pool = job.pool;
        int advance = job.window.strides[0];
        int y = band * pool.strides[0] - pool.pads_begin[0];
        int products = (end_band - band - 1) * pool.strides[0] + pool.kernel[0];
        Ring<T, From> ring(job, ring_rows(), image, y * advance - job.window.pads_begin[0],
                           first_column() * job.window.strides[1] - job.window.pads_begin[1]);
        ring.fill();
        finish_copies();
        publish_operands();
        Pixels<From, most_stride> coming = {};
        ring.read(coming, products > 1 ? advance : 0);
        __syncthreads();
        PackedRow<T> best = PackedRow<T>::lowest();
        int missing = pool.kernel[0];
        bool is_staged = false;
#pragma unroll 1
        for (; products > 0; products--, y++) {
            Sums sums;
            start_product(sums, ring);
            ring.write(coming, advance);
            publish_operands();
            ring.read(coming, products > 2 ? advance : 0);
            if (is_staged) {
                write_band(band++);
            }
            finish_window(sums);
            bool exists = uint32_t(y) < uint32_t(job.height);
            if (exists) {
                best.raise_to(PackedRow<T>::of(sums));
            }
            if (--missing == 0 && is_staged) {
                __syncthreads();
            }
            is_staged = missing == 0;
            if (is_staged) {
                best.stage(*shared_memory<ResultRow>());
                if (exists && pool.kernel[0] > pool.strides[0]) {
                    best = PackedRow<T>::of(sums);
                } else {
                    best = PackedRow<T>::lowest();
                }
                missing = pool.strides[0];
            }
            __syncthreads();
        }
        write_band(band);
    }
};

/* The blocks share out the bands of all strips of all images evenly. */
template <typename T, typename From, int StepsAcross>
__global__ void __launch_bounds__(threads, occupancy)
    strip_stem_kernel(const __grid_constant__ Strips job) {
    int vectors = job.steps() * int(sizeof(Step) / sizeof(uint4));
    for (int at = int(threadIdx.x); at < vectors; at += threads) {
        start_copy(shared_memory<uint4>(sizeof(ResultRow)) + at,
                   job.weights + int64_t(blockIdx.y) * vectors + at, true);
    }
    StemWalk<T, From, StepsAcross> walk = {job};
    UNROLLED_FOR(half, 2) {
        int row = int(threadIdx.x) / warp_threads * 16 + half * 8 + int(threadIdx.x) / 4 % 8;
        int filter = int(blockIdx.y) * group_filters + row;
        walk.bias[half] = job.bias[min(filter, job.filters - 1)];
    }
    uint32_t share = job.all_bands / gridDim.x;
    uint32_t rest = job.all_bands % gridDim.x;
    uint32_t next = blockIdx.x * share + min(blockIdx.x, rest);
    uint32_t end = next + share + (blockIdx.x < rest);
    await_inputs();
    while (next < end) {
        walk.image = next;
        int band = peel(walk.image, job.bands);
        walk.left = peel(walk.image, job.strips) * job.strip_outputs;
        int count = int(min(end - next, job.bands.value - band));
        walk.run(band, band + count);
        next += count;
    }
}

Strips describe(const sn_cuda_stem_job &job) {
    const int64_t *dims = job.output.dims;
    const sn_cuda_window &window = job.window;
    Strips strips = {StemOutput(job),
                     Picture(job.input),
                     static_cast<const uint4 *>(job.weights),
                     job.bias,
                     window,
                     job.pool,
                     job.activation};
    strips.channels = int(job.input.dims[1]);
    strips.filters = int(dims[1]);
    strips.height = job.sizes[0];
    strips.width = job.sizes[1];
    strips.steps_across = int(sn_divide_up(window.kernel[1], step_taps));
    strips.ring_rows = SN_MAX(window.kernel[0], window.strides[0]) + window.strides[0];
    int most_outputs = (strip_columns - job.pool.kernel[1]) / job.pool.strides[1] + 1;
    strips.strips = sn_divisor_of(sn_divide_up(dims[3], most_outputs));
    strips.strip_outputs = int(sn_divide_up(dims[3], strips.strips.value));
    int columns = (strips.strip_outputs - 1) * job.pool.strides[1] + job.pool.kernel[1];
    strips.strip_pixels = (columns - 1) * window.strides[1] + window.kernel[1];
    strips.bands = sn_divisor_of(dims[2]);
    strips.all_bands = uint32_t(dims[0] * strips.strips.value * dims[2]);
    return strips;
}

using StripKernel = void (*)(Strips);

template <typename T> StripKernel kernel_for(snug_dtype input, int steps_across) {
    if (input == SNUG_FLOAT32) {
        return steps_across == 1 ? strip_stem_kernel<T, float, 1> : strip_stem_kernel<T, float, 2>;
    }
    return steps_across == 1 ? strip_stem_kernel<T, T, 1> : strip_stem_kernel<T, T, 2>;
}

} // namespace

int64_t sn_cuda_strip_weight_count(const int64_t *dims) {
    return sn_divide_up(dims[0], group_filters) * dims[2] * sn_divide_up(dims[3], step_taps) *
           int64_t(sizeof(Step) / 2);
}

int64_t sn_cuda_strip_weight_at(const int64_t *dims, const int64_t *at) {
    int64_t line = at[0] / group_filters * dims[2] + at[2];
    int64_t half = line * sn_divide_up(dims[3], step_taps) * 2 + at[3] / 2;
    int64_t vector = half * group_filters + at[0] % group_filters;
    return (vector * 2 + at[3] % 2) * SN_STEM_CHANNELS + at[1];
}

snug_status sn_cuda_strip_stem(snug_stream stream, const sn_cuda_stem_job *job) {
    const Strips strips = describe(*job);
    size_t bytes =
        sizeof(ResultRow) + strips.steps() * sizeof(Step) + strips.ring_rows * sizeof(RingRow);
    int fitting = std::clamp(current_chip().shared_bytes / int(bytes + 1024), 1, occupancy);
    int64_t groups = sn_divide_up(strips.filters, group_filters);
    int64_t blocks = std::clamp<int64_t>(sn_cuda_multiprocessors_of(stream) * fitting / groups, 1,
                                         strips.all_bands);
    const Grid grid = {dim3(unsigned(blocks), unsigned(groups)), dim3(threads), bytes};
    return launch(job->dtype == SNUG_FLOAT16
                      ? kernel_for<__half>(job->input.dtype, strips.steps_across)
                      : kernel_for<__nv_bfloat16>(job->input.dtype, strips.steps_across),
                  grid, stream, strips);
}
