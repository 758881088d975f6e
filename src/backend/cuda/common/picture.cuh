/* [N, C, H, W] tensors as kernels address them, and a thread's place in one. */
#pragma once

#include "backend/cuda/common/vector_types.cuh"

struct Picture {
    void *data;
    int64_t image_stride;
    int64_t channel_stride;
    int64_t row_stride;
    int64_t column_stride;
    int height;
    int width;

    explicit Picture(const sn_tensor &tensor)
        : data(tensor.data), image_stride(tensor.strides[0]), channel_stride(tensor.strides[1]),
          row_stride(tensor.strides[2]), column_stride(tensor.strides[3]),
          height(int(tensor.dims[2])), width(int(tensor.dims[3])) {
    }

    /* Channel 0 of a pixel. */
    template <typename T> __device__ T *pixel(int64_t image, int y, int x) const {
        return static_cast<T *>(data) + image * image_stride + y * row_stride + x * column_stride;
    }

    __device__ bool has_row(int y) const {
        return uint32_t(y) < uint32_t(height);
    }

    __device__ bool has_column(int x) const {
        return uint32_t(x) < uint32_t(width);
    }
};

struct Place {
    int64_t image;
    int y;
    int x;
    int channel;
};

/* Gives each thread a few channels of a few neighbouring pixels in a row of the output. */
struct Partition {
    int64_t first_image;
    uint32_t items;
    sn_divisor vectors;
    sn_divisor regions;
    sn_divisor rows;

    /* False for a thread past the end. */
    __device__ bool find(int vector_size, int columns, Place &place) const {
        uint32_t item = thread_item();
        place.channel = peel(item, vectors) * vector_size;
        place.x = peel(item, regions) * columns;
        place.y = peel(item, rows);
        place.image = first_image + item;
        return thread_item() < items;
    }

    /* The same for single pixels, with neighbouring threads along a row. */
    __device__ bool find_by_rows(int vector_size, Place &place) const {
        uint32_t item = thread_item();
        place.x = peel(item, regions);
        place.y = peel(item, rows);
        place.channel = peel(item, vectors) * vector_size;
        place.image = first_image + item;
        return thread_item() < items;
    }
};

/* Launches kernel(tiling, job) over as many images at a time as can be numbered. */
template <typename Job>
snug_status launch_over_picture(void (*kernel)(Partition, Job), snug_stream stream,
                                const sn_tensor &output, int vector_size, int columns,
                                const Job &job) {
    Partition partition;
    partition.vectors = sn_divisor_of(sn_divide_up(output.dims[1], vector_size));
    partition.regions = sn_divisor_of(sn_divide_up(output.dims[3], columns));
    partition.rows = sn_divisor_of(output.dims[2]);
    int64_t per_image =
        int64_t(partition.vectors.value) * partition.regions.value * partition.rows.value;
    int64_t most = SN_CUDA_MAX_ITEMS / per_image;
    for (int64_t first = 0; first < output.dims[0]; first += most) {
        partition.first_image = first;
        partition.items = uint32_t(SN_MIN(output.dims[0] - first, most) * per_image);
        SN_TRY(launch(kernel, grid_over(partition.items), stream, partition, job));
    }
    return SNUG_OK;
}
