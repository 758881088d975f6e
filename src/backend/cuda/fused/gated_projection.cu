/* A squeeze-excite and the projection after it, given the sums of the picture's tiles.
 *
 * A cluster has a tile of one image's output, and each of its blocks a slice of the channels. While
 * its pixels arrive, a block finds its means and its share of the hidden values, exchanges that
 * with the others, and finds its gates. It scales the pixels as it multiplies them. The blocks then
 * add up their products. A cluster may be a single block, which exchanges nothing. */
#include "backend/cuda/fused/cluster_sums.cuh"
#include "backend/cuda/fused/gated_projection.cuh"

namespace {

struct GatedProjection {
    sn_cuda_gated_projection_job job;
    sn_cuda_gated_tiling tiling;
    GatedMemory memory;
    SteppedActivation activations[2];
    ProjectionBounds bounds;
    int pixels; /* in an image */
    float pixel_share;
    int task_side; /* a warp multiplies up to so many units down and across at once */
    sn_divisor row_tiles;
    sn_divisor column_tiles;
    sn_divisor splits;
    sn_divisor slice_vectors;
    sn_divisor slice_quads;
    sn_divisor hidden_vectors;
    sn_divisor units_across;
    sn_divisor tasks_across;
};

/* What the blocks of a cluster tell each other. Before Hopper there are no clusters. */
struct Exchange {
#if __CUDA_ARCH__ >= 900
    Barrier shares;
    Barrier products;

    __device__ void set_up(int share_bytes, int product_bytes) {
        if (threadIdx.x == 0) {
            shares.set_up(1);
            products.set_up(1);
            shares.arrive_and_announce(share_bytes);
            products.arrive_and_announce(product_bytes);
            publish_barriers();
        }
        meet_cluster(); /* a block may be written to only once it runs */
    }

    __device__ void send_shares(int block, float *to, float first, float second) {
        send_pair(block, to, shares, first, second);
    }

    __device__ void await_shares() {
        shares.await(0);
    }

    __device__ void make_room() {
        meet_cluster();
    }

    __device__ void send_products(int block, float4 *to, const float (&sums)[4]) {
        send_fragment(block, to, products, sums);
    }

    __device__ void await_products() {
        products.await(0);
    }
#else
    __device__ void set_up(int, int) {
    }
    __device__ void send_shares(int, float *, float, float) {
    }
    __device__ void await_shares() {
    }
    __device__ void make_room() {
    }
    __device__ void send_products(int, float4 *, const float (&)[4]) {
    }
    __device__ void await_products() {
    }
#endif
};

template <typename T> struct GatedBlock {
    const GatedProjection &work;
    const sn_cuda_gated_projection_job &job = work.job;
    const sn_cuda_dense_layer &layer = job.projection;
    const GatedMemory &memory = work.memory;
    Exchange &exchange = *shared_memory<Exchange>();

    int warp = __shfl_sync(~0U, int(threadIdx.x) / warp_threads, 0);
    int lane = int(threadIdx.x) % warp_threads;
    int warps = work.tiling.warps;
    int threads = warps * warp_threads;
    int splits = work.tiling.splits;
    uint32_t image = blockIdx.x;
    int column = peel(image, work.column_tiles) * work.tiling.columns;
    int pixel = peel(image, work.row_tiles) * work.tiling.rows;
    int rows = min(work.tiling.rows, work.pixels - pixel);
    int units_down = (rows + unit_side - 1) / unit_side;
    int units = units_down * int(work.units_across.value);
    int channel = int(blockIdx.y) * memory.slice;
    int channels = min(memory.slice, layer.depth - channel);
    int pitch = padded_vectors(memory.slice);

    float *hidden_biases = at<float>(memory.biases_at);
    float *gate_biases = hidden_biases + memory.hidden;
    T *means = at<T>(memory.means_at);
    T *hidden = means + memory.slice;
    T *gates = hidden + memory.hidden;

    template <typename Item> __device__ static Item *at(int vector) {
        return shared_memory<Item>(vector * 16);
    }

    __device__ void start_biases(float *to, const float *from, int count, int padded) const {
#pragma unroll 1
        for (int first = int(threadIdx.x) * 4; first < padded; first += threads * 4) {
            start_copy(to + first, from + first, first < count);
        }
    }

    __device__ void start_weights() const {
        start_biases(hidden_biases, job.first.bias, job.hidden, memory.hidden);
        start_biases(gate_biases, job.second.bias + channel, channels, memory.slice);
        const MatrixPart<T> first = {static_cast<const T *>(job.first.weights) +
                                         channel * job.hidden,
                                     job.hidden, channels, job.hidden};
        start_rows<false>(memory.first_at, first, memory.slice, work.hidden_vectors);
        const MatrixPart<T> second = {static_cast<const T *>(job.second.weights) + channel,
                                      layer.depth, job.hidden, channels};
        start_rows<false>(memory.second_at, second, memory.hidden, work.slice_vectors);
        batch_copies();
        const MatrixPart<T> third = {static_cast<const T *>(layer.weights) + column * layer.depth +
                                         channel,
                                     layer.depth, layer.columns - column, channels};
        start_rows<true>(memory.weights_at, third, work.tiling.columns, work.slice_vectors);
    }

    __device__ void start_pixels() const {
        int first = (int(image) * work.pixels + pixel) * layer.depth + channel;
        const MatrixPart<T> part = {static_cast<const T *>(layer.input.data) + first, layer.depth,
                                    rows, channels};
        start_rows<false>(memory.pixels_at, part, units_down * unit_side, work.slice_vectors);
        batch_copies();
    }

    /* Each thread adds up four channels of some of the tiles. */
    __device__ void add_tiles() const {
        uint32_t row = threadIdx.x;
        int own = peel(row, work.slice_quads) * 4;
        const float *sums = job.sums + int64_t(image) * job.tiles * layer.depth + channel + own;
        Floats<4> total = filled<4>(0);
        int end = row < memory.summing_rows && own < channels ? job.tiles : 0;
#pragma unroll 1
        for (int first = int(row); first < end; first += 4 * memory.summing_rows) {
            Floats<4> parts[4];
            UNROLLED_FOR(turn, 4) {
                int tile = first + turn * memory.summing_rows;
                parts[turn] = tile < end ? load<4>(sums + tile * layer.depth) : filled<4>(0);
            }
            UNROLLED_FOR(part, 16) {
                total[part % 4] += parts[part / 4][part % 4];
            }
        }
        if (row < memory.summing_rows) {
            store(at<float>(memory.partial_at) + threadIdx.x * 4, total);
        }
    }

    __device__ void find_means() const {
#pragma unroll 1
        for (int own = int(threadIdx.x); own < memory.slice; own += threads) {
            float sum = 0;
#pragma unroll 4
            for (int row = 0; row < memory.summing_rows; row++) {
                sum += at<float>(memory.partial_at)[row * memory.slice + own];
            }
            means[own] = T(sum * work.pixel_share);
        }
    }

    /* Multiplies a vector by a matrix [depth, columns]. Each group of four threads then calls
     * finish(column, results) with two neighbouring results, for every column. Two groups serve a
     * warp's 16 columns, and the other groups repeat them. */
    template <typename Finish>
    __device__ void multiply_vector(const T *vector, int matrix, int depth, int columns,
                                    Finish finish) const {
        int row_pitch = padded_vectors(columns);
#pragma unroll 1
        for (int first = warp * unit_side; first < columns; first += warps * unit_side) {
            const SharedPlace own = SharedPlace::at(matrix + first / 8 + pixels_offset(row_pitch));
            const uint32_t *pairs = reinterpret_cast<const uint32_t *>(vector) + lane % 4;
            UnitSums sums = {};
#pragma unroll 4
            for (int row = 0; row < depth; row += unit_side) {
                uint32_t right[4];
                load_unit<true>(right, own + row * row_pitch);
                multiply_unit<T>(sums, {pairs[row / 2], 0, pairs[row / 2 + 4], 0}, right);
            }
            bool is_second = lane / 4 % 2 == 1;
            finish(first + lane % 8 * 2, Floats<2>{{is_second ? sums[1][0] : sums[0][0],
                                                    is_second ? sums[1][1] : sums[0][1]}});
        }
    }

    __device__ static void finish_layer(T *to, const Floats<2> &sums, const float *biases,
                                        const SteppedActivation &activation) {
        const Floats<2> bias = load<2>(biases);
        store(to, Floats<2>{{activation(sums[0] + bias[0]), activation(sums[1] + bias[1])}});
    }

    __device__ void find_hidden() const {
        float *shares = at<float>(memory.shares_at);
        multiply_vector(means, memory.first_at, memory.slice, memory.hidden,
                        [&](int first, const Floats<2> &values) {
                            float *own = shares + blockIdx.y * memory.hidden + first;
                            if (splits == 1) {
                                store(own, values);
                                return;
                            }
#pragma unroll 1
                            for (int block = lane / 8; block < splits; block += 4) {
                                exchange.send_shares(block, own, values[0], values[1]);
                            }
                        });
        if (splits == 1) {
            __syncthreads();
        }
        if (int first = int(threadIdx.x) * 2; first < memory.hidden) {
            if (splits > 1) {
                exchange.await_shares();
            }
            Floats<2> sums = filled<2>(0);
#pragma unroll 4
            for (int block = 0; block < splits; block++) {
                const Floats<2> share = load<2>(shares + block * memory.hidden + first);
                sums[0] += share[0];
                sums[1] += share[1];
            }
            finish_layer(hidden + first, sums, hidden_biases + first, work.activations[0]);
        }
    }

    __device__ void find_gates() const {
        multiply_vector(hidden, memory.second_at, memory.hidden, memory.slice,
                        [&](int first, const Floats<2> &values) {
                            if (lane < 8) {
                                finish_layer(gates + first, values, gate_biases + first,
                                             work.activations[1]);
                            }
                        });
    }

    __device__ ProjectedUnit<T> unit_at(int down, int across) const {
        int first = int(image) * work.pixels + pixel;
        return {layer, column + across * unit_side, first + down * unit_side + lane / 4, 8,
                first + rows};
    }

    /* Where a block keeps what another has sent of one of its units, for this thread. */
    __device__ float4 *received(int turn, int block) const {
        return at<float4>(memory.received_at) + (turn * splits + block) * unit_vectors + lane;
    }

    /* The blocks of a cluster take the units in turn. */
    __device__ void send_unit(int down, int across, const UnitSums &sums) const {
        uint32_t turn = down * work.units_across.value + across;
        int owner = peel(turn, work.splits);
        UNROLLED_FOR(product, 2) {
            exchange.send_products(owner,
                                   received(int(turn), int(blockIdx.y)) + product * warp_threads,
                                   sums[product]);
        }
    }

    template <int Down, int Across>
    __device__ void multiply(UnitSums (&sums)[Down][Across], int down, int across) const {
        const SharedPlace pixels =
            SharedPlace::at(memory.pixels_at + down * unit_side * pitch + pixels_offset(pitch));
        const SharedPlace weights =
            SharedPlace::at(memory.weights_at + across * unit_side * pitch + weights_offset(pitch));
        const uint32_t *own_gates = reinterpret_cast<const uint32_t *>(gates) + lane % 4;
#pragma unroll 2
        for (int vector = 0; vector < pitch - 1; vector += 2) {
            uint32_t right[Across][4];
            UNROLLED_FOR(j, Across) {
                load_unit(right[j], weights + j * unit_side * pitch + vector);
            }
            const uint32_t factors[] = {own_gates[4 * vector], own_gates[4 * vector + 4]};
            UNROLLED_FOR(i, Down) {
                uint32_t left[4];
                load_unit(left, pixels + i * unit_side * pitch + vector);
                UNROLLED_FOR(word, 4) {
                    left[word] =
                        as_word(__hmul2(as_pair<T>(left[word]), as_pair<T>(factors[word / 2])));
                }
                UNROLLED_FOR(j, Across) {
                    multiply_unit<T>(sums[i][j], left, right[j]);
                }
            }
        }
    }

    template <int Down, int Across> __device__ void run_task(int down, int across) const {
        UnitSums sums[Down][Across] = {};
        if (splits > 1) {
            multiply(sums, down, across);
            UNROLLED_FOR(unit, Down * Across) {
                send_unit(down + unit / Across, across + unit % Across,
                          sums[unit / Across][unit % Across]);
            }
            return;
        }
        ProjectedUnit<T> results[Down * Across];
        UNROLLED_FOR(unit, Down * Across) {
            results[unit] = unit_at(down + unit / Across, across + unit % Across);
        }
        multiply(sums, down, across);
        UNROLLED_FOR(unit, Down * Across) {
            results[unit].finish(sums[unit / Across][unit % Across], work.bounds);
        }
    }

    __device__ void project() const {
        int side = work.task_side;
#pragma unroll 1
        for (uint32_t task = warp;; task += warps) {
            uint32_t rest = task;
            int across = peel(rest, work.tasks_across) * side;
            int down = int(rest) * side;
            if (down >= units_down) {
                return;
            }
            bool is_wide = side > 1 && across + 1 < int(work.units_across.value);
            if (side > 1 && down + 1 < units_down) {
                is_wide ? run_task<2, 2>(down, across) : run_task<2, 1>(down, across);
            } else {
                is_wide ? run_task<1, 2>(down, across) : run_task<1, 1>(down, across);
            }
        }
    }

    __device__ void finish_own_units() const {
#pragma unroll 1
        for (int turn = warp; turn * splits + int(blockIdx.y) < units; turn += warps) {
            uint32_t down = turn * splits + blockIdx.y;
            int across = peel(down, work.units_across);
            const ProjectedUnit<T> result = unit_at(int(down), across);
            exchange.await_products();
            UnitSums sums = {};
#pragma unroll 4
            for (int block = 0; block < splits; block++) {
                UNROLLED_FOR(product, 2) {
                    const Floats<4> part =
                        load<4>(&received(turn, block)[product * warp_threads].x);
                    UNROLLED_FOR(sum, 4) {
                        sums[product][sum] += part[sum];
                    }
                }
            }
            result.finish(sums, work.bounds);
        }
    }

    __device__ void run() const {
        start_weights();
        if (splits > 1) {
            int own_units = (units + splits - 1 - int(blockIdx.y)) / splits;
            exchange.set_up(splits * memory.hidden * int(sizeof(float)),
                            own_units * splits * unit_vectors * 16);
        }
        await_inputs();
        add_tiles();
        start_pixels();
        __syncthreads();
        find_means();
        finish_batches<1>();
        __syncthreads();
        find_hidden();
        __syncthreads();
        find_gates();
        finish_batches<0>();
        __syncthreads();
        if (splits > 1 && memory.received_at == memory.first_at) {
            exchange.make_room();
        }
        project();
        if (splits > 1) {
            finish_own_units();
        }
    }
};

template <typename T>
__global__ void __launch_bounds__(gated_threads, 1)
    gated_projection_kernel(const __grid_constant__ GatedProjection work) {
    const GatedBlock<T> block = {work};
    block.run();
}

} // namespace

snug_status sn_cuda_gated_projection(snug_stream stream, const sn_cuda_gated_projection_job *job,
                                     const sn_cuda_gated_tiling *tiling) {
    const sn_cuda_dense_layer &layer = job->projection;
    const GatedMemory memory(*job, *tiling);
    int pixels = layer.rows / job->images;
    int units_across = tiling->columns / unit_side;
    int task_side = tiling->rows / unit_side * units_across > tiling->warps ? 2 : 1;
    const GatedProjection work = {*job,
                                  *tiling,
                                  memory,
                                  {SteppedActivation::of(job->first.activation),
                                   SteppedActivation::of(job->second.activation)},
                                  ProjectionBounds(layer),
                                  pixels,
                                  1 / float(pixels),
                                  task_side,
                                  sn_divisor_of(sn_divide_up(pixels, tiling->rows)),
                                  sn_divisor_of(sn_divide_up(layer.columns, tiling->columns)),
                                  sn_divisor_of(tiling->splits),
                                  sn_divisor_of(memory.slice / 8),
                                  sn_divisor_of(memory.slice / 4),
                                  sn_divisor_of(memory.hidden / 8),
                                  sn_divisor_of(units_across),
                                  sn_divisor_of(sn_divide_up(units_across, task_side))};
    const Grid grid = {
        dim3(job->images * work.row_tiles.value * work.column_tiles.value, tiling->splits),
        dim3(tiling->warps * warp_threads), size_t(memory.vectors) * 16, tiling->splits > 1};
    return launch(layer.dtype == SNUG_FLOAT16 ? gated_projection_kernel<__half>
                                              : gated_projection_kernel<__nv_bfloat16>,
                  grid, stream, work);
}
