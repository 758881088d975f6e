/* LinearAttention. A warp takes one column of one output head, holds that column of the state in
 * its registers, and goes through the tokens. It loads each token while it works on the one before.
 * Heads that read one state each compute it. */
#include "backend/cuda/common/vector_types.cuh"
#include "backend/cuda/recurrent/linear_attention.h"

namespace {

template <typename T, int N> struct Token {
    T queries[N], keys[N], decays[N];
    T value, beta;
};

__device__ float sum_over_warp(float value) {
    for (int distance = 1; distance < warp_threads; distance *= 2) {
        value += __shfl_xor_sync(~0U, value, distance);
    }
    return value;
}

/* One head of a tensor of [batch, heads, tokens, width]. An absent one reads as zeros. */
template <typename T> struct HeadReader {
    const sn_tensor &tensor;
    const T *data;

    __device__ HeadReader(const sn_tensor &tensor, int sample, int head)
        : tensor(tensor), data(static_cast<const T *>(tensor.data) + sample * tensor.strides[0] +
                               head * tensor.strides[1]) {
    }

    __device__ T at(int64_t token, int place, bool exists) const {
        return exists && sn_is_present(&tensor)
                   ? data[token * tensor.strides[2] + place * tensor.strides[3]]
                   : T(0.0F);
    }
};

/* A lane holds N of the state's rows. */
template <typename T, int N>
__global__ void __launch_bounds__(block_threads)
    linear_attention_kernel(const __grid_constant__ sn_linear_attention_args args) {
    const int64_t *dims = args.output.dims;
    const int lane = int(threadIdx.x % warp_threads);
    const int item = int(thread_item() / warp_threads);
    const int column = item % int(dims[3]);
    const int reader = item / int(dims[3]) % int(dims[1]);
    const int sample = item / int(dims[3]) / int(dims[1]);
    auto head_of = [&](const sn_tensor &tensor) { return reader / int(dims[1] / tensor.dims[1]); };
    const int head = head_of(args.values);
    const bool keeps_state = reader == head * (dims[1] / args.values.dims[1]);
    const HeadReader<T> queries(args.queries, sample, head_of(args.queries));
    const HeadReader<T> keys(args.keys, sample, head_of(args.keys));
    const HeadReader<T> values(args.values, sample, head);
    const HeadReader<T> decays(args.decay, sample, head);
    const int depth = int(args.keys.dims[3]);
    await_inputs();
    if (sample >= dims[0]) {
        return;
    }
    auto load_token = [&](int64_t token) {
        Token<T, N> loaded;
        UNROLLED_FOR(i, N) {
            int row = i * warp_threads + lane;
            loaded.queries[i] = queries.at(token, row, row < depth);
            loaded.keys[i] = keys.at(token, row, row < depth);
            loaded.decays[i] = decays.at(token, row, row < depth);
        }
        loaded.value = values.at(token, column, true);
        loaded.beta = sn_is_present(&args.beta)
                          ? static_cast<const T *>(
                                args.beta.data)[sn_offset_of(&args.beta, sample, token, head, 0)]
                          : T(0.0F);
        return loaded;
    };
    Floats<N> state;
    UNROLLED_FOR(i, N) {
        int row = i * warp_threads + lane;
        state[i] = row < depth ? float(sn_get(&args.first_state, sample, head, row, column)) : 0;
    }
    T *output =
        static_cast<T *>(args.output.data) + sn_offset_of(&args.output, sample, reader, 0, column);
    Token<T, N> next = load_token(0);
    for (int64_t token = 0; token < dims[2]; token++) {
        const Token<T, N> own = next;
        next = load_token(SN_MIN(token + 1, dims[2] - 1));
        float recalled = 0;
        UNROLLED_FOR(i, N) {
            state[i] *= sn_is_present(&args.decay) ? expf(float(own.decays[i])) : 1;
            recalled += state[i] * float(own.keys[i]);
        }
        auto update = float(own.value);
        if (sn_is_present(&args.beta)) {
            update = (update - sum_over_warp(recalled)) * float(own.beta);
        }
        float sum = 0;
        UNROLLED_FOR(i, N) {
            int row = i * warp_threads + lane;
            state[i] += row < depth ? update * float(own.keys[i]) : 0;
            sum += state[i] * float(own.queries[i]);
            if (keeps_state && row < depth && sn_is_present(&args.states)) {
                int64_t at = sn_offset_of(&args.states, sample, token, head, row);
                sn_store_real(&args.states, at + column * args.states.strides[4], state[i]);
            }
        }
        sum = sum_over_warp(sum) * float(args.scale);
        if (lane == 0) {
            output[token * args.output.strides[2]] = T(sum);
        }
    }
    UNROLLED_FOR(i, N) {
        if (int row = i * warp_threads + lane; keeps_state && row < depth) {
            sn_put(&args.last_state, sample, head, row, column, state[i]);
        }
    }
}

} // namespace

snug_status sn_cuda_linear_attention(snug_stream stream, const sn_linear_attention_args *args) {
    const int64_t *dims = args->output.dims;
    return with_real(args->output.dtype, [&](auto real) {
        using T = decltype(real);
        constexpr int most = SN_CUDA_LINEAR_ATTENTION_DEPTH / warp_threads;
        auto kernel = args->keys.dims[3] <= 2 * warp_threads ? linear_attention_kernel<T, 2>
                                                             : linear_attention_kernel<T, most>;
        return launch(kernel, grid_over(dims[0] * dims[1] * dims[3] * warp_threads), stream, *args);
    });
}
