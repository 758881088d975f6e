/* Squeeze-and-excite in one launch, or two.
 *
 * A block has a slice of the channels of a run of pixels. The mean and the first layer are linear,
 * so it can work out its own share of the hidden values. The blocks of an image then exchange their
 * shares, and each finds the gates of its channels and scales its pixels. The exchange is within a
 * cluster if one is enough for an image, and otherwise through memory between two launches. */
#include "backend/cuda/common/activation.cuh"
#include "backend/cuda/common/hopper.cuh"
#include "backend/cuda/fused/squeeze_excite.h"

namespace {

constexpr int threads = 512;
constexpr int most_hidden = threads;
constexpr int most_slice = 1024; /* channels */
constexpr int slice_multiple = 16;
constexpr int most_in_cluster = 8;

/* The packs that a thread has in flight, and the first ones, which it keeps until it scales. */
constexpr int held_vectors = 4;

/* A multiprocessor reads this much in about the time that a second launch costs. */
constexpr int64_t most_cluster_block_bytes = 96 << 10;

enum class Pass {
    both,
    first,
    second,
};

/* How a block's threads cover a matrix with rows of so many packs. */
struct Cover {
    sn_divisor vectors;
    int rows;         /* at a time */
    int reducer_bits; /* of the threads that add up one column in the end */

    static Cover of(int columns, int vector_size) {
        int bits = 0;
        while (1 << bits < warp_threads && columns << (bits + 1) <= threads) {
            bits++;
        }
        return {sn_divisor_of(columns / vector_size), threads / (columns / vector_size), bits};
    }
};

struct Division {
    Cover slice;
    Cover hidden;
    sn_divisor slices;
    int blocks; /* for an image */
    int slice_channels;
    int run_pixels;
    float pixel_share;
    bool is_clustered;
    bool stages_weights; /* in shared memory, while the kernel before still runs */
};

struct SqueezeExciteShared {
    float partial[8 * threads];
    float per_channel[most_slice]; /* the means, then the gates */
    float gate_bias[most_slice];
    float hidden[most_hidden];
    float hidden_bias[most_hidden];
    /* There follow the shares of a cluster, and the weights. */
};

/* The packs that one thread takes: a column, and every `step`-th row from `row`. */
template <typename T, int N> struct Strip {
    const T *first;
    int64_t pitch;
    int column;
    int row;
    int step;
    int end;

    __device__ Strip(const Cover &cover, const T *matrix, int row_pitch, int rows, int columns)
        : pitch(row_pitch), step(cover.rows) {
        uint32_t rest = threadIdx.x;
        column = peel(rest, cover.vectors) * N;
        row = int(rest);
        first = matrix + column;
        end = row < step && column < columns ? rows : 0;
    }

    __device__ void fetch(int from, Words<T, N> (&vectors)[held_vectors]) const {
        UNROLLED_FOR(turn, held_vectors) {
            vectors[turn] = {};
            if (from + turn * step < end) {
                vectors[turn] = load_words<N>(first + (from + turn * step) * pitch);
            }
        }
    }

    __device__ Floats<N> sum_from(int from) const {
        Floats<N> sums = filled<N>(0);
#pragma unroll 1
        for (; from < end; from += held_vectors * step) {
            Words<T, N> vectors[held_vectors];
            fetch(from, vectors);
            add(sums, vectors);
        }
        return sums;
    }

    __device__ static void add(Floats<N> &sums, const Words<T, N> (&vectors)[held_vectors]) {
        UNROLLED_FOR(turn, held_vectors) {
            Floats<N> values = widen<T, N>(vectors[turn]);
            UNROLLED_FOR(element, N) {
                sums[element] += values[element];
            }
        }
    }

    __device__ Floats<N> weighted_sum(const float *factors) const {
        Floats<N> sums = filled<N>(0);
#pragma unroll 4
        for (int at = row; at < end; at += step) {
            Floats<N> values = load<N>(first + at * pitch);
            UNROLLED_FOR(element, N) {
                sums[element] = fmaf(values[element], factors[at], sums[element]);
            }
        }
        return sums;
    }

    /* Reads from a copy at `to` from now on. No other thread needs these packs. */
    __device__ void stage(T *to, int row_pitch) {
#pragma unroll 1
        for (int at = row; at < end; at += step) {
            start_copy(to + at * row_pitch + column, first + at * pitch, true);
        }
        first = to + column;
        pitch = row_pitch;
    }
};

/* Adds up the threads' sums by column, and calls finish(column, total) once for each. */
template <int N, typename Finish>
__device__ void total(const Cover &cover, float *partial, const Floats<N> &sums, Finish finish) {
    UNROLLED_FOR(element, N) {
        partial[element * threads + threadIdx.x] = sums[element];
    }
    __syncthreads();
    int vectors = int(cover.vectors.value);
    int thread_group = 1 << cover.reducer_bits;
    int member = int(threadIdx.x) & (thread_group - 1);
#pragma unroll 1
    for (int done = 0; done < vectors * N; done += threads >> cover.reducer_bits) {
        uint32_t lane = done + (threadIdx.x >> cover.reducer_bits);
        int vector = peel(lane, cover.vectors);
        float sum = 0;
#pragma unroll 4
        for (int row = member; lane < N && row < cover.rows; row += thread_group) {
            sum += partial[lane * threads + row * vectors + vector];
        }
        for (int distance = 1; distance < thread_group; distance *= 2) {
            sum += __shfl_xor_sync(~0U, sum, distance);
        }
        if (member == 0 && lane < N) {
            finish(vector * N + int(lane), sum);
        }
    }
}

/* Writes where `to` lies in the shared memory of each block of the cluster. */
__device__ void send_to_all(float *to, float value, int blocks) {
#if __CUDA_ARCH__ >= 900
    for (int block = 0; block < blocks; block++) {
        *static_cast<float *>(__cluster_map_shared_rank(to, block)) = value;
    }
#endif
}

__device__ float activated_one(float value, sn_activation activation) {
    Floats<1> values = {{value}};
    activate<float>(values, activation);
    return values[0];
}

template <typename T, Pass Which> struct Block {
    static constexpr int N = vector_width<T>;

    const sn_cuda_squeeze_excite_job &job;
    const Division &division;
    SqueezeExciteShared &shared = *shared_memory<SqueezeExciteShared>();
    float *shares = Which == Pass::both
                        ? reinterpret_cast<float *>(&shared + 1)
                        : job.workspace + int64_t(blockIdx.x) * division.blocks * job.hidden;

    int run = int(quotient(blockIdx.y, division.slices));
    int channel = int(blockIdx.y - run * division.slices.value) * division.slice_channels;
    int channels = max(0, min(job.channels - channel, division.slice_channels));
    int pixel = run * division.run_pixels;
    int64_t offset = (int64_t(blockIdx.x) * job.pixels + pixel) * job.channels + channel;

    Strip<T, N> pixels = {division.slice, static_cast<const T *>(job.input) + offset, job.channels,
                          min(job.pixels - pixel, division.run_pixels), channels};
    Strip<T, N> first = {division.hidden,
                         static_cast<const T *>(job.first.weights) + channel *job.hidden,
                         job.hidden, channels, job.hidden};
    Strip<T, N> second = {division.slice, static_cast<const T *>(job.second.weights) + channel,
                          job.channels, job.hidden, channels};
    Words<T, N> held[held_vectors] = {};

    __device__ void start_weights() {
        if constexpr (Which != Pass::first) {
            for (int at = int(threadIdx.x) * 4; at < channels; at += threads * 4) {
                start_copy(&shared.gate_bias[at], job.second.bias + channel + at, true);
            }
            if (int at = int(threadIdx.x) * 4; at < job.hidden) {
                start_copy(&shared.hidden_bias[at], job.first.bias + at, true);
            }
        }
        if (!division.stages_weights) {
            return;
        }
        T *room = reinterpret_cast<T *>(reinterpret_cast<float *>(&shared + 1) +
                                        (Which == Pass::both ? division.blocks * job.hidden : 0));
        if constexpr (Which != Pass::second) {
            first.stage(room, job.hidden);
            room += division.slice_channels * job.hidden;
        }
        if constexpr (Which != Pass::first) {
            second.stage(room, division.slice_channels);
        }
    }

    __device__ void give_share() {
        Floats<N> sums = pixels.sum_from(pixels.row + held_vectors * pixels.step);
        pixels.add(sums, held);
        total(division.slice, shared.partial, sums,
              [&](int at, float sum) { shared.per_channel[at] = sum * division.pixel_share; });
        finish_copies();
        __syncthreads();
        float *own = shares + blockIdx.y * job.hidden;
        total(division.hidden, shared.partial, first.weighted_sum(shared.per_channel),
              [&](int at, float sum) {
                  if constexpr (Which == Pass::both) {
                      send_to_all(own + at, sum, division.blocks);
                  } else {
                      own[at] = sum;
                  }
              });
    }

    __device__ void take_shares() {
        auto finish = [&](int at, float sum) {
            shared.hidden[at] = activated_one(sum + shared.hidden_bias[at], job.first.activation);
        };
        if constexpr (Which == Pass::second) {
            const Strip<float, N> all(division.hidden, shares, job.hidden, division.blocks,
                                      job.hidden);
            Floats<N> sums = all.sum_from(all.row);
            finish_copies();
            total(division.hidden, shared.partial, sums, finish);
        } else if (int at = int(threadIdx.x); at < job.hidden) {
            float sum = 0;
            UNROLLED_FOR(block, most_in_cluster) {
                sum += block < division.blocks ? shares[block * job.hidden + at] : 0;
            }
            finish(at, sum);
        }
        __syncthreads();
    }

    __device__ void find_gates() {
        total(division.slice, shared.partial, second.weighted_sum(shared.hidden),
              [&](int at, float sum) {
                  shared.per_channel[at] =
                      activated_one(sum + shared.gate_bias[at], job.second.activation);
              });
        __syncthreads();
    }

    __device__ void scale() {
        const Floats<N> gates = load<N>(&shared.per_channel[pixels.column]);
        T *output = static_cast<T *>(job.output) + offset + pixels.column;
#pragma unroll 1
        for (int from = pixels.row; from < pixels.end; from += held_vectors * pixels.step) {
            if (from != pixels.row) {
                pixels.fetch(from, held);
            }
            UNROLLED_FOR(turn, held_vectors) {
                Floats<N> values = widen<T, N>(held[turn]);
                UNROLLED_FOR(element, N) {
                    values[element] *= gates[element];
                }
                if (int row = from + turn * pixels.step; row < pixels.end) {
                    store(output + row * pixels.pitch, values);
                }
            }
        }
    }
};

template <typename T, Pass Which>
__global__ void __launch_bounds__(threads, 2)
    squeeze_excite_kernel(const __grid_constant__ sn_cuda_squeeze_excite_job job,
                          const __grid_constant__ Division division) {
    Block<T, Which> block = {job, division};
    block.start_weights();
    if constexpr (Which == Pass::both) {
        sync_cluster(); /* a block may be written to only once it runs */
    }
    await_inputs();
    block.pixels.fetch(block.pixels.row, block.held);
    if constexpr (Which != Pass::second) {
        block.give_share();
    }
    if constexpr (Which == Pass::both) {
        sync_cluster();
    }
    if constexpr (Which != Pass::first) {
        block.take_shares();
        block.find_gates();
        block.scale();
    }
}

/* Slicing the channels divides the weights among the blocks too, so it comes before the pixels. */
Division divide_among(const sn_cuda_squeeze_excite_job &job, int blocks) {
    constexpr int least_slice = 2 * slice_multiple;
    int slices = SN_MAX(1, SN_MIN(blocks, job.channels / least_slice));
    while (blocks <= most_in_cluster && blocks % slices != 0) {
        slices--;
    }
    slices = SN_MAX(slices, int(sn_divide_up(job.channels, most_slice)));
    Division division = {};
    int64_t multiples = sn_divide_up(job.channels, slices * slice_multiple);
    division.slice_channels = SN_MIN(job.channels, int(multiples) * slice_multiple);
    slices = int(sn_divide_up(job.channels, division.slice_channels));
    division.run_pixels = int(sn_divide_up(job.pixels, SN_MAX(1, blocks / slices)));
    division.blocks = slices * int(sn_divide_up(job.pixels, division.run_pixels));
    division.slices = sn_divisor_of(slices);
    int vector_size = int(16 / snug_dtype_size(job.dtype));
    division.slice = Cover::of(division.slice_channels, vector_size);
    division.hidden = Cover::of(job.hidden, vector_size);
    division.pixel_share = 1 / float(job.pixels);
    return division;
}

Division divide(const sn_cuda_squeeze_excite_job &job) {
    const Chip chip = current_chip();
    /* Clusters leave gaps, so they fall short of two blocks on each multiprocessor. */
    int blocks = SN_MAX(1, chip.multiprocessors * 7 / 4 / job.images);
    int64_t bytes = (int64_t(job.pixels) + job.hidden) * job.channels * snug_dtype_size(job.dtype);
    bool fills_chip = int64_t(job.images) * most_in_cluster * 2 >= chip.multiprocessors;
    if (chip.is_hopper && (fills_chip || bytes <= most_in_cluster * most_cluster_block_bytes)) {
        Division division =
            divide_among(job, SN_MIN(blocks, SN_MIN(most_in_cluster, chip.cluster_blocks)));
        division.is_clustered = true;
        return division;
    }
    int64_t full_blocks = sn_divide_up(bytes, threads * 16);
    return divide_among(job, int(SN_MIN(full_blocks, SN_MIN(blocks, chip.multiprocessors))));
}

template <typename T, Pass Which>
snug_status launch_pass(snug_stream stream, const sn_cuda_squeeze_excite_job &job,
                        Division division) {
    const Chip chip = current_chip();
    constexpr bool both = Which == Pass::both;
    size_t bytes =
        sizeof(SqueezeExciteShared) + (both ? division.blocks * job.hidden * sizeof(float) : 0);
    size_t weights = size_t(both ? 2 : 1) * division.slice_channels * job.hidden * sizeof(T);
    bool is_crowded = int64_t(job.images) * division.blocks * 2 > chip.multiprocessors;
    size_t room = is_crowded ? chip.shared_bytes / 2 - 1024 : chip.shared_bytes;
    division.stages_weights = bytes + weights <= room;
    const Grid grid = {dim3(job.images, division.blocks), dim3(threads),
                       bytes + (division.stages_weights ? weights : 0), both};
    return launch(squeeze_excite_kernel<T, Which>, grid, stream, job, division);
}

} // namespace

size_t sn_cuda_squeeze_excite_workspace(const sn_cuda_squeeze_excite_job *job) {
    const Division division = divide(*job);
    size_t shares = size_t(job->images) * division.blocks * job->hidden;
    return division.is_clustered ? 0 : shares * sizeof(float);
}

snug_status sn_cuda_squeeze_excite(snug_stream stream, const sn_cuda_squeeze_excite_job *job) {
    const Division division = divide(*job);
    return with_real(job->dtype, [&](auto real) {
        using T = decltype(real);
        if (division.is_clustered) {
            return launch_pass<T, Pass::both>(stream, *job, division);
        }
        SN_TRY((launch_pass<T, Pass::first>(stream, *job, division)));
        return launch_pass<T, Pass::second>(stream, *job, division);
    });
}
