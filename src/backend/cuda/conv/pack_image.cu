/* Converts, pads and regroups a picture in one pass, so that a stem runs on tensor cores. */
#include "backend/cuda/common/vector_types.cuh"
#include "backend/cuda/conv/pack_image.h"

namespace {

struct Packing {
    const void *input;
    void *output;
    int64_t strides[4];
    uint32_t items;
    sn_divisor vectors; /* in an output pixel */
    sn_divisor width;
    sn_divisor height;
    sn_divisor input_channels;
    int input_height;
    int input_width;
    int top;
    int left;
    sn_divisor block;
};

/* A thread writes N channels of one pixel. */
template <typename From, typename To, int N>
__global__ void __launch_bounds__(block_threads) pack_image_kernel(const Packing job) {
    await_inputs();
    uint32_t item = thread_item();
    if (item >= job.items) {
        return;
    }
    int first_channel = peel(item, job.vectors) * N;
    int left = peel(item, job.width) * int(job.block.value) - job.left;
    int top = peel(item, job.height) * int(job.block.value) - job.top;
    const From *image = static_cast<const From *>(job.input) + item * job.strides[0];
    From held[N];
    UNROLLED_FOR(element, N) {
        uint32_t corner = first_channel + element;
        int channel = peel(corner, job.input_channels);
        int x = left + peel(corner, job.block);
        int y = top + int(corner);
        bool inside = corner < job.block.value && uint32_t(y) < uint32_t(job.input_height) &&
                      uint32_t(x) < uint32_t(job.input_width);
        held[element] = From(0.0F);
        if (inside) {
            held[element] =
                image[channel * job.strides[1] + y * job.strides[2] + x * job.strides[3]];
        }
    }
    Floats<N> values;
    UNROLLED_FOR(element, N) {
        values[element] = float(held[element]);
    }
    store(static_cast<To *>(job.output) + int64_t(thread_item()) * N, values);
}

template <typename From, typename To, int N>
snug_status pack_images(snug_stream stream, const sn_cuda_pack_image_args &args) {
    const sn_tensor &input = args.input;
    int64_t per_image = args.height * args.width * args.channels / N;
    if (per_image >= SN_CUDA_MAX_ITEMS || input.dims[2] * input.dims[3] >= SN_CUDA_MAX_ITEMS) {
        return sn_fail(SNUG_UNSUPPORTED, "a picture of %s is too large for the GPU",
                       sn_shape_text(input.rank, input.dims).chars);
    }
    Packing job;
    memcpy(job.strides, input.strides, sizeof job.strides);
    job.vectors = sn_divisor_of(args.channels / N);
    job.width = sn_divisor_of(args.width);
    job.height = sn_divisor_of(args.height);
    job.input_channels = sn_divisor_of(input.dims[1]);
    job.input_height = int(input.dims[2]);
    job.input_width = int(input.dims[3]);
    job.top = int(args.top);
    job.left = int(args.left);
    job.block = sn_divisor_of(args.block);
    int64_t most = SN_CUDA_MAX_ITEMS / per_image;
    for (int64_t first = 0; first < input.dims[0]; first += most) {
        job.input = static_cast<const From *>(input.data) + first * input.strides[0];
        job.output = static_cast<To *>(args.output) + first * per_image * N;
        job.items = uint32_t(SN_MIN(input.dims[0] - first, most) * per_image);
        SN_TRY(launch(pack_image_kernel<From, To, N>, grid_over(job.items), stream, job));
    }
    return SNUG_OK;
}

template <typename From, typename To>
snug_status pack_widest(snug_stream stream, const sn_cuda_pack_image_args &args) {
    if (args.channels % vector_width<To> == 0) {
        return pack_images<From, To, vector_width<To>>(stream, args);
    }
    return args.channels % 4 == 0 ? pack_images<From, To, 4>(stream, args)
                                  : pack_images<From, To, 1>(stream, args);
}

} // namespace

snug_status sn_cuda_pack_image(snug_stream stream, const sn_cuda_pack_image_args *args) {
    return with_real(args->dtype, [&](auto real) {
        using To = decltype(real);
        return args->input.dtype == SNUG_FLOAT32 ? pack_widest<float, To>(stream, *args)
                                                 : pack_widest<To, To>(stream, *args);
    });
}
