/* The whole epilogue in one pass, for GEMMs whose library call cannot apply it. */
#include "backend/cuda/common/activation.cuh"
#include "backend/cuda/gemm/separate_epilogue.h"

namespace {

template <typename T, int N>
__global__ void __launch_bounds__(block_threads)
    epilogue_kernel(const sn_cuda_epilogue_args args, int64_t first_row, uint32_t count,
                    sn_divisor vectors_per_row) {
    await_inputs();
    uint32_t item = thread_item();
    if (item >= count) {
        return;
    }
    int64_t channel = int64_t(peel(item, vectors_per_row)) * N;
    int64_t row = first_row + item;
    int64_t at = row * vectors_per_row.value * N + channel;
    T *data = static_cast<T *>(args.data) + at + row * args.gap;
    Words<T, N> gemm = load_words<N>(data);
    Words<T, N> residual = {};
    if (args.residual != nullptr) {
        residual =
            load_words<N>(static_cast<const T *>(args.residual) + at + row * args.residual_gap);
    }
    Floats<N> bias = {};
    if (args.bias != nullptr) {
        bias = load_weight<N, T>(args.bias, args.bias_dtype == SNUG_FLOAT32, channel);
    }
    Floats<N> values = widen<T, N>(gemm);
    const Floats<N> addend = widen<T, N>(residual);
    bool is_early = args.residual_use == SN_RESIDUAL_EARLY;
    UNROLLED_FOR(element, N) {
        values[element] = values[element] + bias[element] + (is_early ? addend[element] : 0);
    }
    activate<T>(values, args.activation);
    if (args.affine != nullptr) {
        scale_and_shift(values, load<N>(args.affine + channel),
                        load<N>(args.affine + args.channels + channel));
    }
    join_late(values, addend, args.residual_use);
    store(data, values);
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
        int64_t vectors = count / vector_size;
        int64_t vectors_per_row = has_rows ? args->channels / vector_size : 1;
        int64_t most = SN_CUDA_MAX_ITEMS / vectors_per_row * vectors_per_row;
        for (int64_t first = 0; first < vectors; first += most) {
            auto part = uint32_t(SN_MIN(vectors - first, most));
            SN_TRY(launch(epilogue_kernel<decltype(real), vector_size>, grid_over(part), stream,
                          *args, first / vectors_per_row, part, sn_divisor_of(vectors_per_row)));
        }
        return SNUG_OK;
    });
}
