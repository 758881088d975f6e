/* Attention on tensor cores. Each warp keeps 16 queries, their scores and their sums in registers,
 * while the next tile of keys and values arrives in shared memory. */
#include <initializer_list>

#include "backend/cuda/kernels/attention.cuh"
#include "backend/cuda/kernels/tensor_core.cuh"

namespace {

constexpr int threads = attention_tile / 16 * warp_threads;
constexpr int key_groups = attention_tile / 16;
constexpr int largest_head = 128;

/* Heads are padded with zeros to Size. Another vector keeps rows in different banks. */
template <typename T, int Size> struct Stage {
    T keys[attention_tile][Size + 8];
    T values[attention_tile][Size + 8];
};

template <typename T, int Size>
__device__ void start_tile(T (*tile)[Size + 8], const Head<T> &head, Attention::Operand operand,
                           int first_key, int columns) {
    constexpr int vectors = Size / 8;
    int column = int(threadIdx.x) % vectors * 8;
    EACH_LANE(pass, attention_tile * vectors / threads) {
        int row = int(threadIdx.x) / vectors + pass * (threads / vectors);
        bool exists = first_key + row < head.job.key_count && column < columns;
        const T *from = exists ? head.row(operand, first_key + row) + column : head.row(operand, 0);
        start_copy(&tile[row][column], from, exists);
    }
}

template <typename T, int Size>
__device__ void start_stage(Stage<T, Size> &stage, const Head<T> &head, int first_key) {
    start_tile<T, Size>(stage.keys, head, Attention::keys, first_key, head.job.depth);
    start_tile<T, Size>(stage.values, head, Attention::values, first_key, head.job.width);
}

/* A thread's part of its warp's work: two queries 8 apart, and 2 of every 8 columns. */
template <typename T, int Size> struct Warp {
    const Head<T> &head;
    int lane = int(threadIdx.x) % warp_threads;
    int query = head.first_query + int(threadIdx.x) / warp_threads * 16 + lane / 4;
    int column = lane % 4 * 2;
    uint32_t queries[Size / 16][4] = {};
    float sums[Size / 8][4] = {};
    RunningSoftmax softmax[2] = {};

    using Scores = float[2 * key_groups][4];

    __device__ bool has_queries() const {
        return query - lane / 4 < head.job.query_count;
    }

    __device__ void load_queries() {
        EACH_LANE(step, Size / 16) {
            EACH_LANE(part, 4) {
                int row = query + part % 2 * 8;
                int at = step * 16 + part / 2 * 8 + column;
                if (row < head.job.query_count && at < head.job.depth) {
                    queries[step][part] =
                        load_words<2>(head.row(Attention::queries, row) + at).lanes[0];
                }
            }
        }
    }

    __device__ void score(Scores &scores, const Stage<T, Size> &stage, int keys) const {
        EACH_LANE(group, key_groups) {
            if (group * 16 >= keys) {
                break;
            }
            const T *row = stage.keys[group * 16 + lane / 16 * 8 + lane % 8] + lane / 8 % 2 * 8;
            EACH_LANE(step, Size / 16) {
                uint32_t right[4];
                load_matrices<false>(right, row + step * 16);
                multiply_tiles<T>(scores[2 * group], queries[step], right[0], right[1]);
                multiply_tiles<T>(scores[2 * group + 1], queries[step], right[2], right[3]);
            }
        }
    }

    /* Replaces each score by change(score, which of the two queries, key within the tile). */
    template <typename Change> __device__ void update(Scores &scores, Change change) const {
        EACH_LANE(eighth, 2 * key_groups) {
            EACH_LANE(part, 4) {
                scores[eighth][part] =
                    change(scores[eighth][part], part / 2, eighth * 8 + column + part % 2);
            }
        }
    }

    template <typename Mask> __device__ void add_mask(Scores &scores, int first_key) const {
        update(scores, [&](float score, int half, int key) {
            return score + head.template mask_at<Mask>(query + 8 * half, first_key + key);
        });
    }

    __device__ void weigh(Scores &scores, int first_key, int keys) {
        update(scores, [&](float score, int, int) { return score * head.job.scale; });
        if (head.has_mask() && head.job.mask_is_float) {
            add_mask<float>(scores, first_key);
        } else if (head.has_mask()) {
            add_mask<T>(scores, first_key);
        }
        if (keys < attention_tile) {
            update(scores,
                   [&](float score, int, int key) { return key < keys ? score : -INFINITY; });
        }
        EACH_LANE(half, 2) {
            float highest = -INFINITY;
            EACH_LANE(eighth, 2 * key_groups) {
                highest =
                    fmaxf(highest, fmaxf(scores[eighth][2 * half], scores[eighth][2 * half + 1]));
            }
            float decay = softmax[half].raise(highest_among<2>(highest));
            EACH_LANE(eighth, Size / 8) {
                sums[eighth][2 * half] *= decay;
                sums[eighth][2 * half + 1] *= decay;
            }
        }
        update(scores, [&](float score, int half, int) { return softmax[half].weigh(score); });
    }

    __device__ void add_values(const Scores &weights, const Stage<T, Size> &stage, int keys) {
        EACH_LANE(group, key_groups) {
            if (group * 16 >= keys) {
                break;
            }
            uint32_t left[4];
            EACH_LANE(part, 4) {
                const float *pair = &weights[2 * group + part / 2][part % 2 * 2];
                left[part] = narrow_pair<T>(pair[0], pair[1]);
            }
            const T *row = stage.values[group * 16 + lane % 16] + lane / 16 * 8;
            EACH_LANE(step, Size / 16) {
                uint32_t right[4];
                load_matrices<true>(right, row + step * 16);
                multiply_tiles<T>(sums[2 * step], left, right[0], right[1]);
                multiply_tiles<T>(sums[2 * step + 1], left, right[2], right[3]);
            }
        }
    }

    __device__ void store_results() const {
        EACH_LANE(half, 2) {
            float share = head.job.share(sum_among<2>(softmax[half].total));
            int row = query + 8 * half;
            EACH_LANE(eighth, Size / 8) {
                const float *pair = &sums[eighth][2 * half];
                if (row < head.job.query_count && eighth * 8 < head.job.width) {
                    store(head.row(Attention::output, row) + eighth * 8 + column,
                          Floats<2>{{pair[0] * share, pair[1] * share}});
                }
            }
        }
    }
};

template <typename T, int Size>
__global__ void __launch_bounds__(threads, Size > 64 ? 2 : 4)
    attention_kernel(const __grid_constant__ Attention job) {
    auto *stages = shared_memory<Stage<T, Size>>();
    const Head<T> head(job, blockIdx.x);
    Warp<T, Size> warp = {head};
    await_inputs();
    start_stage(stages[0], head, 0);
    warp.load_queries();
    for (int first = 0, turn = 0; first < job.key_count; first += attention_tile, turn ^= 1) {
        /* Past this barrier, one stage has arrived and nobody reads the other any more. */
        finish_copies();
        __syncthreads();
        int keys = job.key_count - first;
        if (keys > attention_tile) {
            start_stage(stages[turn ^ 1], head, first + attention_tile);
        }
        if (warp.has_queries()) {
            typename Warp<T, Size>::Scores scores = {};
            warp.score(scores, stages[turn], keys);
            warp.weigh(scores, first, keys);
            warp.add_values(scores, stages[turn], keys);
        }
    }
    warp.store_results();
}

template <typename T, int Size> snug_status attend(snug_stream stream, const Attention &job) {
    const Grid grid = {dim3(unsigned(job.blocks())), dim3(threads), 2 * sizeof(Stage<T, Size>)};
    return launch(attention_kernel<T, Size>, grid, stream, job);
}

template <typename T> snug_status attend_any_size(snug_stream stream, const Attention &job) {
    int size = SN_MAX(job.depth, job.width);
    if (size <= 32) {
        return attend<T, 32>(stream, job);
    }
    return size <= 64 ? attend<T, 64>(stream, job) : attend<T, largest_head>(stream, job);
}

} // namespace

bool sn_cuda_tensor_cores_attend(const sn_attend_args *args) {
    int last = args->output.rank - 1;
    for (const sn_tensor *tensor : {&args->output, &args->queries, &args->keys, &args->values}) {
        if (!is_wide(*tensor, last) || tensor->dims[last] > largest_head) {
            return false;
        }
    }
    return sn_dtype_is_half(args->output.dtype);
}

snug_status sn_cuda_attend_on_tensor_cores(snug_stream stream, const sn_attend_args *args) {
    const Attention job(*args);
    return args->output.dtype == SNUG_FLOAT16 ? attend_any_size<__half>(stream, job)
                                              : attend_any_size<__nv_bfloat16>(stream, job);
}
