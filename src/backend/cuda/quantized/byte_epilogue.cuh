/* The epilogue of a layer on bytes. A thread takes eight columns of one row after another from the
 * sums in shared memory, so that the code is not unrolled over the tile and writes whole lines. */
#pragma once

#include "backend/cuda/common/activation.cuh"
#include "backend/cuda/quantized/codes.cuh"

/* `HasVectors` promises that the job has them. */
template <bool IsFp8, bool HasVectors = false> struct ByteEpilogue {
    const ByteJob &job;
    int column; /* counted through all groups */
    int count;  /* of the eight that exist */
    Run scales, bias;
    uint32_t offsets[run_length];

    __device__ ByteEpilogue(const ByteJob &work, int group, int first)
        : job(work), column(group * work.columns + first), count(work.columns - first) {
        UNROLLED_FOR(at, run_length) {
            int own = column + (HasVectors ? at : min(at, count - 1));
            scales[at] = job.scales[own];
            bias[at] = job.bias[own];
            offsets[at] = job.input_zero != nullptr ? job.column_sums[own] : 0;
        }
    }

    /* Call it once, after await_inputs. The constructor reads only weights. */
    __device__ void take_input_coding(int zero) {
        float scale = job.input_scale != nullptr ? *job.input_scale : 1;
        UNROLLED_FOR(at, run_length) {
            scales[at] *= scale;
            offsets[at] *= zero;
        }
    }

    __device__ bool has_vectors() const {
        return HasVectors || job.has_vectors;
    }

    __device__ int64_t locate(const sn_cuda_pixels &pixels, uint32_t row) const {
        if (job.is_flat) {
            return row * pixels.pixel + column;
        }
        const OutputPixel at(job, row);
        return at.image * pixels.image + at.y * pixels.row + at.x * pixels.pixel + column;
    }

    /* A residual of one or two bytes an element is fetched a row ahead of its use. */
    __device__ bool fetches_ahead() const {
        return job.residual.data != nullptr && has_vectors() && job.residual.dtype != SNUG_FLOAT32;
    }

    __device__ uint4 fetch(uint32_t row) const {
        int64_t at = locate(job.residual, row);
        if (!job.residual_grid.is_used) {
            return *reinterpret_cast<const uint4 *>(static_cast<uint16_t *>(job.residual.data) +
                                                    at);
        }
        uint2 codes =
            *reinterpret_cast<const uint2 *>(static_cast<uint8_t *>(job.residual.data) + at);
        return {codes.x, codes.y, 0, 0};
    }

    __device__ void add_residual(Run &values, uint32_t row, uint4 fetched) const {
        Run addend;
        float scale = 1;
        if (!has_vectors()) {
            int64_t first = locate(job.residual, row);
            UNROLLED_FOR(at, run_length) {
                addend[at] = load_one(job, first + min(at, count - 1));
            }
        } else if (job.residual_grid.is_used) {
            addend = decode_run<IsFp8>({fetched.x, fetched.y}, job.residual_grid);
            scale = job.residual_grid.scale;
        } else if (job.residual.dtype == SNUG_FLOAT16) {
            addend = widen_run<__half>(fetched);
        } else if (job.residual.dtype == SNUG_BFLOAT16) {
            addend = widen_run<__nv_bfloat16>(fetched);
        } else {
            addend = load_real_run(job.residual.data, SNUG_FLOAT32, locate(job.residual, row));
        }
        UNROLLED_FOR(at, run_length) {
            values[at] += addend[at] * scale;
        }
    }

    static __device__ __noinline__ float load_one(const ByteJob &job, int64_t at) {
        const void *data = job.residual.data;
        switch (job.residual.dtype) {
        case SNUG_FLOAT32:
            return static_cast<const float *>(data)[at];
        case SNUG_FLOAT16:
            return static_cast<const __half *>(data)[at];
        case SNUG_BFLOAT16:
            return static_cast<const __nv_bfloat16 *>(data)[at];
        default:
            return sn_decode(job.residual_coding, static_cast<const uint8_t *>(data)[at]);
        }
    }

    static __device__ __noinline__ void store_one(void *data, snug_dtype dtype, int64_t at,
                                                  float value) {
        if (dtype == SNUG_FLOAT16) {
            static_cast<__half *>(data)[at] = value;
        } else if (dtype == SNUG_BFLOAT16) {
            static_cast<__nv_bfloat16 *>(data)[at] = value;
        } else {
            static_cast<float *>(data)[at] = value;
        }
    }

    __device__ void write(const Run &values, uint32_t row) const {
        int64_t first = locate(job.output, row);
        if (job.output_grid.is_used) {
            uint2 codes = encode_run<IsFp8>(values, job.output_grid);
            uint8_t *bytes = static_cast<uint8_t *>(job.output.data) + first;
            if (has_vectors()) {
                *reinterpret_cast<uint2 *>(bytes) = codes;
                return;
            }
#pragma unroll 1
            for (int at = 0; at < min(count, run_length); at++) {
                bytes[at] = uint8_t(__byte_perm(codes.x, codes.y, at));
            }
        } else if (has_vectors()) {
            store_real_run(job.output.data, job.output.dtype, first, values);
        } else {
            UNROLLED_FOR(at, run_length) {
                if (at < count) {
                    store_one(job.output.data, job.output.dtype, first + at, values[at]);
                }
            }
        }
    }

    __device__ void finish(uint32_t (&sums)[run_length], int group, uint32_t row,
                           uint4 fetched) const {
        if (!IsFp8 && job.row_sums != nullptr) {
            uint32_t row_sum = job.row_sums[int64_t(group) * job.rows + row];
            UNROLLED_FOR(at, run_length) {
                sums[at] -= job.weight_zeros[column + min(at, count - 1)] * row_sum;
            }
        }
        Run values;
        if (!IsFp8 && job.output.dtype == SNUG_INT32) {
            UNROLLED_FOR(at, run_length) {
                values[at] = __uint_as_float(sums[at] - offsets[at]);
            }
        } else {
            UNROLLED_FOR(at, run_length) {
                float sum = IsFp8 ? __uint_as_float(sums[at]) : float(int(sums[at] - offsets[at]));
                values[at] = sum * scales[at] + bias[at];
            }
        }
        if (job.inner_grid.is_used) {
            const Run steps =
                decode_run<IsFp8>(encode_run<IsFp8>(values, job.inner_grid), job.inner_grid);
            UNROLLED_FOR(at, run_length) {
                values[at] = steps[at] * job.inner_grid.scale;
            }
        }
        if (job.residual.data != nullptr && !job.is_late) {
            add_residual(values, row, fetched);
        }
        activate<__half>(values, job.activation);
        if (job.is_late) {
            add_residual(values, row, fetched);
        }
        write(values, row);
    }
};
