/* Depthwise convolution with channels innermost, in float32 arithmetic. */
#include "backend/cuda/conv/depthwise.cuh"

namespace {

/* Pixels that a thread computes side by side, sharing its loads and conversions among them. */
constexpr int region_columns = 4;

/* With fewer tiles than this for each multiprocessor, a thread per pixel finishes sooner. */
constexpr int regions_to_fill = 128;

template <int N, typename T> __device__ Words<T, N> load_if(bool inside, const T *from) {
    Words<T, N> words = {};
    if (inside) {
        words = load_words<N>(from);
    }
    return words;
}

template <int N>
__device__ void multiply_add(Floats<N> &sums, const Floats<N> &a, const Floats<N> &b) {
    UNROLLED_FOR(element, N) {
        sums[element] = fmaf(a[element], b[element], sums[element]);
    }
}

/* For square windows without dilation across. */
template <typename T, int Size, int Stride>
__global__ void __launch_bounds__(block_threads, 2)
    depthwise_region_kernel(const Partition partition, const Depthwise job) {
    constexpr int N = vector_width<T>;
    constexpr int span = (region_columns - 1) * Stride + Size;
    Place place;
    bool exists = partition.find(N, region_columns, place);
    await_inputs();
    if (!exists) {
        return;
    }
    int top = place.y * job.window.strides[0] - job.window.pads_begin[0];
    int left = place.x * Stride - job.window.pads_begin[1];
    Floats<N> sums[region_columns];
    UNROLLED_FOR(column, region_columns) {
        sums[column] = load<N>(job.bias + place.channel);
    }
#pragma unroll(Size == 3 ? 3 : 1)
    for (int row = 0; row < Size; row++) {
        int y = top + row * job.window.dilations[0];
        const T *pixels = job.input.pixel<T>(place.image, y, left) + place.channel;
        const T *taps =
            static_cast<const T *>(job.weights) + row * Size * job.channels + place.channel;
        Words<T, N> held[span];
        UNROLLED_FOR(at, span) {
            held[at] = load_if<N>(job.input.has_row(y) && job.input.has_column(left + at),
                                  pixels + at * job.input.column_stride);
        }
        UNROLLED_FOR(tap, Size) {
            Floats<N> weights = load<N>(taps + tap * job.channels);
            UNROLLED_FOR(column, region_columns) {
                multiply_add(sums[column], widen<T, N>(held[column * Stride + tap]), weights);
            }
        }
    }
    UNROLLED_FOR(column, region_columns) {
        if (job.output.has_column(place.x + column)) {
            job.finish<T>({place.image, place.y, place.x + column, place.channel}, sums[column]);
        }
    }
}

/* A thread per pixel. With a Size, the window is that square, and its loads overlap. */
template <typename T, int N, int Size>
__global__ void __launch_bounds__(block_threads)
    depthwise_pixel_kernel(const Partition partition, const Depthwise job) {
    Place place;
    bool exists = partition.find(N, 1, place);
    await_inputs();
    if (!exists) {
        return;
    }
    const sn_cuda_window &window = job.window;
    int rows = Size > 0 ? Size : window.kernel[0];
    int columns = Size > 0 ? Size : window.kernel[1];
    int top = place.y * window.strides[0] - window.pads_begin[0];
    int left = place.x * window.strides[1] - window.pads_begin[1];
    const T *taps = static_cast<const T *>(job.weights) + place.channel;
    Floats<N> sums = load<N>(job.bias + place.channel);
#pragma unroll(Size > 0 ? Size : 1)
    for (int row = 0; row < rows; row++) {
        int y = top + row * window.dilations[0];
#pragma unroll(Size > 0 ? Size : 3)
        for (int column = 0; column < columns; column++) {
            int x = left + column * window.dilations[1];
            Words<T, N> pixel = load_if<N>(job.input.has_row(y) && job.input.has_column(x),
                                           job.input.pixel<T>(place.image, y, x) + place.channel);
            multiply_add(sums, widen<T, N>(pixel), load<N>(taps));
            taps += job.channels;
        }
    }
    job.finish<T>(place, sums);
}

using Kernel = void (*)(Partition, Depthwise);

/* The side of a square window, or 0. */
int square_size(const sn_cuda_window &window) {
    return window.kernel[0] == window.kernel[1] ? window.kernel[0] : 0;
}

/* NULL if there is none for this window. */
template <typename T> Kernel region_kernel_for(const sn_cuda_window &window) {
    int stride = window.dilations[1] == 1 ? window.strides[1] : 0;
    int size = square_size(window);
    if (size == 3 && (stride == 1 || stride == 2)) {
        return stride == 1 ? depthwise_region_kernel<T, 3, 1> : depthwise_region_kernel<T, 3, 2>;
    }
    if (size == 5 && (stride == 1 || stride == 2)) {
        return stride == 1 ? depthwise_region_kernel<T, 5, 1> : depthwise_region_kernel<T, 5, 2>;
    }
    return size == 7 && stride == 1 ? depthwise_region_kernel<T, 7, 1> : nullptr;
}

template <typename T> Kernel four_channel_kernel_for(const sn_cuda_window &window) {
    switch (square_size(window)) {
    case 3:
        return depthwise_pixel_kernel<T, 4, 3>;
    case 5:
        return depthwise_pixel_kernel<T, 4, 5>;
    case 7:
        return depthwise_pixel_kernel<T, 4, 7>;
    default:
        return depthwise_pixel_kernel<T, 4, 0>;
    }
}

template <typename T> snug_status convolve(snug_stream stream, const sn_cuda_depthwise_job &job) {
    const sn_tensor &output = job.output;
    const Depthwise arguments(job);
    auto all_have_vectors = [&](int vector_size) {
        return has_vectors(output, 1, vector_size) && has_vectors(job.input, 1, vector_size) &&
               has_vectors(job.residual, 1, vector_size);
    };
    Kernel by_regions = nullptr;
    if constexpr (sizeof(T) == 4) {
        by_regions = region_kernel_for<T>(job.window);
    }
    int64_t regions = sn_tensor_count(&output) / (vector_width<T> * region_columns);
    if (by_regions != nullptr && all_have_vectors(vector_width<T>) &&
        regions >= int64_t(regions_to_fill) * current_chip().multiprocessors) {
        return launch_over_picture(by_regions, stream, output, vector_width<T>, region_columns,
                                   arguments);
    }
    if (all_have_vectors(4)) {
        return launch_over_picture(four_channel_kernel_for<T>(job.window), stream, output, 4, 1,
                                   arguments);
    }
    Kernel narrow = square_size(job.window) == 3 ? depthwise_pixel_kernel<T, 1, 3>
                                                 : depthwise_pixel_kernel<T, 1, 0>;
    return launch_over_picture(narrow, stream, output, 1, 1, arguments);
}

} // namespace

snug_status sn_cuda_depthwise(snug_stream stream, const sn_cuda_depthwise_job *job) {
    if (sn_cuda_tensor_cores_take_depthwise(job)) {
        return sn_cuda_depthwise_on_tensor_cores(stream, job);
    }
    return with_real(job->output.dtype,
                     [&](auto real) { return convolve<decltype(real)>(stream, *job); });
}
