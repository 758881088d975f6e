/* Eight numbers at a time, to and from bytes and real types. The conversion instructions between
 * integers and floats are slow, so integers pass through the low bits of a large float instead. */
#pragma once

#include <cuda_fp8.h>

#include "backend/cuda/quantized/job.cuh"

constexpr int run_length = 8;
using Run = Floats<run_length>;

constexpr float rounder = 12582912.0F; /* 1.5 * 2^23: a sum with it is a whole number */
constexpr uint32_t rounder_bits = 0x4b400000;

__device__ inline float rounded_steps(float value, const ByteGrid &grid) {
    return __fadd_rn(fminf(fmaxf(value * grid.inverse, grid.lowest), grid.highest), rounder);
}

template <bool IsFp8> __device__ inline uint2 encode_run(const Run &values, const ByteGrid &grid) {
    uint32_t pairs[run_length / 2];
    UNROLLED_FOR(pair, run_length / 2) {
        float first = values[2 * pair];
        float second = values[2 * pair + 1];
        if constexpr (IsFp8) {
            pairs[pair] = __nv_cvt_float2_to_fp8x2({first * grid.inverse, second * grid.inverse},
                                                   __NV_SATFINITE, __NV_E4M3);
        } else {
            pairs[pair] =
                __byte_perm(__float_as_uint(rounded_steps(first, grid)) + grid.zero,
                            __float_as_uint(rounded_steps(second, grid)) + grid.zero, 0x40);
        }
    }
    return {__byte_perm(pairs[0], pairs[1], 0x5410) ^ grid.flip,
            __byte_perm(pairs[2], pairs[3], 0x5410) ^ grid.flip};
}

/* In steps: the caller multiplies by the scale. */
template <bool IsFp8> __device__ inline Run decode_run(uint2 codes, const ByteGrid &grid) {
    const uint32_t words[] = {codes.x ^ grid.flip, codes.y ^ grid.flip};
    Run steps;
    if constexpr (IsFp8) {
        UNROLLED_FOR(pair, run_length / 2) {
            auto two = __nv_fp8x2_storage_t(words[pair / 2] >> pair % 2 * 16);
            float2 both = __half22float2(__half2(__nv_cvt_fp8x2_to_halfraw2(two, __NV_E4M3)));
            steps[2 * pair] = both.x;
            steps[2 * pair + 1] = both.y;
        }
    } else {
        float origin = __uint_as_float(rounder_bits + grid.zero);
        UNROLLED_FOR(at, run_length) {
            steps[at] =
                __uint_as_float(__byte_perm(words[at / 4], rounder_bits, 0x7650 + at % 4)) - origin;
        }
    }
    return steps;
}

template <typename T> __device__ inline Run widen_run(uint4 bits) {
    Words<T, run_length> words;
    memcpy(&words, &bits, sizeof bits);
    return widen<T, run_length>(words);
}

__device__ inline Run load_real_run(const void *data, snug_dtype dtype, int64_t at) {
    if (dtype != SNUG_FLOAT32) {
        uint4 bits = *reinterpret_cast<const uint4 *>(static_cast<const uint16_t *>(data) + at);
        return dtype == SNUG_FLOAT16 ? widen_run<__half>(bits) : widen_run<__nv_bfloat16>(bits);
    }
    const auto *halves = reinterpret_cast<const float4 *>(static_cast<const float *>(data) + at);
    float4 low = halves[0];
    float4 high = halves[1];
    return {{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}};
}

/* Any other dtype of four bytes takes the floats' bits. */
__device__ inline void store_real_run(void *data, snug_dtype dtype, int64_t at, const Run &values) {
    if (dtype == SNUG_FLOAT16) {
        store(static_cast<__half *>(data) + at, values);
    } else if (dtype == SNUG_BFLOAT16) {
        store(static_cast<__nv_bfloat16 *>(data) + at, values);
    } else {
        auto *halves = reinterpret_cast<float4 *>(static_cast<float *>(data) + at);
        halves[0] = {values[0], values[1], values[2], values[3]};
        halves[1] = {values[4], values[5], values[6], values[7]};
    }
}

inline ByteGrid grid_of(sn_coding coding) {
    if (coding.format == SN_FORMAT_NONE) {
        return {};
    }
    bool is_signed = coding.format == SN_FORMAT_INT8;
    int zero = coding.zero + (is_signed ? 128 : 0);
    return {true,
            coding.scale,
            1 / coding.scale,
            float(-zero),
            float(255 - zero),
            uint32_t(zero),
            is_signed ? 0x80808080U : 0};
}
