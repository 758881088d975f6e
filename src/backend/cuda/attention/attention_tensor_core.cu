/* Attention on tensor cores. Each warp keeps 16 queries, their scores and their sums in registers,
 * while later tiles of keys and values arrive in shared memory.
 *
 * Where that would leave the chip idle, the work is spread: a block's warps have the same queries,
 * each takes a quarter of every tile, and their sums are merged at the end. */
#include <initializer_list>

#include "backend/cuda/attention/attention.cuh"
#include "backend/cuda/common/tensor_core.cuh"

namespace {

constexpr int warps = attention_tile / 16;
constexpr int threads = warps * warp_threads;
constexpr int largest_head = 128;

/* Heads are padded with zeros to Size. Another vector keeps rows in different banks. */
template <typename T, int Size> using Row = T[Size + vector_width<T>];

template <typename T, int Size> struct AttentionStage {
    Row<T, Size> keys[attention_tile];
    Row<T, Size> values[attention_tile];
};

template <typename T, int Size, bool IsSpread> struct AttentionShared {
    static constexpr int block_queries = IsSpread ? 16 : attention_tile;
    static constexpr int stage_count = IsSpread ? 5 : 2;

    /* With floats, this makes room for one more block on a multiprocessor. */
    static constexpr bool borrows_stage = sizeof(T) == 4;

    Row<T, Size> own_queries[borrows_stage ? 1 : block_queries];
    union {
        AttentionStage<T, Size> stages[stage_count];
        float4 partial_sums[warps][Size / 8 + 1][warp_threads];
    };

    /* And at last the results. */
    __device__ Row<T, Size> *queries() {
        return borrows_stage ? stages[stage_count - 1].keys : own_queries;
    }
};

template <typename T, int Size, int Rows>
__device__ void start_rows(Row<T, Size> *rows, const Head<T> &head, Attention::Operand operand,
                           int first, int count, int columns) {
    constexpr int vectors = Size / vector_width<T>;
    constexpr int apart = threads / vectors;
    int row = int(threadIdx.x) / vectors;
    int column = int(threadIdx.x) % vectors * vector_width<T>;
    int left = column < columns ? count - first - row : 0;
    const T *from = head.row(operand, first + row) + column;
    UNROLLED_FOR(pass, (Rows + apart - 1) / apart) {
        if (Rows >= apart || row < Rows) {
            start_copy(&rows[row + pass * apart][column], from, pass * apart < left);
        }
        from += apart * head.job.matrices[operand].row_stride;
    }
}

/* Closes a batch of copies, even if there are no more keys. */
template <typename T, int Size>
__device__ void start_stage(AttentionStage<T, Size> &stage, const Head<T> &head, int first_key) {
    const Attention &job = head.job;
    if (first_key < job.key_count) {
        start_rows<T, Size, attention_tile>(stage.keys, head, Attention::keys, first_key,
                                            job.key_count, job.depth);
        start_rows<T, Size, attention_tile>(stage.values, head, Attention::values, first_key,
                                            job.key_count, job.width);
    }
    batch_copies();
}

/* A thread's part of its warp's work: two queries 8 apart, and 2 of every 8 columns. A mask in two
 * terms takes registers that the other kernels cannot spare. */
template <typename T, int Size, bool HasTerms> struct Warp {
    static constexpr int N = vector_width<T>;
    static constexpr int steps = Size / (2 * N); /* of a product over a head */

    const Head<T> &head;
    int first_query;
    Row<T, Size> *own_rows;
    int lane = int(threadIdx.x) % warp_threads;
    uint32_t queries[steps][4];
    float sums[Size / 8][4] = {};
    RunningSoftmax softmax[2] = {};

    __device__ void load_queries() {
        UNROLLED_FOR(step, steps) {
            load_operand<T>(queries[step], &own_rows[lane % 16][(2 * step + lane / 16) * N]);
        }
    }

    template <int Fragments>
    __device__ void score(float (&scores)[Fragments][4], const Row<T, Size> *keys) const {
        UNROLLED_FOR(step, steps) {
            UNROLLED_FOR(pair, Fragments / 2) {
                uint32_t right[4];
                load_operand<T>(
                    right,
                    &keys[pair * 16 + lane / 16 * 8 + lane % 8][(2 * step + lane / 8 % 2) * N]);
                multiply_fragments<T>(scores[2 * pair], queries[step], right[0], right[1]);
                multiply_fragments<T>(scores[2 * pair + 1], queries[step], right[2], right[3]);
            }
        }
    }

    /* Replaces each score by change(score, which of the two queries, key among these). */
    template <int Fragments, typename Change>
    __device__ void update(float (&scores)[Fragments][4], Change change) const {
        UNROLLED_FOR(at, 4 * Fragments) {
            float &score = scores[at / 4][at % 4];
            score = change(score, at / 2 % 2, at / 4 * 8 + lane % 4 * 2 + at % 2);
        }
    }

    template <typename Mask, int Fragments>
    __device__ void add_mask(float (&scores)[Fragments][4], int first_key) const {
        const Attention &job = head.job;
        int key = first_key + lane % 4 * 2;
        auto row = [&](int query) {
            return &head.template at<Mask>(Attention::mask, min(query, job.query_count - 1), key);
        };
        const Mask *const rows[] = {row(first_query + lane / 4), row(first_query + lane / 4 + 8)};
        int64_t stride = job.matrices[Attention::mask].column_stride;
        if (job.mask_has_pairs) {
            job.add_mask<true, true>(scores, rows, 1, job.key_count - key);
        } else {
            job.add_mask<true, false>(scores, rows, stride, job.key_count - key);
        }
    }

    __device__ void raise(int half, float highest) {
        float decay = softmax[half].raise(highest);
        UNROLLED_FOR(fragment, Size / 8) {
            sums[fragment][2 * half] *= decay;
            sums[fragment][2 * half + 1] *= decay;
        }
    }

    template <int Fragments> __device__ void weigh(float (&scores)[Fragments][4], int first_key) {
        if constexpr (HasTerms) {
            update(scores, [&](float score, int half, int key) {
                int query = first_query + lane / 4 + 8 * half;
                return head.job.masked(score * head.job.scale,
                                       head.summed_mask_at(query, first_key + key));
            });
        } else if (head.has_mask() && head.job.mask_is_float) {
            add_mask<float>(scores, first_key);
        } else if (head.has_mask()) {
            add_mask<T>(scores, first_key);
        } else {
            update(scores, [&](float score, int, int) { return score * head.job.scale; });
        }
        int keys = head.job.key_count - first_key;
        if (keys < 8 * Fragments) {
            update(scores,
                   [&](float score, int, int key) { return key < keys ? score : -INFINITY; });
        }
        UNROLLED_FOR(half, 2) {
            float highest = -INFINITY;
            UNROLLED_FOR(fragment, Fragments) {
                highest = fmaxf(highest,
                                fmaxf(scores[fragment][2 * half], scores[fragment][2 * half + 1]));
            }
            raise(half, highest_among<2>(highest));
        }
        update(scores, [&](float score, int half, int) { return softmax[half].weigh(score); });
    }

    template <int Fragments>
    __device__ void add_values(const float (&weights)[Fragments][4], const Row<T, Size> *values) {
        UNROLLED_FOR(group, Fragments / 2) {
            uint32_t left[4];
            UNROLLED_FOR(part, 4) {
                const float *pair = &weights[2 * group + part / 2][part % 2 * 2];
                left[part] = narrow_pair<T>(pair[0], pair[1]);
            }
            UNROLLED_FOR(step, Size / 16) {
                uint32_t right[4];
                load_matrices<true>(right,
                                    &values[group * 16 + lane % 16][step * 16 + lane / 16 * 8]);
                multiply_fragments<T>(sums[2 * step], left, right[0], right[1]);
                multiply_fragments<T>(sums[2 * step + 1], left, right[2], right[3]);
            }
        }
    }

    /* A tf32 product wants keys t and t + 4 of a thread that has the weights of keys 2t and 2t + 1.
     * The order of a sum is free, so the values are taken in that order instead. So is the order of
     * the columns: a vector of four gives one to each of four fragments. */
    template <int Fragments>
    __device__ void add_float_values(const float (&weights)[Fragments][4],
                                     const Row<T, Size> *values) {
        auto rounded = [](float value) { return round_to_tf32(__float_as_uint(value)); };
        UNROLLED_FOR(group, Fragments) {
            const float *own = weights[group];
            const uint32_t left[] = {rounded(own[0]), rounded(own[2]), rounded(own[1]),
                                     rounded(own[3])};
            const Row<T, Size> *pair = &values[group * 8 + lane % 4 * 2];
            UNROLLED_FOR(quad, Size / 32) {
                const Floats<4> first = load<4>(&pair[0][quad * 32 + lane / 4 * 4]);
                const Floats<4> second = load<4>(&pair[1][quad * 32 + lane / 4 * 4]);
                UNROLLED_FOR(part, 4) {
                    multiply_fragments<T>(sums[4 * quad + part], left, rounded(first[part]),
                                          rounded(second[part]));
                }
            }
        }
    }

    /* Takes in some keys, from a row of the stage that begins with `first_key`. */
    template <int Keys>
    __device__ void attend(const AttentionStage<T, Size> &stage, int first_key, int row) {
        float scores[Keys / 8][4] = {};
        score(scores, stage.keys + row);
        weigh(scores, first_key + row);
        if constexpr (sizeof(T) == 4) {
            add_float_values(scores, stage.values + row);
        } else {
            add_values(scores, stage.values + row);
        }
    }

    __device__ void hand_over(float4 (*partial)[warp_threads]) const {
        UNROLLED_FOR(fragment, Size / 8) {
            partial[fragment][lane] = {sums[fragment][0], sums[fragment][1], sums[fragment][2],
                                       sums[fragment][3]};
        }
        partial[Size / 8][lane] = {softmax[0].highest, softmax[1].highest, softmax[0].total,
                                   softmax[1].total};
    }

    __device__ void take_over(const float4 (*partial)[warp_threads]) {
        const Floats<4> state = load<4>(&partial[Size / 8][lane].x);
        float weights[2];
        UNROLLED_FOR(half, 2) {
            raise(half, state[half]);
            weights[half] = exponential(state[half] - softmax[half].base());
            softmax[half].total += weights[half] * state[2 + half];
        }
        UNROLLED_FOR(fragment, Size / 8) {
            const Floats<4> other = load<4>(&partial[fragment][lane].x);
            UNROLLED_FOR(part, 4) {
                sums[fragment][part] += weights[part / 2] * other[part];
            }
        }
    }

    /* By way of shared memory, so that each thread stores whole vectors. */
    __device__ void store_results() const {
        UNROLLED_FOR(half, 2) {
            float total = sum_among<2>(softmax[half].total);
            float share = head.job.share(total);
            bool clears = head.job.clears(total);
            UNROLLED_FOR(fragment, Size / 8) {
                T *row = own_rows[lane / 4 + 8 * half];
                const float *pair = &sums[fragment][2 * half];
                const Floats<2> results =
                    clears ? filled<2>(0) : Floats<2>{{pair[0] * share, pair[1] * share}};
                if constexpr (sizeof(T) == 4) {
                    int first = fragment / 4 * 32 + lane % 4 * 8 + fragment % 4;
                    row[first] = results[0];
                    row[first + 4] = results[1];
                } else {
                    store(&row[fragment * 8 + lane % 4 * 2], results);
                }
            }
        }
        __syncwarp();
        int column = lane % (Size / N) * N;
        UNROLLED_FOR(pass, steps) {
            int row = (lane + pass * warp_threads) / (Size / N);
            if (first_query + row < head.job.query_count && column < head.job.width) {
                head.write_vector(first_query + row, column, &own_rows[row][column]);
            }
        }
    }
};

/* A short last tile is taken 16 keys at a time. */
template <bool IsSpread, typename T, int Size, bool HasTerms>
__device__ void attend_to_stage(Warp<T, Size, HasTerms> &warp, const AttentionStage<T, Size> &stage,
                                int first_key) {
    int keys = min(warp.head.job.key_count - first_key, attention_tile);
    if (!IsSpread && keys > attention_tile / 2) {
        warp.template attend<attention_tile>(stage, first_key, 0);
        return;
    }
#pragma unroll 1
    for (int row = IsSpread ? int(threadIdx.x) / warp_threads * 16 : 0; row < keys;
         row += IsSpread ? attention_tile : 16) {
        warp.template attend<16>(stage, first_key, row);
    }
}

template <typename T, int Size, bool IsSpread, bool HasTerms>
__global__ void __launch_bounds__(threads, Size > 64 || HasTerms ? 2
                                           : sizeof(T) == 4      ? 3
                                                                 : 4)
    attention_kernel(const __grid_constant__ Attention job) {
    using Memory = AttentionShared<T, Size, IsSpread>;
    constexpr int ahead = Memory::stage_count - 1;
    Memory &shared = *shared_memory<Memory>();
    const Head<T> head(job, blockIdx.x);
    int index = int(threadIdx.x) / warp_threads;
    int row = IsSpread ? 0 : index * 16;
    Warp<T, Size, HasTerms> warp = {head, head.first_query + row, shared.queries() + row};
    await_inputs();
    start_rows<T, Size, Memory::block_queries>(shared.queries(), head, Attention::queries,
                                               head.first_query, job.query_count, job.depth);
#pragma unroll 1
    for (int tile = 0; tile < ahead; tile++) {
        start_stage(shared.stages[tile], head, tile * attention_tile);
    }
#pragma unroll 1
    for (int tile = 0; tile * attention_tile < job.key_count; tile++) {
        /* Past this barrier, this stage has arrived and nobody reads the one before any more. */
        finish_batches<ahead - 1>();
        __syncthreads();
        if (tile == 0) {
            warp.load_queries();
            if (Memory::borrows_stage) {
                __syncthreads();
            }
        }
        start_stage(shared.stages[(tile + ahead) % Memory::stage_count], head,
                    (tile + ahead) * attention_tile);
        if (warp.first_query < job.query_count) {
            attend_to_stage<IsSpread>(warp, shared.stages[tile % Memory::stage_count],
                                      tile * attention_tile);
        }
    }
    if constexpr (IsSpread) {
        __syncthreads();
        warp.hand_over(shared.partial_sums[index]);
        __syncthreads();
        if (index > 0) {
            return;
        }
#pragma unroll 1
        for (int other = 1; other < warps; other++) {
            warp.take_over(shared.partial_sums[other]);
        }
    }
    if (Memory::borrows_stage) {
        __syncthreads();
    }
    __syncwarp();
    warp.store_results();
}

template <typename T, int Size, bool IsSpread, bool HasTerms = false>
snug_status attend(snug_stream stream, const sn_attend_args &args) {
    using Memory = AttentionShared<T, Size, IsSpread>;
    const Attention job(args, Memory::block_queries);
    const Grid grid = {dim3(unsigned(job.blocks())), dim3(threads), sizeof(Memory)};
    return launch(attention_kernel<T, Size, IsSpread, HasTerms>, grid, stream, job);
}

template <typename T> snug_status attend_any_size(snug_stream stream, const sn_attend_args &args) {
    const Attention job(args, 16);
    int size = SN_MAX(job.depth, job.width);
    if (args.column_mask.dtype != SNUG_DTYPE_NONE) {
        return size <= 64 ? attend<T, 64, false, true>(stream, args)
                          : attend<T, largest_head, false, true>(stream, args);
    }
    if constexpr (sizeof(T) == 2) {
        const Chip chip = current_chip();
        if (size <= 64 && job.blocks() <= 2 * int64_t(chip.multiprocessors) &&
            sizeof(AttentionShared<T, 64, true>) <= size_t(chip.shared_bytes)) {
            return size <= 32 ? attend<T, 32, true>(stream, args)
                              : attend<T, 64, true>(stream, args);
        }
    }
    if (size <= 64) {
        return size <= 32 ? attend<T, 32, false>(stream, args) : attend<T, 64, false>(stream, args);
    }
    return attend<T, largest_head, false>(stream, args);
}

template <typename T> size_t least_shared_bytes(int size) {
    return size > 64 ? sizeof(AttentionShared<T, largest_head, false>)
                     : sizeof(AttentionShared<T, 64, false>);
}

} // namespace

bool sn_cuda_tensor_cores_attend(const sn_attend_args *args) {
    int last = args->output.rank - 1;
    auto length = int(16 / snug_dtype_size(args->queries.dtype));
    for (const sn_tensor *tensor : {&args->output, &args->queries, &args->keys, &args->values}) {
        if (!has_vectors(*tensor, last, length) || tensor->dims[last] > largest_head) {
            return false;
        }
    }
    int size = int(SN_MAX(args->keys.dims[last], args->values.dims[last]));
    size_t needed = sn_dtype_is_half(args->queries.dtype) ? least_shared_bytes<__half>(size)
                                                          : least_shared_bytes<float>(size);
    return needed <= size_t(current_chip().shared_bytes);
}

snug_status sn_cuda_attend_on_tensor_cores(snug_stream stream, const sn_attend_args *args) {
    return with_real(args->queries.dtype,
                     [&](auto real) { return attend_any_size<decltype(real)>(stream, *args); });
}
