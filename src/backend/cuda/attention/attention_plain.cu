/* Attention in float32 arithmetic, for any head size and strides. Threads form a square, and each
 * has 4 x 4 of a tile's scores and of its sums. Wider values take a block per tile of columns. */
#include "backend/cuda/attention/attention.cuh"

namespace {

constexpr int side_bits = 4;
constexpr int side = 1 << side_bits;
constexpr int depth_step = attention_tile / 2;
static_assert(side * side == block_threads && side * 4 == attention_tile);

/* Rows are the summed axis. The margin spreads columns over the banks. */
using Row = float[attention_tile + 4];
using Square = float[4][4];

/* Copies depth_step columns of a tile of rows, transposed. What does not exist is zero. */
template <typename T>
__device__ void stage_transposed(Row *tile, const Head<T> &head, Attention::Operand operand,
                                 int first_row, int rows, int first_column) {
    int column = int(threadIdx.x) % depth_step;
    float held[attention_tile * depth_step / block_threads];
    UNROLLED_FOR(pass, int(SN_COUNT_OF(held))) {
        int row = first_row + (int(threadIdx.x) + pass * block_threads) / depth_step;
        bool exists = row < rows && first_column + column < head.job.depth;
        held[pass] = exists ? float(head.at(operand, row, first_column + column)) : 0;
    }
    UNROLLED_FOR(pass, int(SN_COUNT_OF(held))) {
        tile[column][(int(threadIdx.x) + pass * block_threads) / depth_step] = held[pass];
    }
}

template <typename T>
__device__ void stage_values(Row *tile, const Head<T> &head, int first_key, int first_column) {
    int column = int(threadIdx.x) % attention_tile;
#pragma unroll 8
    for (int pass = 0; pass < attention_tile * attention_tile / block_threads; pass++) {
        int row = (int(threadIdx.x) + pass * block_threads) / attention_tile;
        bool exists =
            first_key + row < head.job.key_count && first_column + column < head.job.width;
        tile[row][column] =
            exists ? float(head.at(Attention::values, first_key + row, first_column + column)) : 0;
    }
}

__device__ int own_row() {
    return int(threadIdx.x) / side * 4;
}

__device__ int own_column() {
    return int(threadIdx.x) % side * 4;
}

__device__ void multiply(Square &sums, const Row *left, const Row *right, int count) {
#pragma unroll 8
    for (int step = 0; step < count; step++) {
        Floats<4> a = load<4>(left[step] + own_row());
        Floats<4> b = load<4>(right[step] + own_column());
        UNROLLED_FOR(at, 16) {
            sums[at / 4][at % 4] += a[at / 4] * b[at % 4];
        }
    }
}

template <typename T>
__device__ float final_score(const Head<T> &head, float product, int query, int key) {
    float score = product * head.job.scale;
    if (head.has_column_mask()) {
        score = head.job.masked(score, head.summed_mask_at(query, key));
    } else if (head.has_mask()) {
        score =
            head.job.masked(score, head.job.mask_is_float ? head.template mask_at<float>(query, key)
                                                          : head.template mask_at<T>(query, key));
    }
    return key < head.job.key_count ? score : -INFINITY;
}

/* Turns one query's products into weights, and shrinks its sums to match. */
template <typename T>
__device__ void weigh(const Head<T> &head, RunningSoftmax &softmax, int query, int first_key,
                      float (&scores)[4], float (&sums)[4]) {
    float highest = -INFINITY;
    UNROLLED_FOR(at, 4) {
        scores[at] = final_score(head, scores[at], query, first_key + own_column() + at);
        highest = fmaxf(highest, scores[at]);
    }
    float decay = softmax.raise(highest_among<side_bits>(highest));
    UNROLLED_FOR(at, 4) {
        sums[at] *= decay;
        scores[at] = softmax.weigh(scores[at]);
    }
}

template <typename T>
__global__ void __launch_bounds__(block_threads, 2)
    attention_kernel(const __grid_constant__ Attention job, const sn_divisor column_tiles) {
    /* Holds queries above keys, and then weights. */
    __shared__ __align__(16) Row factors[attention_tile];
    __shared__ __align__(16) Row values[attention_tile];
    uint32_t block = blockIdx.x;
    int first_column = peel(block, column_tiles) * attention_tile;
    const Head<T> head(job, block);
    int query = head.first_query + own_row();
    RunningSoftmax softmax[4];
    Square sums = {};
    await_inputs();
    for (int first_key = 0; first_key < job.key_count; first_key += attention_tile) {
        Square scores = {};
        stage_values(values, head, first_key, first_column);
        for (int at = 0; at < job.depth; at += depth_step) {
            stage_transposed(factors, head, Attention::queries, head.first_query, job.query_count,
                             at);
            stage_transposed(factors + depth_step, head, Attention::keys, first_key, job.key_count,
                             at);
            __syncthreads();
            multiply(scores, factors, factors + depth_step, depth_step);
            __syncthreads();
        }
        UNROLLED_FOR(row, 4) {
            weigh(head, softmax[row], query + row, first_key, scores[row], sums[row]);
        }
        UNROLLED_FOR(at, 4) {
            store(factors[own_column() + at] + own_row(),
                  Floats<4>{{scores[0][at], scores[1][at], scores[2][at], scores[3][at]}});
        }
        __syncthreads();
        multiply(sums, factors, values, min(job.key_count - first_key, attention_tile));
        __syncthreads();
    }
    UNROLLED_FOR(row, 4) {
        float total = sum_among<side_bits>(softmax[row].total);
        float share = job.share(total);
        UNROLLED_FOR(at, 4) {
            int column = first_column + own_column() + at;
            if (query + row < job.query_count && column < job.width) {
                head.write(query + row, column, job.clears(total) ? 0 : sums[row][at] * share);
            }
        }
    }
}

} // namespace

snug_status sn_cuda_attend_plainly(snug_stream stream, const sn_attend_args *args) {
    const Attention job(*args, attention_tile);
    const sn_divisor column_tiles = sn_divisor_of(sn_divide_up(job.width, attention_tile));
    const Grid grid = {dim3(unsigned(job.blocks() * column_tiles.value)), dim3(block_threads)};
    return with_real(args->queries.dtype, [&](auto real) {
        return launch(attention_kernel<decltype(real)>, grid, stream, job, column_tiles);
    });
}
