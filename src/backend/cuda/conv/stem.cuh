/* How the kernels of stems read a picture and write their result. */
#pragma once

#include "backend/cuda/common/picture.cuh"
#include "backend/cuda/conv/stem.h"
#include "backend/cuda/quantized/codes.cuh"

/* A pixel as it is kept in shared memory. */
template <typename T, typename From>
__device__ inline uint2 narrow_pixel(const From (&pixel)[SN_STEM_CHANNELS]) {
    return {narrow_pair<T>(float(pixel[0]), float(pixel[1])),
            narrow_pair<T>(float(pixel[2]), float(pixel[3]))};
}

template <typename T> __device__ inline uint4 narrow_run(const Run &values) {
    return {narrow_pair<T>(values[0], values[1]), narrow_pair<T>(values[2], values[3]),
            narrow_pair<T>(values[4], values[5]), narrow_pair<T>(values[6], values[7])};
}

/* Takes runs of eight channels, as 16-bit reals or as codes. Its strides count bytes. */
struct StemOutput : Picture {
    ByteGrid grid;
    bool is_fp8;
    bool is_aligned; /* a slice of a concatenation may not be */
    int element_size;

    explicit StemOutput(const sn_cuda_stem_job &job)
        : Picture(job.output), grid(grid_of(job.coding)),
          is_fp8(job.coding.format == SN_FORMAT_FP8),
          is_aligned(has_vectors(job.output, 1, run_length)),
          element_size(int(snug_dtype_size(job.output.dtype))) {
        image_stride *= element_size;
        row_stride *= element_size;
        column_stride *= element_size;
    }

    __device__ char *at(int64_t image, int y, int x, int channel) const {
        return pixel<char>(image, y, x) + channel * element_size;
    }

    __device__ uint4 encode(const Run &values) const {
        uint2 codes = is_fp8 ? encode_run<true>(values, grid) : encode_run<false>(values, grid);
        return {codes.x, codes.y, 0, 0};
    }

    /* Writes those of the runs that exist. */
    template <int Count>
    __device__ void write(const uint4 (&runs)[Count], char *const (&places)[Count],
                          const bool (&exists)[Count]) const {
        auto write_each = [&](auto write_one) {
            UNROLLED_FOR(run, Count) {
                if (exists[run]) {
                    write_one(places[run], runs[run]);
                }
            }
        };
        if (!is_aligned) {
            write_each([&](char *to, uint4 bits) {
#pragma unroll 1
                for (int byte = 0; byte < run_length * element_size; byte++) {
                    to[byte] = char(bits.x);
                    bits = {__funnelshift_r(bits.x, bits.y, 8), __funnelshift_r(bits.y, bits.z, 8),
                            __funnelshift_r(bits.z, bits.w, 8), bits.w >> 8};
                }
            });
        } else if (grid.is_used) {
            write_each([](char *to, uint4 bits) {
                *reinterpret_cast<uint2 *>(to) = {bits.x, bits.y};
            });
        } else {
            write_each([](char *to, uint4 bits) { *reinterpret_cast<uint4 *>(to) = bits; });
        }
    }
};
