/* The whole epilogue in one pass, for GEMMs whose library call cannot apply it. */
#include "backend/cuda/gemm/chain.cuh"
#include "backend/cuda/gemm/separate_epilogue.h"

namespace {

/* A chain's steps are interpreted, which costs less if a thread has several rows. */
template <bool HasChain> constexpr int rows_of_thread = HasChain ? 4 : 1;

template <typename T, int N, bool HasChain>
__global__ void __launch_bounds__(block_threads)
    epilogue_kernel(const __grid_constant__ sn_cuda_epilogue_args args, int64_t first_row,
                    int64_t end_row, sn_divisor vectors_per_row) {
    constexpr int rows = rows_of_thread<HasChain>;
    await_inputs();
    uint32_t item = thread_item();
    int64_t channel = int64_t(peel(item, vectors_per_row)) * N;
    int64_t top = first_row + int64_t(item) * rows;
    if (top >= end_row) {
        return;
    }
    int64_t length = int64_t(vectors_per_row.value) * N;
    T *data = static_cast<T *>(args.data) + channel;
    Words<T, N> gemm[rows];
    Words<T, N> residuals[rows] = {};
    UNROLLED_FOR(turn, rows) {
        int64_t row = SN_MIN(top + turn, end_row - 1);
        gemm[turn] = load_words<N>(data + row * (length + args.gap));
        if (args.residual != nullptr) {
            residuals[turn] = load_words<N>(static_cast<const T *>(args.residual) + channel +
                                            row * (length + args.residual_gap));
        }
    }
    Floats<N> bias = {};
    if (args.bias != nullptr) {
        bias = load_weight<N, T>(args.bias, args.bias_dtype == SNUG_FLOAT32, channel);
    }
    bool is_early = args.residual_use == SN_RESIDUAL_EARLY;
    auto values = ChainState<T, N, rows>::gathered([&](int turn) {
        Floats<N> sums = widen<T, N>(gemm[turn]);
        const Floats<N> addend = widen<T, N>(residuals[turn]);
        UNROLLED_FOR(element, N) {
            sums[element] = sums[element] + bias[element] + (is_early ? addend[element] : 0);
        }
        return sums;
    });
    activate<T>(values, args.activation);
    if constexpr (HasChain) {
        run_chain<T, N>(args.chain, values, residuals, args.affine + channel, int(args.channels));
    } else {
        if (args.affine != nullptr) {
            scale_and_shift(values, load<N>(args.affine + channel),
                            load<N>(args.affine + args.channels + channel));
        }
        join_late(values, widen<T, N>(residuals[0]), args.residual_use);
    }
    UNROLLED_FOR(turn, rows) {
        Floats<N> results;
        UNROLLED_FOR(element, N) {
            results[element] = values[turn * N + element];
        }
        if (top + turn < end_row) {
            store(data + (top + turn) * (length + args.gap), results);
        }
    }
}

} // namespace

snug_status sn_cuda_epilogue(snug_stream stream, const sn_cuda_epilogue_args *args) {
    bool has_rows = args->bias != nullptr || args->affine != nullptr || args->gap != 0 ||
                    args->residual_gap != 0;
    if (has_rows && args->channels > SN_CUDA_MAX_ITEMS) {
        return sn_fail(SNUG_UNSUPPORTED, "a row of %lld channels is too long for the GPU",
                       static_cast<long long>(args->channels));
    }
    int64_t count = args->rows * args->channels;
    int64_t period = has_rows ? args->channels | args->gap | args->residual_gap : count;
    bool wide = is_aligned(args->data) && is_aligned(args->bias) && is_aligned(args->residual) &&
                period * int64_t(snug_dtype_size(args->dtype)) % 16 == 0;
    return with_vector_width(args->dtype, wide, [&](auto real, auto vector_size) {
        using T = decltype(real);
        int64_t vectors_per_row = has_rows ? args->channels / vector_size : 1;
        int64_t rows = count / vector_size / vectors_per_row;
        int64_t most = SN_CUDA_MAX_ITEMS / vectors_per_row;
        bool has_chain = !sn_chain_is_empty(&args->chain);
        if (has_chain && sizeof(T) != 2) {
            return sn_fail(SNUG_UNSUPPORTED, "only 16-bit layers take a chain");
        }
        auto kernel = has_chain ? epilogue_kernel<T, vector_size, sizeof(T) == 2>
                                : epilogue_kernel<T, vector_size, false>;
        for (int64_t first = 0; first < rows; first += most) {
            int64_t end = SN_MIN(first + most, rows);
            int64_t items = sn_divide_up(end - first, has_chain ? rows_of_thread<true> : 1);
            SN_TRY(launch(kernel, grid_over(items * vectors_per_row), stream, *args, first, end,
                          sn_divisor_of(vectors_per_row)));
        }
        return SNUG_OK;
    });
}
