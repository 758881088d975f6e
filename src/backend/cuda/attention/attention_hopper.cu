/* Attention on Hopper, with a block that stays on each multiprocessor.
 *
 * One thread has the TMA unit bring queries, and fill a ring with tiles of keys and values. Up to
 * three warpgroups take 64 queries each through those tiles. The exponentials take as long as the
 * products, so both run at once: a warpgroup weighs one tile's scores while the tensor cores add
 * the values of the tile before, and the warpgroups take turns at the tensor cores.
 *
 * Tiles are taken from the last to the first, so that only the one that starts can be short. */
#include <numeric>

#include "backend/cuda/attention/attention.cuh"
#include "backend/cuda/attention/wgmma.cuh"

extern "C" {
#include "backend/cuda/device/launch.h"
}

namespace {

constexpr int group_warps = 4;
constexpr int group_threads = group_warps * warp_threads;
constexpr int head_axes = MappedTensor::most_axes - 2;

/* Registers allow no more. */
template <int Size, bool HasMask> constexpr int most_groups = Size > 64 || HasMask ? 2 : 3;

struct HopperAttention : Attention {
    using Attention::Attention;

    CUtensorMap maps[mask]; /* of the queries, keys and values */
    bool is_broadcast[mask][head_axes];
    int groups;
    int key_tiles;
    uint32_t items; /* each the queries of one block in one head */
    float margin;   /* by which a score may exceed the one that its weight is measured against */
};

template <int Size> struct AttentionBuffers {
    static constexpr int groups = most_groups<Size, false>;
    static constexpr int stage_count = 512 / Size;

    Boxes<Size, tile_keys> stages[stage_count];
    Boxes<Size, group_queries> queries[2][groups];
    uint4 results[groups * group_warps][16][Size / 8 + 1];

    static constexpr size_t barrier_bytes = 2 * (stage_count + 2) * sizeof(uint64_t);
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

template <int Size> struct HopperShared : AttentionBuffers<Size> {
    Barrier filled[AttentionBuffers<Size>::stage_count];
    Barrier emptied[AttentionBuffers<Size>::stage_count];
    Barrier queries_filled[2];
    Barrier queries_emptied[2];
};

/* Fills the ring in the order of use: keys, then keys and the values of the tile before. */
template <int Size> struct AttentionProducer {
    const HopperAttention &job;
    HopperShared<Size> &shared;
    Cursor<AttentionBuffers<Size>::stage_count> at = {};
    int head[head_axes] = {};

    template <int Rows>
    __device__ void start_rows(Boxes<Size, Rows> &to, Attention::Operand operand, Barrier &barrier,
                               int row) const {
        const bool *is_broadcast = job.is_broadcast[operand];
        UNROLLED_FOR(box, Size / box_columns) {
            start_box(to.vectors[box], job.maps[operand], barrier, box * box_columns, row,
                      is_broadcast[0] ? 0 : head[0], is_broadcast[1] ? 0 : head[1],
                      is_broadcast[2] ? 0 : head[2]);
        }
    }

    __device__ void start_tile(Attention::Operand operand, int tile) {
        shared.emptied[at.stage].await(at.lap - 1);
        shared.filled[at.stage].arrive_and_announce(sizeof shared.stages[0]);
        start_rows(shared.stages[at.stage], operand, shared.filled[at.stage], tile * tile_keys);
        at.advance();
    }

    __device__ void start_item(uint32_t item, int round) {
        int first_query = peel(item, job.query_tiles) * job.block_queries;
        UNROLLED_FOR(axis, head_axes) {
            head[axis] = axis < job.heads.rank ? peel(item, job.heads.sizes[axis]) : 0;
        }
        Barrier &filled = shared.queries_filled[round % 2];
        shared.queries_emptied[round % 2].await(round / 2 - 1);
        filled.arrive_and_announce(job.groups * int(sizeof shared.queries[0][0]));
#pragma unroll 1
        for (int group = 0; group < job.groups; group++) {
            start_rows(shared.queries[round % 2][group], Attention::queries, filled,
                       first_query + group * group_queries);
        }
        start_tile(Attention::keys, job.key_tiles - 1);
#pragma unroll 1
        for (int tile = job.key_tiles - 1; tile >= 0; tile--) {
            if (tile > 0) {
                start_tile(Attention::keys, tile - 1);
            }
            start_tile(Attention::values, tile);
        }
    }
};

/* The softmax of a thread's two queries, 8 apart, of which it has 2 in every 8 keys. It works on
 * chunks of 32 keys, so that a short tile can leave some out. */
template <typename T, bool HasMask> struct TileSoftmax {
    static constexpr int chunk_keys = 32;
    static constexpr int chunk_scores = chunk_keys / 2;
    static constexpr float log2_e = 1.4426950408889634F;

    const HopperAttention &job;
    const char *mask_rows[2];
    const T *column_mask_rows[2];
    int first_column;
    float highest[2] = {-INFINITY, -INFINITY};
    float totals[2] = {};
    float decays[2];
    bool has_decayed; /* if not, `decays` mean nothing */

    template <typename Element, bool IsShort>
    __device__ void add_mask(Scores &scores, int first_key, int keys) const {
        const Element *const rows[] = {
            reinterpret_cast<const Element *>(mask_rows[0]) + first_key + first_column,
            reinterpret_cast<const Element *>(mask_rows[1]) + first_key + first_column};
        if (job.mask_has_pairs) {
            job.add_mask<IsShort, true>(scores, rows, 1, keys - first_column);
        } else {
            job.add_mask<IsShort, false>(scores, rows, 1, keys - first_column);
        }
    }

    /* The grid of keys has an even width, so a pair of them lies in one row. */
    __device__ void add_summed_mask(Scores &scores, int first_key) const {
        UNROLLED_FOR(fragment, tile_keys / 8) {
            uint32_t row = min(first_key + fragment * 8 + first_column, job.key_count - 2);
            int column = peel(row, job.mask_columns);
            UNROLLED_FOR(half, 2) {
                float down = float(reinterpret_cast<const T *>(mask_rows[half])[row]);
                const Floats<2> across = load<2>(column_mask_rows[half] + column);
                UNROLLED_FOR(part, 2) {
                    float &score = scores[fragment][half * 2 + part];
                    score = job.masked(score * job.scale, down + across[part]);
                }
            }
        }
    }

    template <bool IsShort> __device__ void find_highest(Scores &scores, int chunk, int keys) {
        UNROLLED_FOR(element, chunk_scores) {
            int at = chunk * chunk_scores + element;
            float &score = scores[at / 4][at % 4];
            if (IsShort && at / 4 * 8 + at % 2 >= keys - first_column) {
                score = -INFINITY;
            }
            highest[at / 2 % 2] = fmaxf(highest[at / 2 % 2], score);
        }
    }

    /* While every key is masked, any base will do but an infinite one. */
    __device__ float base_of(float score) const {
        return score == -INFINITY ? 0 : HasMask ? score : __fmul_rn(score, job.scale * log2_e);
    }

    /* Without a mask, the scale rides on the subtraction. A mask may hold the lowest float, which
     * must not be multiplied first. */
    __device__ float weight_of(float score, float base) const {
        return HasMask ? exponential(score - base)
                       : power_of_two(fmaf(score, job.scale * log2_e, -base));
    }

    /* Weights may grow to 256 before their base must follow the highest score. That is rare after
     * the first tile, so most tiles need no exchange among threads, and no shrinking of sums. */
    __device__ bool outgrows(const float (&before)[2]) const {
        return __any_sync(~0U, highest[0] > before[0] + job.margin ||
                                   highest[1] > before[1] + job.margin);
    }

    /* Turns the scores of the first `keys` into weights, and the rest into zeros. Earlier sums must
     * then shrink by `decays`. */
    template <bool IsShort> __device__ void weigh(Scores &scores, int first_key, int keys) {
        if (HasMask && job.matrices[Attention::column_mask].data != nullptr) {
            add_summed_mask(scores, first_key);
        } else if (HasMask && job.mask_is_float) {
            add_mask<float, IsShort>(scores, first_key, keys);
        } else if (HasMask) {
            add_mask<T, IsShort>(scores, first_key, keys);
        }
        const float before[2] = {highest[0], highest[1]};
        UNROLLED_FOR(chunk, tile_keys / chunk_keys) {
            if (!IsShort || chunk * chunk_keys < keys) {
                find_highest<IsShort>(scores, chunk, keys);
            }
        }
        has_decayed = IsShort || outgrows(before);
        if (has_decayed) {
            UNROLLED_FOR(half, 2) {
                highest[half] = highest_among<2>(highest[half]);
                float gap = before[half] == -INFINITY
                                ? -INFINITY
                                : base_of(before[half]) - base_of(highest[half]);
                decays[half] = HasMask ? exponential(gap) : power_of_two(gap);
                totals[half] *= decays[half];
            }
        } else {
            UNROLLED_FOR(half, 2) {
                highest[half] = before[half];
            }
        }
        const float bases[2] = {base_of(highest[0]), base_of(highest[1])};
        UNROLLED_FOR(chunk, tile_keys / chunk_keys) {
            float *part = &scores[0][0] + chunk * chunk_scores;
            if (!IsShort || chunk * chunk_keys < keys) {
                UNROLLED_FOR(at, chunk_scores) {
                    part[at] = weight_of(part[at], bases[at / 2 % 2]);
                    totals[at / 2 % 2] += part[at];
                }
            } else {
                UNROLLED_FOR(at, chunk_scores) {
                    part[at] = 0;
                }
            }
        }
    }
};

/* One warpgroup. */
template <typename T, int Size, bool HasMask> struct AttentionConsumer {
    using Sums = float[Size / 8][4];

    const HopperAttention &job;
    HopperShared<Size> &shared;
    int group;
    int lane = int(threadIdx.x) % warp_threads;
    int warp = int(threadIdx.x) / warp_threads - group_warps;
    Cursor<AttentionBuffers<Size>::stage_count> at = {};

    __device__ void await_turn() const {
        if (job.groups > 1) {
            meet(1 + group, 2 * group_threads);
        }
    }

    __device__ void pass_turn() const {
        if (job.groups > 1) {
            pass_by(group + 1 == job.groups ? 1 : 2 + group, 2 * group_threads);
        }
    }

    __device__ int await_stage() {
        int stage = at.stage;
        shared.filled[stage].await(at.lap);
        at.advance();
        return stage;
    }

    __device__ void release(Barrier &emptied) const {
        if (lane == 0) {
            emptied.arrive();
        }
    }

    /* The assembler would wait for the tensor cores before it takes the exponentials. It does not
     * move that wait above a store, so here is one that depends on them all and never happens. */
    __device__ void compute_now(const float (&totals)[2]) const {
        if (totals[0] + totals[1] < 0) {
            *reinterpret_cast<volatile float *>(shared.results) = 0;
        }
    }

    __device__ static void narrow(Weights &weights, const Scores &scores) {
        UNROLLED_FOR(word, tile_keys / 4) {
            const float *pair = &scores[word / 2][word % 2 * 2];
            weights[word / 4][word % 4] = narrow_pair<T>(pair[0], pair[1]);
        }
        pin(weights);
    }

    __device__ TileSoftmax<T, HasMask> start_softmax(const Head<T> &head) const {
        TileSoftmax<T, HasMask> softmax = {job, {}, {}, lane % 4 * 2};
        UNROLLED_FOR(half, HasMask ? 2 : 0) {
            int query =
                min(head.first_query + warp * 16 + half * 8 + lane / 4, job.query_count - 1);
            softmax.mask_rows[half] =
                job.mask_is_float
                    ? reinterpret_cast<char *>(head.template row<float>(Attention::mask, query))
                    : reinterpret_cast<char *>(head.row(Attention::mask, query));
            softmax.column_mask_rows[half] = head.row(Attention::column_mask, query);
        }
        return softmax;
    }

    __device__ void attend(uint32_t item, const Boxes<Size, group_queries> &queries) {
        TileSoftmax<T, HasMask> softmax = start_softmax(Head<T>(job, item));
        Scores scores = {};
        Weights weights;
        Sums sums = {};
        int first_key = (job.key_tiles - 1) * tile_keys;
        int keys = await_stage();
        pin(scores);
        await_turn();
        start_scores<T>(scores, queries, shared.stages[keys]);
        pass_turn();
        finish_warpgroup(scores);
        release(shared.emptied[keys]);
        softmax.template weigh<true>(scores, first_key, job.key_count - first_key);
        narrow(weights, scores);
        pin(sums);
#pragma unroll 1
        for (first_key -= tile_keys; first_key >= 0; first_key -= tile_keys) {
            keys = await_stage();
            int values = await_stage();
            await_turn();
            start_scores<T>(scores, queries, shared.stages[keys]);
            start_sums<T>(sums, weights, shared.stages[values]);
            pass_turn();
            await_warpgroup<1>();
            pin(scores);
            release(shared.emptied[keys]);
            softmax.template weigh<false>(scores, first_key, tile_keys);
            compute_now(softmax.totals);
            finish_warpgroup(sums);
            pin(scores);
            release(shared.emptied[values]);
            if (softmax.has_decayed) {
                UNROLLED_FOR(element, Size / 2) {
                    sums[element / 4][element % 4] *= softmax.decays[element / 2 % 2];
                }
            }
            narrow(weights, scores);
            pin(sums);
        }
        int values = await_stage();
        start_sums<T>(sums, weights, shared.stages[values]);
        finish_warpgroup(sums);
        release(shared.emptied[values]);
        store_results(Head<T>(job, item), sums, softmax.totals);
    }

    /* For a warpgroup whose queries lie past the last: it only keeps the others going. */
    __device__ void idle() {
#pragma unroll 1
        for (int tile = 0; tile <= job.key_tiles; tile++) {
            release(shared.emptied[await_stage()]);
            if (tile > 0 && tile < job.key_tiles) {
                release(shared.emptied[await_stage()]);
            }
            __syncwarp();
            if (tile < job.key_tiles) {
                await_turn();
                pass_turn();
            }
        }
    }

    /* By way of shared memory, so that each thread stores whole vectors. */
    __device__ void store_results(const Head<T> &head, const Sums &sums,
                                  const float (&totals)[2]) const {
        auto &rows = shared.results[warp];
        UNROLLED_FOR(half, 2) {
            float total = sum_among<2>(totals[half]);
            float share = job.share(total);
            bool clears = job.clears(total);
            UNROLLED_FOR(fragment, Size / 8) {
                const float *pair = &sums[fragment][2 * half];
                store(reinterpret_cast<T *>(&rows[lane / 4 + 8 * half][fragment]) + lane % 4 * 2,
                      clears ? filled<2>(0) : Floats<2>{{pair[0] * share, pair[1] * share}});
            }
        }
        __syncwarp();
        int vector = lane % (Size / 8);
        UNROLLED_FOR(pass, Size / 16) {
            int row = (lane + pass * warp_threads) / (Size / 8);
            int query = head.first_query + warp * 16 + row;
            if (query < job.query_count && vector * 8 < job.width) {
                head.write_vector(query, vector * 8, &rows[row][vector]);
            }
        }
        __syncwarp();
    }

    __device__ void run() {
        if (group + 1 == job.groups) {
            pass_turn();
        }
        int round = 0;
#pragma unroll 1
        for (uint32_t item = blockIdx.x; item < job.items; item += gridDim.x, round++) {
            uint32_t rest = item;
            int first = peel(rest, job.query_tiles) * job.block_queries + group * group_queries;
            shared.queries_filled[round % 2].await(round / 2);
            if (first < job.query_count) {
                attend(item, shared.queries[round % 2][group]);
            } else {
                idle();
            }
            release(shared.queries_emptied[round % 2]);
        }
        if (group == 0) {
            __syncwarp();
            await_turn();
        }
    }
};

template <typename T, int Size, bool HasMask>
__device__ void run_block(const HopperAttention &job) {
    auto &shared = *shared_memory<HopperShared<Size>>();
    if (threadIdx.x == 0) {
        prefetch_tensor_map(job.maps[Attention::queries]);
        prefetch_tensor_map(job.maps[Attention::keys]);
        prefetch_tensor_map(job.maps[Attention::values]);
        UNROLLED_FOR(stage, shared.stage_count) {
            shared.filled[stage].set_up(1);
            shared.emptied[stage].set_up(job.groups * group_warps);
        }
        UNROLLED_FOR(buffer, 2) {
            shared.queries_filled[buffer].set_up(1);
            shared.queries_emptied[buffer].set_up(job.groups * group_warps);
        }
        publish_barriers();
    }
    __syncthreads();
    await_inputs();
    int group = __shfl_sync(~0U, int(threadIdx.x) / group_threads, 0) - 1;
    constexpr bool has_three = most_groups<Size, HasMask> == 3;
    if (group < 0) {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(has_three ? 32 : 40));
        AttentionProducer<Size> producer = {job, shared};
        int round = 0;
#pragma unroll 1
        for (uint32_t item = blockIdx.x; threadIdx.x == 0 && item < job.items; item += gridDim.x) {
            producer.start_item(item, round++);
        }
    } else {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(has_three ? 160 : 232));
        AttentionConsumer<T, Size, HasMask>{job, shared, group}.run();
    }
}

#endif

template <typename T, int Size, bool HasMask>
__global__ void __launch_bounds__((most_groups<Size, HasMask> + 1) * group_threads, 1)
    hopper_attention_kernel(const __grid_constant__ HopperAttention job) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    run_block<T, Size, HasMask>(job);
#endif
}

snug_status map_operand(HopperAttention &job, Attention::Operand operand, int rows, int columns,
                        int box_rows) {
    const Attention::Matrix &matrix = job.matrices[operand];
    constexpr cuuint64_t unused_stride = 16;
    MappedTensor tensor = {matrix.data,
                           MappedTensor::most_axes,
                           {cuuint64_t(columns), cuuint64_t(rows)},
                           {rows > 1 ? cuuint64_t(2 * matrix.row_stride) : unused_stride}};
    for (int axis = 0; axis < head_axes; axis++) {
        int64_t stride = job.heads.strides[axis][operand];
        job.is_broadcast[operand][axis] = stride == 0;
        tensor.sizes[2 + axis] = stride == 0 ? 1 : job.heads.sizes[axis].value;
        tensor.byte_strides[1 + axis] = stride == 0 ? unused_stride : cuuint64_t(2 * stride);
    }
    return encode_tiled_map(job.maps[operand], tensor, box_rows);
}

/* More warpgroups use a multiprocessor better, and fewer reach more multiprocessors. */
int choose_groups(const sn_attend_args &args, int most, int multiprocessors) {
    constexpr int64_t round_times[] = {10, 14, 18};
    int best = 1;
    int64_t least = INT64_MAX;
    for (int groups = 1; groups <= most; groups++) {
        int64_t items = Attention(args, groups * group_queries).blocks();
        int64_t time = sn_divide_up(items, multiprocessors) * round_times[groups - 1];
        if (time < least) {
            least = time;
            best = groups;
        }
    }
    return best;
}

/* A head's last item may be shorter than its others, and all blocks should get their share of
 * those. */
unsigned block_count(const HopperAttention &job, unsigned multiprocessors) {
    unsigned blocks = SN_MIN(job.items, multiprocessors);
    bool is_uneven = sn_divide_up(job.query_count, group_queries) % job.groups != 0;
    while (is_uneven && job.items > 4 * blocks && std::gcd(blocks, job.query_tiles.value) > 1) {
        blocks--;
    }
    return blocks;
}

template <typename T, int Size, bool HasMask>
snug_status attend(snug_stream stream, const sn_attend_args &args) {
    int multiprocessors = sn_cuda_multiprocessors_of(stream);
    int groups = choose_groups(args, most_groups<Size, HasMask>, multiprocessors);
    HopperAttention job(args, groups * group_queries);
    job.groups = groups;
    constexpr float log_of_256 = 5.5F;
    job.margin = HasMask ? log_of_256 : log_of_256 / job.scale;
    job.key_tiles = int(sn_divide_up(job.key_count, tile_keys));
    job.items = uint32_t(job.blocks());
    SN_TRY(map_operand(job, Attention::queries, job.query_count, job.depth, group_queries));
    SN_TRY(map_operand(job, Attention::keys, job.key_count, job.depth, tile_keys));
    SN_TRY(map_operand(job, Attention::values, job.key_count, job.width, tile_keys));
    using Memory = AttentionBuffers<Size>;
    const Grid grid = {dim3(block_count(job, multiprocessors)), dim3((groups + 1) * group_threads),
                       sizeof(Memory) + Memory::barrier_bytes};
    return launch(hopper_attention_kernel<T, Size, HasMask>, grid, stream, job);
}

template <typename T, bool HasMask>
snug_status attend_any_size(snug_stream stream, const sn_attend_args &args) {
    int last = args.output.rank - 1;
    return SN_MAX(args.keys.dims[last], args.values.dims[last]) > 64
               ? attend<T, 128, HasMask>(stream, args)
               : attend<T, 64, HasMask>(stream, args);
}

template <typename T> snug_status attend_any(snug_stream stream, const sn_attend_args &args) {
    return args.mask.dtype == SNUG_DTYPE_NONE ? attend_any_size<T, false>(stream, args)
                                              : attend_any_size<T, true>(stream, args);
}

/* The TMA unit cannot step backwards, or repeat a row. */
bool is_mappable(const sn_tensor &tensor) {
    int rows = tensor.rank - 2;
    for (int axis = 0; axis <= rows; axis++) {
        if (tensor.dims[axis] > 1 && tensor.strides[axis] < (axis == rows ? 1 : 0)) {
            return false;
        }
    }
    return true;
}

/* Otherwise the kernel on mma.sync is faster. Here a short sequence leaves much of a tile empty, a
 * narrow head is padded to 64, and a mask is read with few warps to hide the wait. */
bool is_large_enough(const Attention &job, const Chip &chip) {
    if (job.key_count <= tile_keys / 2 || job.query_count <= group_queries / 2) {
        return false;
    }
    if (job.key_count > 2 * tile_keys || job.matrices[Attention::column_mask].data != nullptr) {
        return true;
    }
    int size = SN_MAX(job.depth, job.width);
    int last_keys = job.key_count - tile_keys;
    bool wastes_tile = last_keys > 0 && last_keys <= tile_keys / 4;
    bool is_small = 2 * job.blocks() <= chip.multiprocessors && last_keys <= tile_keys * 3 / 4;
    bool has_mask = job.matrices[Attention::mask].data != nullptr;
    return size > 64 || (size > 32 && !(has_mask && (wastes_tile || is_small)));
}

} // namespace

bool sn_cuda_wgmma_attends(const sn_attend_args *args) {
    const Attention job(*args, group_queries);
    const Attention::Matrix &mask = job.matrices[Attention::mask];
    bool takes_terms = args->column_mask.dtype == SNUG_DTYPE_NONE ||
                       (!job.mask_is_float && !job.column_mask_is_float &&
                        has_vectors(args->column_mask, args->output.rank - 1, 2));
    return sn_dtype_is_half(args->queries.dtype) && takes_terms &&
           sn_cuda_tensor_cores_attend(args) && current_chip().has_warpgroups &&
           is_large_enough(job, current_chip()) && job.heads.rank <= head_axes && job.scale > 0 &&
           (args->mask.dtype == SNUG_DTYPE_NONE || mask.column_stride == 1) &&
           is_mappable(args->queries) && is_mappable(args->keys) && is_mappable(args->values) &&
           can_encode_tensor_maps();
}

snug_status sn_cuda_attend_with_wgmma(snug_stream stream, const sn_attend_args *args) {
    return args->queries.dtype == SNUG_FLOAT16 ? attend_any<__half>(stream, *args)
                                               : attend_any<__nv_bfloat16>(stream, *args);
}
