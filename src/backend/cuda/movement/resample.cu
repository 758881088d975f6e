/* Resize in every mode, of up to three spatial axes. A thread works out the weight of each tap
 * once, for several channels. */
#include "backend/cuda/common/volume.cuh"
#include "backend/cuda/movement/resize.h"

namespace {

constexpr int channels_per_thread = 4;

struct Resampling {
    Voxels voxels;
    Volume output;
    Volume input;
    sn_resizing resizing; /* its first three axes are the spatial ones */
};

/* The input's indices that one output index reads along an axis. They may pass the edges. */
struct Taps {
    int first;
    int last;
    float source;
    float shrink; /* below 1, it widens the filter; 0 for a lone tap */
    bool extrapolates;
};

__device__ Taps taps_of(const sn_resizing &resizing, int axis, int index) {
    const sn_resize_axis &along = resizing.axes[axis];
    Taps taps = {0, 0, sn_resize_source(&along, index), 0, false};
    taps.extrapolates =
        resizing.crops && !(taps.source >= 0 && taps.source <= float(along.input - 1));
    if (!along.resized || resizing.mode == SN_RESIZE_NEAREST) {
        taps.first = taps.last = int(sn_resize_nearest(&along, index));
    } else if (!taps.extrapolates) {
        const sn_resize_taps reach = sn_resize_taps_of(&resizing, axis, index);
        taps.first = int(reach.first);
        taps.last = int(reach.last);
        taps.shrink = reach.shrink;
    }
    return taps;
}

__device__ float weight_of(const Resampling &job, int axis, const Taps &taps, int tap) {
    if (job.resizing.exclude_outside && uint32_t(tap) >= uint32_t(job.input.sizes[axis])) {
        return 0;
    }
    float distance = fabsf(float(tap) - taps.source) * taps.shrink;
    if (job.resizing.mode != SN_RESIZE_CUBIC) {
        return 1 - distance;
    }
    float a = job.resizing.cubic_coefficient;
    return distance <= 1 ? (distance - 1) * (((a + 2) * distance - 1) * distance - 1)
                         : a * (distance - 1) * (distance - 2) * (distance - 2);
}

/* A tap past an edge reads the edge. */
__device__ int64_t offset_of(const Volume &input, int axis, int tap) {
    return min(max(tap, 0), input.sizes[axis] - 1) * input.strides[axis];
}

template <typename T>
__device__ Floats<channels_per_thread> blend(const Resampling &job, const Voxel &voxel,
                                             const Taps (&taps)[volume_axes]) {
    const T *planes[channels_per_thread];
    UNROLLED_FOR(turn, channels_per_thread) {
        int channel = voxel.channel + turn * int(job.voxels.channels.value);
        planes[turn] = job.input.plane<T>(voxel.image, min(channel, job.input.channels - 1));
    }
    Floats<channels_per_thread> sums = filled<channels_per_thread>(-0.0F);
    float total = 0;
#pragma unroll 1
    for (int z = taps[0].first; z <= taps[0].last; z++) {
#pragma unroll 1
        for (int y = taps[1].first; y <= taps[1].last; y++) {
            float row_weight = weight_of(job, 0, taps[0], z) * weight_of(job, 1, taps[1], y);
            int64_t row = offset_of(job.input, 0, z) + offset_of(job.input, 1, y);
#pragma unroll 2
            for (int x = taps[2].first; x <= taps[2].last; x++) {
                float weight = row_weight * weight_of(job, 2, taps[2], x);
                int64_t at = row + offset_of(job.input, 2, x);
                total += weight;
                UNROLLED_FOR(turn, channels_per_thread) {
                    float value = float(planes[turn][at]);
                    sums[turn] += weight == 0 ? 0 : weight * value;
                }
            }
        }
    }
    UNROLLED_FOR(turn, channels_per_thread) {
        sums[turn] /= total;
    }
    return sums;
}

template <typename T>
__global__ void __launch_bounds__(block_threads)
    resample_kernel(const __grid_constant__ Resampling job) {
    Voxel voxel;
    bool exists = job.voxels.find(voxel);
    Taps taps[volume_axes];
    bool extrapolates = false;
    UNROLLED_FOR(axis, volume_axes) {
        taps[axis] = taps_of(job.resizing, axis, voxel.at[axis]);
        extrapolates |= taps[axis].extrapolates;
    }
    await_inputs();
    if (!exists) {
        return;
    }
    const Floats<channels_per_thread> values =
        extrapolates ? filled<channels_per_thread>(job.resizing.extrapolation)
                     : blend<T>(job, voxel, taps);
    UNROLLED_FOR(turn, channels_per_thread) {
        int channel = voxel.channel + turn * int(job.voxels.channels.value);
        if (channel < job.output.channels) {
            job.output.plane<T>(voxel.image, channel)[job.output.offset(voxel.at)] =
                T(values[turn]);
        }
    }
}

} // namespace

snug_status sn_cuda_resample(snug_stream stream, const sn_resize_args *args) {
    Resampling job = {Voxels(args->output, channels_per_thread), Volume(args->output),
                      Volume(args->input), args->resizing};
    for (int axis = 0; axis < volume_axes; axis++) {
        int own = axis + args->input.rank - volume_axes;
        job.resizing.axes[axis] = own >= 2 ? args->resizing.axes[own] : sn_resize_axis{1, 1, 1};
    }
    return with_real(args->output.dtype, [&](auto real) {
        return launch(resample_kernel<decltype(real)>, grid_over(job.voxels.items), stream, job);
    });
}
