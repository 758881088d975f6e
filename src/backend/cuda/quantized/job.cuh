/* A layer on bytes in the form that its kernels read quickly. */
#pragma once

#include "backend/cuda/common/tensor_core.cuh"
#include "backend/cuda/quantized/byte_gemm.h"

/* An integer coding in the terms of uint8, or FP8's scale. The bounds count steps from the zero
 * point. */
struct ByteGrid {
    bool is_used;
    float scale, inverse;
    float lowest, highest;
    uint32_t zero;
    uint32_t flip; /* of four bytes */
};

struct ByteJob : sn_cuda_byte_layer {
    uint32_t rows;
    int depth_vectors;
    int64_t group_step; /* from one group's input to the next */
    sn_divisor output_width, output_height;
    sn_divisor vectors_per_tap, kernel_width;
    sn_divisor column_tiles, group_count;
    ByteGrid inner_grid, residual_grid, output_grid;
    const int32_t *row_sums; /* by group and row, where the weights have zero points */
    bool is_packed;          /* the input is one line of pixels, a pixel for each row */
    bool is_flat;            /* the output's pixels lie one stride apart, as do the residual's */
    bool has_vectors;        /* both are aligned runs of eight columns */
};

/* The image, and the output pixel within it, of a row of the GEMM. */
struct OutputPixel {
    uint32_t image;
    int y, x;

    __device__ explicit OutputPixel(uint32_t row) : image(0), y(0), x(int(row)) {
    }

    __device__ OutputPixel(const ByteJob &job, uint32_t row) : image(row) {
        x = peel(image, job.output_width);
        y = peel(image, job.output_height);
    }
};

__device__ inline int input_zero_of(const sn_cuda_byte_layer &job) {
    if (job.input_zero == nullptr) {
        return 0;
    }
    return job.format == SN_FORMAT_INT8 ? *static_cast<const int8_t *>(job.input_zero)
                                        : *static_cast<const uint8_t *>(job.input_zero);
}

/* True if all pixels lie one stride apart. */
inline bool is_flat(const sn_cuda_pixels &pixels) {
    int64_t row = pixels.width * pixels.pixel;
    return (pixels.height <= 1 || pixels.row == row) &&
           (pixels.images <= 1 || pixels.image == pixels.height * row);
}

/* True if every pixel starts on a multiple of `length` elements, or of 16 bytes if that is less. */
inline bool is_aligned(const sn_cuda_pixels &pixels, int length) {
    auto size = int64_t(snug_dtype_size(pixels.dtype));
    int64_t strides = (pixels.images > 1 ? pixels.image : 0) |
                      (pixels.height > 1 ? pixels.row : 0) | (pixels.width > 1 ? pixels.pixel : 0);
    auto bits = reinterpret_cast<uintptr_t>(pixels.data) | uintptr_t(strides * size);
    return bits % SN_MIN(length * size, 16) == 0;
}

/* All but what depends on the kernel, and on whether the windows are packed. */
ByteJob byte_job_of(const sn_cuda_byte_layer &layer);

/* Calls `body` with the format as a constant. */
template <typename Body> snug_status with_format(sn_code_format format, Body body) {
    return format == SN_FORMAT_FP8 ? body(std::integral_constant<sn_code_format, SN_FORMAT_FP8>())
           : format == SN_FORMAT_INT8
               ? body(std::integral_constant<sn_code_format, SN_FORMAT_INT8>())
               : body(std::integral_constant<sn_code_format, SN_FORMAT_UINT8>());
}

/* Writes each window as a row of whole vectors, and makes the job a plain GEMM of those rows. */
snug_status pack_byte_windows(snug_stream stream, ByteJob &job, void *workspace);
