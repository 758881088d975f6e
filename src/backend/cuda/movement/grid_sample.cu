/* GridSample: a thread for a few channels of each point, which share its taps. */
#include "backend/cuda/common/picture.cuh"
#include "backend/cuda/common/volume.cuh"
#include "backend/cuda/movement/grid_sample.h"

namespace {

/* The pixels that a point reads along one axis; -1 stands for a zero. */
template <int Count> struct GridTaps {
    int64_t pixels[Count];
    float weights[Count];

    __device__ GridTaps(const sn_grid_sample_args &args, int64_t at, int64_t size) {
        double place = sn_grid_place(&args, at, size);
        int64_t first = Count == 1 ? int64_t(rint(place)) : int64_t(floor(place)) - (Count == 4);
        UNROLLED_FOR(tap, Count) {
            pixels[tap] = sn_grid_pixel(&args, first + tap, size);
            weights[tap] = float(sn_grid_weight(Count, fabs(place - double(first + tap))));
        }
    }
};

struct GridSampling {
    sn_grid_sample_args args;
    bool has_wide_input; /* a thread's channels are one aligned vector */
    bool has_wide_output;
};

/* Channels past the last repeat it. */
template <typename T>
__device__ Floats<vector_width<T>> read_channels(const GridSampling &job, const T *pixel,
                                                 int first) {
    constexpr int N = vector_width<T>;
    if (job.has_wide_input) {
        return load<N>(pixel + first);
    }
    const sn_tensor &input = job.args.input;
    Floats<N> values;
    UNROLLED_FOR(element, N) {
        int channel = min(first + element, int(input.dims[1]) - 1);
        values[element] = float(pixel[channel * input.strides[1]]);
    }
    return values;
}

template <typename T, int Taps>
__global__ void __launch_bounds__(block_threads)
    grid_sample_kernel(const Partition partition, const __grid_constant__ GridSampling job) {
    constexpr int N = vector_width<T>;
    const sn_tensor &input = job.args.input;
    const sn_tensor &output = job.args.output;
    Place place;
    bool exists =
        job.has_wide_output ? partition.find(N, 1, place) : partition.find_by_rows(N, place);
    await_inputs();
    if (!exists) {
        return;
    }
    const int64_t *grid = job.args.grid.strides;
    int64_t point = place.image * grid[0] + place.y * grid[1] + place.x * grid[2];
    const GridTaps<Taps> columns(job.args, point, input.dims[3]);
    const GridTaps<Taps> rows(job.args, point + grid[3], input.dims[2]);
    const T *picture = static_cast<const T *>(input.data) + place.image * input.strides[0];
    Floats<N> sums = filled<N>(0);
    UNROLLED_FOR(tap, Taps * Taps) {
        int64_t y = rows.pixels[tap / Taps];
        int64_t x = columns.pixels[tap % Taps];
        if (y >= 0 && x >= 0) {
            const T *pixel = picture + y * input.strides[2] + x * input.strides[3];
            const Floats<N> values = read_channels(job, pixel, place.channel);
            float weight = rows.weights[tap / Taps] * columns.weights[tap % Taps];
            UNROLLED_FOR(element, N) {
                sums[element] =
                    Taps == 1 ? values[element] : sums[element] + weight * values[element];
            }
        }
    }
    T *to = static_cast<T *>(output.data) + place.image * output.strides[0] +
            place.channel * output.strides[1] + place.y * output.strides[2] +
            place.x * output.strides[3];
    if (job.has_wide_output) {
        store(to, sums);
        return;
    }
    UNROLLED_FOR(element, N) {
        if (place.channel + element < output.dims[1]) {
            to[element * output.strides[1]] = T(sums[element]);
        }
    }
}

constexpr int volume_channels_per_thread = 4;

template <typename T, int Taps>
__global__ void __launch_bounds__(block_threads)
    grid_sample_volume_kernel(const Voxels voxels, const Volume output, const Volume input,
                              const __grid_constant__ sn_grid_sample_args args) {
    Voxel voxel;
    bool exists = voxels.find(voxel);
    await_inputs();
    if (!exists) {
        return;
    }
    const int64_t *grid = args.grid.strides;
    int64_t point = voxel.image * grid[0] + voxel.at[0] * grid[1] + voxel.at[1] * grid[2] +
                    voxel.at[2] * grid[3];
    const GridTaps<Taps> columns(args, point, input.sizes[2]);
    const GridTaps<Taps> rows(args, point + grid[4], input.sizes[1]);
    const GridTaps<Taps> layers(args, point + 2 * grid[4], input.sizes[0]);
#pragma unroll 1
    for (int channel = voxel.channel; channel < output.channels;
         channel += int(voxels.channels.value)) {
        const T *plane = input.plane<T>(voxel.image, channel);
        float sum = 0;
        UNROLLED_FOR(tap, Taps * Taps * Taps) {
            int z = tap / (Taps * Taps);
            int y = tap / Taps % Taps;
            int x = tap % Taps;
            const int at[] = {int(layers.pixels[z]), int(rows.pixels[y]), int(columns.pixels[x])};
            if ((at[0] | at[1] | at[2]) >= 0) {
                float value = float(plane[input.offset(at)]);
                float weight = layers.weights[z] * rows.weights[y] * columns.weights[x];
                sum = Taps == 1 ? value : sum + weight * value;
            }
        }
        output.plane<T>(voxel.image, channel)[output.offset(voxel.at)] = T(sum);
    }
}

snug_status sample_volumes(snug_stream stream, const sn_grid_sample_args &args) {
    const Voxels voxels(args.output, volume_channels_per_thread);
    return with_real(args.output.dtype, [&](auto real) {
        using T = decltype(real);
        return launch(
            args.tap_bits == 0 ? grid_sample_volume_kernel<T, 1> : grid_sample_volume_kernel<T, 2>,
            grid_over(voxels.items), stream, voxels, Volume(args.output), Volume(args.input), args);
    });
}

} // namespace

snug_status sn_cuda_grid_sample(snug_stream stream, const sn_grid_sample_args *args) {
    if (args->output.rank == 5) {
        return sample_volumes(stream, *args);
    }
    const GridSampling job = {*args, is_wide(args->input, 1), is_wide(args->output, 1)};
    return with_real(args->output.dtype, [&](auto real) {
        using T = decltype(real);
        void (*const kernels[])(Partition, GridSampling) = {
            grid_sample_kernel<T, 1>, grid_sample_kernel<T, 2>, grid_sample_kernel<T, 4>};
        return launch_over_picture(kernels[args->tap_bits], stream, args->output, vector_width<T>,
                                   1, job);
    });
}
