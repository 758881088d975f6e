/* Tensors of one to three spatial axes, all addressed as [N, C, D, H, W], and a thread's place in
 * one. Every size is below SN_CUDA_MAX_ITEMS / 2. */
#pragma once

#include "backend/cuda/common/vector_types.cuh"

constexpr int volume_axes = 3;

/* Missing spatial axes come first, and have size 1. */
struct Volume {
    void *data;
    int64_t image_stride;
    int64_t channel_stride;
    int64_t strides[volume_axes];
    int channels;
    int sizes[volume_axes];

    explicit Volume(const sn_tensor &tensor)
        : data(tensor.data), image_stride(tensor.strides[0]), channel_stride(tensor.strides[1]),
          channels(int(tensor.dims[1])) {
        for (int axis = 0; axis < volume_axes; axis++) {
            int own = axis + tensor.rank - volume_axes;
            strides[axis] = own >= 2 ? tensor.strides[own] : 0;
            sizes[axis] = own >= 2 ? int(tensor.dims[own]) : 1;
        }
    }

    template <typename T> __device__ T *plane(int image, int channel) const {
        return static_cast<T *>(data) + image * image_stride + channel * channel_stride;
    }

    __device__ int64_t offset(const int (&at)[volume_axes]) const {
        return at[0] * strides[0] + at[1] * strides[1] + at[2] * strides[2];
    }
};

struct Voxel {
    int image;
    int channel;
    int at[volume_axes];
};

/* Gives each thread a voxel of the output, in the order of its memory. A thread that takes several
 * channels has `channel`, and those at multiples of `channels.value` after it. */
struct Voxels {
    uint32_t items;
    bool is_channels_last;
    sn_divisor channels;
    sn_divisor sizes[volume_axes];

    Voxels(const sn_tensor &output, int channels_per_thread) {
        const Volume volume(output);
        is_channels_last = volume.channel_stride == 1;
        channels = sn_divisor_of(sn_divide_up(volume.channels, channels_per_thread));
        items = uint32_t(output.dims[0]) * channels.value;
        for (int axis = 0; axis < volume_axes; axis++) {
            sizes[axis] = sn_divisor_of(volume.sizes[axis]);
            items *= sizes[axis].value;
        }
    }

    /* False for a thread past the end. */
    __device__ bool find(Voxel &voxel) const {
        uint32_t item = thread_item();
        voxel.channel = is_channels_last ? peel(item, channels) : 0;
        UNROLLED_FOR(turn, volume_axes) {
            voxel.at[volume_axes - 1 - turn] = peel(item, sizes[volume_axes - 1 - turn]);
        }
        voxel.channel = is_channels_last ? voxel.channel : peel(item, channels);
        voxel.image = int(item);
        return thread_item() < items;
    }
};
