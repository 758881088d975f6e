/* Pad and Tile, in wide units where the innermost axis is left as it is. */
#include "backend/cuda/common/walk.cuh"
#include "backend/cuda/movement/pad.h"

namespace {

/* Sizes and strides count units. Axes are listed innermost first. */
struct Padding {
    void *output;
    const void *input;
    const uint8_t *fill;
    int element_size;
    sn_pad_mode mode;
    uint32_t items;
    int rank;
    struct {
        sn_divisor size;
        int input_size;
        int before;
        int64_t output_stride;
        int64_t input_stride;
    } axes[SN_MAX_RANK];
};

template <typename Unit> __device__ Unit filling(const Padding &job) {
    Unit unit = {};
    if (job.fill != nullptr) {
        uint8_t bytes[sizeof unit];
#pragma unroll
        for (int at = 0; at < int(sizeof unit); at++) {
            bytes[at] = job.fill[at & (job.element_size - 1)];
        }
        memcpy(&unit, bytes, sizeof unit);
    }
    return unit;
}

template <typename Unit>
__global__ void __launch_bounds__(block_threads) pad_kernel(const __grid_constant__ Padding job) {
    uint32_t item = thread_item();
    int64_t to = 0;
    int64_t from = 0;
    bool is_filled = false;
#pragma unroll 1
    for (int index = 0; index < job.rank; index++) {
        const auto &axis = job.axes[index];
        int coordinate = peel(item, axis.size);
        int position = coordinate - axis.before;
        bool outside = position < 0 || position >= axis.input_size;
        if (outside && job.mode != SN_PAD_CONSTANT) {
            position = int(sn_pad_source(job.mode, position, axis.input_size));
        }
        is_filled |= outside && job.mode == SN_PAD_CONSTANT;
        to += coordinate * axis.output_stride;
        from += position * axis.input_stride;
    }
    await_inputs();
    if (thread_item() < job.items) {
        static_cast<Unit *>(job.output)[to] =
            is_filled ? filling<Unit>(job) : static_cast<const Unit *>(job.input)[from];
    }
}

} // namespace

snug_status sn_cuda_pad(snug_stream stream, const sn_pad_args *args) {
    int inner = args->output.rank - 1;
    bool is_untouched = inner >= 0 && args->before[inner] == 0 &&
                        args->input.dims[inner] == args->output.dims[inner];
    int vector_size =
        is_untouched ? SN_MIN(elements_in_unit(args->output), elements_in_unit(args->input)) : 1;
    const sn_tensor output = in_units(args->output, vector_size);
    const sn_tensor input = in_units(args->input, vector_size);
    Padding job = {output.data,
                   input.data,
                   static_cast<const uint8_t *>(args->fill.data),
                   int(snug_dtype_size(output.dtype)),
                   args->mode,
                   uint32_t(sn_tensor_count(&output)),
                   output.rank};
    for (int axis = 0; axis <= inner; axis++) {
        job.axes[inner - axis] = {sn_divisor_of(output.dims[axis]), int(input.dims[axis]),
                                  int(args->before[axis]), output.strides[axis],
                                  input.strides[axis]};
    }
    return with_unit(size_t(vector_size) * job.element_size, [&](auto unit) {
        return launch(pad_kernel<decltype(unit)>, grid_over(job.items), stream, job);
    });
}
