/* The persistent kernel's epilogue, from the sums in registers to a tile in shared memory.
 *
 * The tile has two boxes. Halves fill both, a residual of bytes arrives in the second, and a result
 * of bytes leaves from the first. So nothing is overwritten before its own warp has read it. */
#pragma once

#include <cuda_fp8.h>

#include "backend/cuda/common/activation.cuh"
#include "backend/cuda/quantized/byte_products.cuh"
#include "backend/cuda/quantized/codes.cuh"
#include "backend/cuda/quantized/persistent_job.cuh"

using StagedTile = ByteRow[2][persistent_rows];

/* The scales and then the biases of two neighbouring columns. */
using ColumnPair = float4;

/* A warp's 16 rows by 64 columns. A thread has two columns of two rows in each of 8 fragments. */
template <bool IsFp8> struct BytePatch {
    static constexpr int fragments = 8;
    static constexpr int pairs = 2 * fragments;

    const PersistentByteJob &job;
    StagedTile &staged;
    int first_row;
    int part; /* of the tile's columns */
    int lane = int(threadIdx.x) % warp_threads;
    Floats<2 * pairs> values;

    /* `byte` counts along a swizzled row. */
    template <typename T> __device__ T &place(int box, int pair, int byte) const {
        uint4 *vector = &staged[box][first_row + pair % 2 * 8 + lane / 4][byte / 16 ^ lane / 4];
        return reinterpret_cast<T *>(vector)[byte % 16 / sizeof(T) + lane % 4];
    }

    __device__ uint16_t &codes_at(int box, int pair) const {
        return place<uint16_t>(box, pair, part * 64 + pair / 2 * 8);
    }

    __device__ __half2 &halves_at(int pair) const {
        return place<__half2>(part, pair, pair / 2 * 16);
    }

    template <typename Function> __device__ void apply(Function function) {
        UNROLLED_FOR(element, 2 * pairs) {
            values[element] = function(values[element]);
        }
    }

    template <typename Sum> __device__ void scale(const Sum (*sums)[4], const ColumnPair *terms) {
        UNROLLED_FOR(fragment, fragments) {
            ColumnPair both = terms[(part * fragments + fragment) * 4 + lane % 4];
            UNROLLED_FOR(at, 4) {
                Sum sum = sums[part * fragments + fragment][at];
                float real = IsFp8 ? float(sum) : float(int(sum));
                values[4 * fragment + at] =
                    at % 2 == 0 ? fmaf(real, both.x, both.z) : fmaf(real, both.y, both.w);
            }
        }
    }

    template <typename Read> __device__ void add_pairs(Read read) {
        UNROLLED_FOR(pair, pairs) {
            float2 addend = __half22float2(read(pair));
            values[2 * pair] = fmaf(addend.x, job.residual_gain, values[2 * pair]);
            values[2 * pair + 1] = fmaf(addend.y, job.residual_gain, values[2 * pair + 1]);
        }
    }

    __device__ __half2 widen_codes(uint16_t codes) const {
        if constexpr (IsFp8) {
            return __nv_cvt_fp8x2_to_halfraw2(codes, __NV_E4M3);
        }
        uint32_t bits = __byte_perm(codes ^ job.residual_grid.flip, half_origin_bits, 0x4140);
        __half2 halves;
        memcpy(&halves, &bits, sizeof bits);
        return halves;
    }

    __device__ void add_residual() {
        if (job.residual_grid.is_used) {
            add_pairs([&](int pair) { return widen_codes(codes_at(1, pair)); });
        } else {
            add_pairs([&](int pair) { return halves_at(pair); });
        }
    }

    /* Rounds and saturates. The assembler makes one instruction of the three. */
    template <sn_code_format Format> __device__ void write_codes() {
        UNROLLED_FOR(pair, pairs) {
            float2 both = {values[2 * pair], values[2 * pair + 1]};
            uint32_t codes = 0;
            if constexpr (Format == SN_FORMAT_FP8) {
                codes = __nv_cvt_float2_to_fp8x2(both, __NV_SATFINITE, __NV_E4M3);
            } else if constexpr (Format == SN_FORMAT_INT8) {
                asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, 0;"
                    : "=r"(codes)
                    : "r"(__float2int_rn(both.y)), "r"(__float2int_rn(both.x)));
            } else {
                asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, 0;"
                    : "=r"(codes)
                    : "r"(__float2int_rn(both.y)), "r"(__float2int_rn(both.x)));
            }
            codes_at(0, pair) = uint16_t(codes);
        }
    }

    __device__ void write() {
        if (!job.output_grid.is_used) {
            UNROLLED_FOR(pair, pairs) {
                halves_at(pair) = __floats2half2_rn(values[2 * pair], values[2 * pair + 1]);
            }
        } else if constexpr (IsFp8) {
            write_codes<SN_FORMAT_FP8>();
        } else if (job.output_coding.format == SN_FORMAT_INT8) {
            write_codes<SN_FORMAT_INT8>();
        } else {
            write_codes<SN_FORMAT_UINT8>();
        }
    }

    __device__ void finish() {
        if (!IsFp8 && job.inner_grid.is_used) {
            float origin = rounder + float(job.inner_grid.zero);
            apply([&](float value) {
                return job.after_inner(fmaf(__saturatef(value), UINT8_MAX, rounder) - origin);
            });
        }
        if (job.residual.data != nullptr && !job.is_late) {
            add_residual();
        }
        if (job.activation.code != SN_CODE_NONE) {
            activate_among<__half, PERSISTENT_BYTE_ACTIVATIONS>(values, job.activation);
            apply(job.after_activation);
            if (job.is_late) {
                add_residual();
            }
        }
        if (!IsFp8 && job.clamps) {
            apply([&](float value) {
                return fminf(fmaxf(value, job.lowest_code), job.highest_code);
            });
        }
        __syncwarp();
        write();
    }
};
