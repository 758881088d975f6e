/* Nearest and bilinear resizing of pictures. */
#include "backend/cuda/common/picture.cuh"
#include "backend/cuda/movement/resize.h"

namespace {

/* Channels that a thread takes in turn where they make no vector, to share their coordinates. */
constexpr int planes_per_thread = 8;

struct Resizing {
    Picture output;
    Picture input;
    sn_resize_axis down;
    sn_resize_axis across;
    int channels;
};

/* An infinite neighbour without weight must not count. */
__device__ float blend(float low, float high, float weight) {
    return weight == 0 ? low : (1 - weight) * low + weight * high;
}

/* Where one output pixel comes from. */
template <typename T, bool IsLinear> struct Source {
    const T *corner;
    int64_t below = 0;
    int64_t beside = 0;
    float down_weight = 0;
    float across_weight = 0;

    __device__ Source(const Resizing &job, const Place &place) {
        if constexpr (IsLinear) {
            sn_resize_pair rows = sn_resize_linear(&job.down, place.y);
            sn_resize_pair columns = sn_resize_linear(&job.across, place.x);
            corner = job.input.pixel<T>(place.image, int(rows.low), int(columns.low));
            below = rows.high > rows.low ? job.input.row_stride : 0;
            beside = columns.high > columns.low ? job.input.column_stride : 0;
            down_weight = rows.weight;
            across_weight = columns.weight;
        } else {
            corner = job.input.pixel<T>(place.image, int(sn_resize_nearest(&job.down, place.y)),
                                        int(sn_resize_nearest(&job.across, place.x)));
        }
    }

    template <int N> __device__ Floats<N> read(int64_t offset) const {
        const T *from = corner + offset;
        Floats<N> values = load<N>(from);
        if constexpr (IsLinear) {
            Floats<N> right = load<N>(from + beside);
            Floats<N> lower = load<N>(from + below);
            Floats<N> lower_right = load<N>(from + below + beside);
            UNROLLED_FOR(element, N) {
                values[element] =
                    blend(blend(values[element], right[element], across_weight),
                          blend(lower[element], lower_right[element], across_weight), down_weight);
            }
        }
        return values;
    }
};

template <typename T, bool IsLinear>
__global__ void __launch_bounds__(block_threads)
    resize_vectors_kernel(const Partition partition, const __grid_constant__ Resizing job) {
    constexpr int N = vector_width<T>;
    Place place;
    bool exists = partition.find(N, 1, place);
    const Source<T, IsLinear> source(job, place);
    await_inputs();
    if (exists) {
        store(job.output.pixel<T>(place.image, place.y, place.x) + place.channel,
              source.template read<N>(place.channel));
    }
}

template <typename T, bool IsLinear>
__global__ void __launch_bounds__(block_threads)
    resize_planes_kernel(const Partition partition, const __grid_constant__ Resizing job) {
    Place place;
    bool exists = partition.find_by_rows(planes_per_thread, place);
    const Source<T, IsLinear> source(job, place);
    await_inputs();
    if (!exists) {
        return;
    }
    Floats<1> values[planes_per_thread];
    UNROLLED_FOR(plane, planes_per_thread) {
        int channel = min(place.channel + plane, job.channels - 1);
        values[plane] = source.template read<1>(channel * job.input.channel_stride);
    }
    T *to = job.output.pixel<T>(place.image, place.y, place.x);
    UNROLLED_FOR(plane, planes_per_thread) {
        if (place.channel + plane < job.channels) {
            store(to + (place.channel + plane) * job.output.channel_stride, values[plane]);
        }
    }
}

/* A thread copies one channel, or a vector of them. */
template <typename Unit>
__global__ void __launch_bounds__(block_threads)
    resize_bytes_kernel(const Partition partition, const __grid_constant__ Resizing job) {
    Place place;
    bool exists = sizeof(Unit) > 1 ? partition.find(sizeof(Unit), 1, place)
                                   : partition.find_by_rows(1, place);
    const uint8_t *from = Source<uint8_t, false>(job, place).corner;
    uint8_t *to = job.output.pixel<uint8_t>(place.image, place.y, place.x);
    await_inputs();
    if (exists) {
        *reinterpret_cast<Unit *>(to + place.channel * job.output.channel_stride) =
            *reinterpret_cast<const Unit *>(from + place.channel * job.input.channel_stride);
    }
}

} // namespace

snug_status sn_cuda_resize(snug_stream stream, const sn_resize_args *args) {
    const sn_tensor &output = args->output;
    const Resizing job = {Picture(output), Picture(args->input), args->resizing.axes[2],
                          args->resizing.axes[3], int(output.dims[1])};
    if (snug_dtype_size(output.dtype) == 1) {
        return is_wide(output, 1) && is_wide(args->input, 1)
                   ? launch_over_picture(resize_bytes_kernel<uint4>, stream, output, sizeof(uint4),
                                         1, job)
                   : launch_over_picture(resize_bytes_kernel<uint8_t>, stream, output, 1, 1, job);
    }
    bool is_linear = args->resizing.mode == SN_RESIZE_LINEAR;
    return with_real(output.dtype, [&](auto real) {
        using T = decltype(real);
        if (is_wide(output, 1) && is_wide(args->input, 1)) {
            return launch_over_picture(is_linear ? resize_vectors_kernel<T, true>
                                                 : resize_vectors_kernel<T, false>,
                                       stream, output, vector_width<T>, 1, job);
        }
        return launch_over_picture(is_linear ? resize_planes_kernel<T, true>
                                             : resize_planes_kernel<T, false>,
                                   stream, output, planes_per_thread, 1, job);
    });
}
