/* The direct convolution on Hopper. A block stays on its multiprocessor, with all of its filters in
 * shared memory. One thread has the TMA unit fill a ring with patches of the picture, 32 channels
 * at a time. Three warpgroups take the tiles in turn, so that one multiplies while the others are
 * in their epilogues.
 *
 * A tap's operand is the patch itself, from that tap's pixel on: the swizzle depends on addresses
 * alone, so an operand may begin at any pixel. */
#include "backend/cuda/gemm/patch_conv.cuh"

#include "backend/cuda/common/activation.cuh"
#include "backend/cuda/common/tensor_map.cuh"
#include "backend/cuda/common/tma.cuh"
#include "backend/cuda/gemm/direct_conv.cuh"

extern "C" {
#include "backend/cuda/device/launch.h"
}

namespace {

constexpr int group_threads = 4 * warp_threads;
constexpr int consumers = 3; /* warpgroups */
constexpr int threads = (consumers + 1) * group_threads;
constexpr int most_columns = 256;
constexpr int fewest_stages = 4;
constexpr int most_stages = 6;

struct PatchJob : Gemm {
    CUtensorMap input;
    sn_divisor tiles_across;
    sn_divisor tiles_down;
    uint32_t tiles;
    int chunks;
    sn_divisor stages;
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

constexpr int pixel_vectors = patch_pixel_bytes / 16;

/* Describes swizzled rows of 64 bytes, in groups of eight that begin so many rows apart. */
__device__ inline uint64_t describe_pixels(uint32_t address, int groups_apart) {
    return uint64_t(uint32_t(groups_apart * pixel_vectors) | 2U << 30) << 32 | address;
}

/* Shared memory begins with these. */
struct PatchBarriers {
    static constexpr int filter_parts = 16;

    Barrier filled[most_stages];
    Barrier emptied[most_stages];
    Barrier filter_part_arrived[filter_parts];

    /* The last part is all further chunks. */
    __device__ Barrier &filters_arrived(int chunk) {
        return filter_part_arrived[min(chunk, filter_parts - 1)];
    }
};

struct Corner {
    uint32_t image;
    int top; /* this and the next in the output */
    int left;
};

/* A thread has `run` neighbouring channels of each of its pixels, in each of `bundles`. Only runs
 * of 8 are read and written as vectors. */
template <typename T, int Window, int Stride, int Columns> struct PatchWorker {
    static constexpr int taps = Window * Window;
    static constexpr int products = PatchShape(Window, Stride).products;
    static constexpr int stage_bytes = PatchShape(Window, Stride).stage_bytes();
    static constexpr int tap_vectors = Columns * pixel_vectors;
    static constexpr int fragments = Columns / 8;
    static constexpr int run = Columns == 16 ? 2 : 8;
    static constexpr int bundles = Columns / (4 * run);
    static constexpr int pixels = 2 * products;

    using Run = Words<T, run>;

    const PatchJob &job;
    int group;
    int thread = int(threadIdx.x) % group_threads;

    /* The shuffle keeps the compiler from deriving this address anew between two products. */
    uint32_t base = __shfl_sync(~0U, shared_address(shared_memory<uint4>()), 0);
    uint4 *memory = static_cast<uint4 *>(__cvta_shared_to_generic(base));
    PatchBarriers &barriers = *reinterpret_cast<PatchBarriers *>(memory);

    __device__ uint4 *filters() const {
        return memory + header_bytes / 16;
    }

    __device__ uint4 *patch(int stage) const {
        return filters() + job.chunks * taps * tap_vectors + stage * (stage_bytes / 16);
    }

    __device__ Corner corner_of(uint32_t tile) const {
        constexpr PatchShape shape(Window, Stride);
        int left = peel(tile, job.tiles_across) * shape.tile_width;
        int top = peel(tile, job.tiles_down) * shape.tile_height;
        return {tile, top, left};
    }

    __device__ int channel_of(int bundle) const {
        return int(blockIdx.y) * Columns + (bundle * 4 + thread % 4) * run;
    }

    /* By the two warpgroups that have to wait for their first turn. The filters are shuffled so
     * that the columns which the tensor cores give a thread, a pair in each fragment, are its
     * runs. */
    __device__ void start_filters() const {
        constexpr int rows_at_once = 2 * group_threads / pixel_vectors;
        int first = ((group - 1) * group_threads + thread) / pixel_vectors;
        int row = first % Columns;
        int vector = thread % pixel_vectors;
        int filter = int(blockIdx.y) * Columns + row / (4 * run) * (4 * run) + row / 2 % 4 * run +
                     row % (4 * run) / 8 * 2 + row % 2;
        const T *weights = static_cast<const T *>(job.tensors.weights);
#pragma unroll 1
        for (int chunk = 0; chunk < job.chunks; chunk++) {
            uint32_t channel = chunk * patch_depth + vector * 8;
            uint4 *to = filters() + chunk * taps * tap_vectors + (vector ^ row / 2 % 4);
            UNROLLED_FOR(turn, (taps * Columns + rows_at_once - 1) / rows_at_once) {
                int at = first + turn * rows_at_once;
                if (at < taps * Columns) {
                    start_copy(to + at * pixel_vectors,
                               weights + (filter * taps + at / Columns) * job.channels.value +
                                   channel,
                               filter < job.columns && channel < job.channels.value);
                }
            }
            if (chunk < PatchBarriers::filter_parts - 1 || chunk == job.chunks - 1) {
                asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(
                                 shared_address(&barriers.filters_arrived(chunk)))
                             : "memory");
            }
        }
    }

    __device__ void produce() const {
        constexpr PatchShape shape(Window, Stride);
        RingCursor at;
        for (uint32_t tile = blockIdx.x; tile < job.tiles; tile += gridDim.x) {
            const Corner corner = corner_of(tile);
            for (int chunk = 0; chunk < job.chunks; chunk++, at.advance(int(job.stages.value))) {
                Barrier &filled = barriers.filled[at.stage];
                barriers.emptied[at.stage].await(at.lap - 1);
                filled.arrive_and_announce(Stride * shape.height * shape.width * patch_pixel_bytes);
                UNROLLED_FOR(plane, Stride) {
                    start_box(patch(at.stage) + plane * shape.plane_bytes / 16, job.input, filled,
                              chunk * patch_depth,
                              BoxCorner{corner.left * Stride - job.pads[1] + plane,
                                        corner.top * Stride - job.pads[0], int(corner.image)});
                }
            }
        }
    }

    /* Starts the products of 16 channels. Addresses count vectors. */
    __device__ void multiply(float (&sums)[products][fragments][4], uint32_t left,
                             uint32_t right) const {
        constexpr PatchShape shape(Window, Stride);
        constexpr int rows_apart = Window == 1 ? 8 : Stride * shape.width;
        asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
        UNROLLED_FOR(tap, taps) {
            UNROLLED_FOR(product, products) {
                int pixel = tap / Window * shape.width + tap % Window / Stride +
                            product * (shape.tile_width / products);
                int offset = tap % Window % Stride * shape.plane_bytes / 16 + pixel * pixel_vectors;
                multiply_slice<T>(sums[product], describe_pixels(left + offset, rows_apart),
                                  describe_pixels(right + tap * tap_vectors, 8));
            }
        }
        asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
    }

    /* Zeros where there is no such tensor or channel. */
    template <typename Element>
    __device__ Words<Element, run> read(const Element *channels, bool exists, int bundle) const {
        Words<Element, run> words = {};
        int channel = channel_of(bundle);
        if constexpr (run == 8) {
            if (exists && channel < job.columns) {
                words = load_words<run>(channels + channel);
            }
        } else {
            Vector<Element, run> elements = {};
            UNROLLED_FOR(at, run) {
                if (exists && channel + at < job.columns) {
                    elements.elements[at] = channels[channel + at];
                }
            }
            memcpy(&words, &elements, sizeof words);
        }
        return words;
    }

    __device__ void write(T *channels, int bundle, const Floats<run> &values) const {
        int channel = channel_of(bundle);
        if constexpr (run == 8) {
            if (channel < job.columns) {
                store(channels + channel, values);
            }
        } else {
            UNROLLED_FOR(at, run) {
                if (channel + at < job.columns) {
                    channels[channel + at] = T(values[at]);
                }
            }
        }
    }

    /* The number of one of this thread's pixels in the output, or -1 beyond the edge. */
    __device__ int pixel_at(const Corner &corner, int own) const {
        constexpr PatchShape shape(Window, Stride);
        int line = thread / warp_threads * 2 + own % 2;
        int y = corner.top + (Window == 1 ? 0 : line);
        int x = corner.left + own / 2 * (shape.tile_width / products) + thread / 4 % 8 +
                (Window == 1 ? 8 * line : 0);
        bool exists = y < int(job.output_height.value) && x < int(job.output_width.value);
        return exists
                   ? int((corner.image * job.output_height.value + y) * job.output_width.value + x)
                   : -1;
    }

    template <typename Join>
    __device__ static void join(Floats<2 * bundles * run> &values, const Run *residuals, Join by) {
        UNROLLED_FOR(part, 2 * bundles) {
            const Floats<run> residual = widen<T, run>(residuals[part]);
            UNROLLED_FOR(at, run) {
                values[part * run + at] = by(values[part * run + at], residual[at]);
            }
        }
    }

    __device__ void apply_affine(Floats<2 * bundles * run> &values) const {
        UNROLLED_FOR(bundle, bundles) {
            const float *terms = job.tensors.affine;
            const Floats<run> scales = widen<float, run>(read(terms, true, bundle));
            const Floats<run> shifts = widen<float, run>(read(terms + job.columns, true, bundle));
            UNROLLED_FOR(at, 2 * run) {
                float &value = values[(at / run * bundles + bundle) * run + at % run];
                value = fmaf(value, scales[at % run], shifts[at % run]);
            }
        }
    }

    /* The epilogue of a product's two pixels. */
    __device__ void finish(const float (&sums)[fragments][4], const Run *residuals,
                           const int *places) const {
        constexpr int own = bundles * run;
        Floats<2 * own> values;
        UNROLLED_FOR(at, 2 * own) {
            values[at] = sums[at % own / 2][at / own * 2 + at % 2];
        }
        auto add = [](float value, float residual) { return value + residual; };
        if (job.tensors.residual != nullptr && job.residual_use == SN_RESIDUAL_EARLY) {
            join(values, residuals, add);
        }
        if (!activate_among<T, SN_CODE_LEAKY_RELU, SN_CODE_GELU>(values, job.activation)) {
            activate_compactly<T>(values, job.activation);
        }
        if (job.tensors.affine != nullptr) {
            apply_affine(values);
        }
        if (job.residual_use == SN_RESIDUAL_LATE) {
            join(values, residuals, add);
        } else if (job.residual_use == SN_RESIDUAL_GATE) {
            join(values, residuals, [](float value, float gate) { return value * gate; });
        }
        UNROLLED_FOR(part, 2 * bundles) {
            Floats<run> result;
            memcpy(&result, &values[part * run], sizeof result);
            int place = places[part / bundles];
            if (place >= 0) {
                write(static_cast<T *>(job.tensors.output) + place * job.output_pitch,
                      part % bundles, result);
            }
        }
    }

    __device__ void release(int stage) const {
        if (thread % warp_threads == 0) {
            barriers.emptied[stage].arrive();
        }
    }

    /* Adds up the block's tile of that number. A warpgroup starts only once the one before has seen
     * all of its patches: barrier 1 + group says so. Waiting earlier would mistake the lap. */
    __device__ void add_up(float (&sums)[products][fragments][4], uint32_t turn,
                           bool is_last) const {
        uint32_t lap = turn * job.chunks;
        int stage = peel(lap, job.stages);
        RingCursor at = {stage, int(lap)};
        uint32_t right = shared_address(filters()) / 16 & 0x3fff;
        uint32_t first_patch = shared_address(patch(0)) / 16 & 0x3fff;
        int channels = int(job.channels.value);
        if (turn > 0) {
            meet(1 + group, 2 * group_threads);
        }
        int chunk = 0;
#pragma unroll 1
        do {
            if (turn < consumers) {
                barriers.filters_arrived(chunk).await(0);
                publish_stores();
            }
            uint32_t left = first_patch + at.stage * (stage_bytes / 16);
            barriers.filled[at.stage].await(at.lap);
            multiply(sums, left, right);
            if (channels <= patch_depth && !is_last) {
                pass_by(1 + (group + 1) % consumers, 2 * group_threads);
            }
            await_warpgroup<1>();
            if (chunk > 0) {
                release(stage);
            }
            if (channels > patch_depth / 2) {
                multiply(sums, left + 2, right + 2);
            }
            stage = at.stage;
            at.advance(int(job.stages.value));
            right += taps * tap_vectors;
            channels -= patch_depth;
            chunk++;
        } while (channels > 0);
        await_warpgroup<0>();
        release(stage);
    }

    __device__ void consume() const {
        Floats<run> bias[bundles];
        UNROLLED_FOR(bundle, bundles) {
            const auto *terms = static_cast<const T *>(job.tensors.bias);
            bias[bundle] = widen<T, run>(read(terms, terms != nullptr, bundle));
        }
        Run residuals[pixels * bundles] = {};
#pragma unroll 1
        for (uint32_t turn = group; blockIdx.x + turn * gridDim.x < job.tiles; turn += consumers) {
            uint32_t tile = blockIdx.x + turn * gridDim.x;
            const Corner corner = corner_of(tile);
            int places[pixels];
            UNROLLED_FOR(pixel, pixels) {
                places[pixel] = pixel_at(corner, pixel);
            }
            if (const auto *tensor = static_cast<const T *>(job.tensors.residual)) {
                UNROLLED_FOR(at, pixels * bundles) {
                    int place = places[at / bundles];
                    residuals[at] =
                        read(tensor + place * job.residual_pitch, place >= 0, at % bundles);
                }
            }
            float sums[products][fragments][4];
            UNROLLED_FOR(product, products) {
                UNROLLED_FOR(at, 4 * fragments) {
                    int element = at / 4 * 2 + at % 2;
                    sums[product][at / 4][at % 4] = bias[element / run][element % run];
                }
                pin(sums[product]);
            }
            add_up(sums, turn, tile + gridDim.x >= job.tiles);
            UNROLLED_FOR(product, products) {
                pin(sums[product]);
                finish(sums[product], residuals + 2 * product * bundles, places + 2 * product);
            }
        }
    }

    __device__ void work() const {
        if (threadIdx.x < PatchBarriers::filter_parts) {
            prefetch_tensor_map(job.input);
            barriers.filter_part_arrived[threadIdx.x].set_up(2 * group_threads);
            if (threadIdx.x < most_stages) {
                barriers.filled[threadIdx.x].set_up(1);
                barriers.emptied[threadIdx.x].set_up(group_threads / warp_threads);
            }
            publish_barriers();
        }
        __syncthreads();
        if (group == consumers) {
            asm volatile("setmaxnreg.dec.sync.aligned.u32 32;");
            await_inputs();
            if (thread == 0) {
                produce();
            } else if (thread >= warp_threads) {
                prefetch_upcoming(job, thread - warp_threads, group_threads - warp_threads);
            }
        } else {
            asm volatile("setmaxnreg.inc.sync.aligned.u32 160;");
            if (!job.tensors.has_constant_weights) {
                await_inputs();
            }
            if (group > 0) {
                start_filters();
            }
            await_inputs();
            consume();
            finish_copies();
        }
    }
};

#endif

template <typename T, int Window, int Stride, int Columns>
__global__ void __launch_bounds__(threads, 1)
    patch_conv_kernel(const __grid_constant__ PatchJob job) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    int group = __shfl_sync(~0U, int(threadIdx.x) / group_threads, 0);
    PatchWorker<T, Window, Stride, Columns>{job, group}.work();
#endif
}

using PatchKernel = void (*)(PatchJob);

template <typename T> PatchKernel kernel_for(const PatchSize &size) {
    if (size.shape.window == 1) {
        return patch_conv_kernel<T, 1, 1, 16>;
    }
    if (size.shape.stride == 2) {
        return size.columns == 32 ? patch_conv_kernel<T, 3, 2, 32> : patch_conv_kernel<T, 3, 2, 64>;
    }
    if (size.columns == 16) {
        return patch_conv_kernel<T, 3, 1, 16>;
    }
    return size.columns == 32 ? patch_conv_kernel<T, 3, 1, 32> : patch_conv_kernel<T, 3, 1, 64>;
}

/* The most columns that a block could take. 16 are for results that make no vectors. */
int widest_columns(const sn_cuda_gemm &gemm, const GemmSize &size) {
    if (is_plain_gemm(gemm)) {
        return 16;
    }
    if (size.has_wide_output && size.columns <= most_columns) {
        return size.columns > 32 ? 64 : 32;
    }
    return size.columns <= 16 && gemm.axes[0].stride == 1 ? 16 : 0;
}

} // namespace

PatchSize::PatchSize(const sn_cuda_gemm &gemm, const GemmSize &size, const Chip &chip)
    : shape(is_plain_gemm(gemm) ? 1 : 3, gemm.axes[0].stride == 1 ? 1 : 2),
      chunks(sn_divide_up(gemm.input_channels, patch_depth)),
      tiles_across(
          sn_divide_up(shape.window == 1 ? gemm.batch : gemm.axes[1].output, shape.tile_width)),
      tiles_down(sn_divide_up(gemm.axes[0].output, shape.tile_height)),
      tiles((shape.window == 1 ? 1 : gemm.batch) * tiles_down * tiles_across) {
    if (!chip.has_warpgroups || !can_encode_tensor_maps() ||
        (gemm.output_gaps[0] | gemm.output_gaps[1]) != 0 || gemm.dtype != gemm.operand_dtype) {
        return;
    }
    auto stages_in_all = [&] {
        return (chip.shared_bytes - header_bytes - filter_bytes()) / shape.stage_bytes();
    };
    columns = widest_columns(gemm, size);
    if (columns == 64 && stages_in_all() < fewest_stages) {
        columns = 32;
    }
    if (columns == 0 || stages_in_all() < fewest_stages) {
        columns = 0;
        return;
    }
    column_tiles = sn_divide_up(size.columns, columns);
    stages = int(SN_MIN(stages_in_all(), most_stages));
}

/* A tile takes as long as its products need to read shared memory, or as its traffic does. */
double PatchSize::time(const Chip &chip) const {
    if (columns == 0) {
        return INFINITY;
    }
    constexpr double per_operand_row = 0.15;
    constexpr double per_byte = 0.022;
    constexpr double per_filter_byte = 0.012;
    constexpr double launch = 2200;
    double products = 2.0 * double(chunks) * shape.window * shape.window * shape.products;
    double bytes = double(chunks * shape.stage_bytes() + 2 * 64 * shape.products * columns);
    double tile = SN_MAX(products * (64 + columns) * per_operand_row, bytes * per_byte);
    int64_t turns = sn_divide_up(tiles, SN_MAX(chip.multiprocessors / column_tiles, 1)) *
                    sn_divide_up(column_tiles, chip.multiprocessors);
    return double(turns) * tile + double(filter_bytes()) * per_filter_byte + launch;
}

snug_status launch_patch_conv(snug_stream stream, const sn_cuda_gemm &gemm, const Gemm &plain) {
    const PatchSize size(gemm, GemmSize(gemm), current_chip());
    const PatchShape &shape = size.shape;
    PatchJob job = {plain};
    job.tiles_across = sn_divisor_of(size.tiles_across);
    job.tiles_down = sn_divisor_of(size.tiles_down);
    job.tiles = uint32_t(size.tiles);
    job.chunks = int(size.chunks);
    job.stages = sn_divisor_of(size.stages);
    if (shape.window == 1) {
        job.width = job.rows;
        job.output_width = sn_divisor_of(job.rows);
    }
    auto pixel = cuuint64_t(2 * gemm.input_pitch);
    auto width = cuuint64_t(job.width);
    auto height = cuuint64_t(job.height);
    auto images = cuuint64_t(shape.window == 1 ? 1 : gemm.batch);
    MappedTensor picture = {job.tensors.input,
                            4,
                            {job.channels.value, width, height, images},
                            {pixel, pixel * width, pixel * width * height}};
    picture.row_bytes = patch_pixel_bytes;
    SN_TRY(encode_pixels_map(job.input, picture, shape.width, shape.height, shape.stride));
    int64_t at_once = SN_MAX(sn_cuda_multiprocessors_of(stream) / size.column_tiles, 1);
    const Grid grid = {
        dim3(persistent_blocks(size.tiles, at_once), unsigned(size.column_tiles)), dim3(threads),
        size_t(header_bytes + size.filter_bytes() + size.stages * shape.stage_bytes())};
    return launch(gemm.dtype == SNUG_FLOAT16 ? kernel_for<__half>(size)
                                             : kernel_for<__nv_bfloat16>(size),
                  grid, stream, job);
}
