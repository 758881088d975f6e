/* How a byte stands for a real number. In the common subset of C and CUDA. */
#pragma once

#include "ops/element.h"

typedef enum sn_code_format {
    SN_FORMAT_NONE = 0, /* the tensor holds the numbers themselves */
    SN_FORMAT_UINT8,
    SN_FORMAT_INT8,
    SN_FORMAT_FP8, /* float8e4m3fn's bits, in a tensor of uint8 */
} sn_code_format;

/* real = (code - zero) * scale. FP8 has a zero point of 0. */
typedef struct sn_coding {
    sn_code_format format;
    float scale;
    int32_t zero;
} sn_coding;

#define SN_LARGEST_FP8 448.0f
#define SN_FP8_NAN 0x7fu

SN_ELEMENT float sn_float_from_fp8(uint8_t code) {
    uint32_t rest = code & 0x7fu;
    float size = rest == SN_FP8_NAN ? sn_float_from_bits(0x7fc00000u)
                 : rest < 8         ? (float)rest * 0x1p-9f
                                    : sn_float_from_bits((rest << 20) + 0x3c000000u);
    return code < 0x80u ? size : -size;
}

/* Rounds to nearest, ties to even, and saturates. */
SN_ELEMENT uint8_t sn_fp8_from_float(float value) {
    uint32_t sign = sn_bits_from_float(value) >> 24 & 0x80u;
    float size = fminf(fabsf(value), SN_LARGEST_FP8);
    uint32_t bits = sn_bits_from_float(size);
    uint32_t rest = size < 0x1p-6f ? (uint32_t)rintf(size * 0x1p9f)
                                   : (bits - 0x3c000000u + 0x7ffffu + (bits >> 20 & 1u)) >> 20;
    return (uint8_t)(sign | (isnan(value) ? SN_FP8_NAN : rest));
}

SN_ELEMENT int32_t sn_lowest_code(sn_code_format format) {
    return format == SN_FORMAT_INT8 ? -128 : 0;
}

SN_ELEMENT uint8_t sn_encode(sn_coding coding, float value) {
    float steps = value / coding.scale;
    if (coding.format == SN_FORMAT_FP8) {
        return sn_fp8_from_float(steps);
    }
    float lowest = (float)sn_lowest_code(coding.format);
    float code = fminf(fmaxf(rintf(steps) + (float)coding.zero, lowest), lowest + 255);
    return (uint8_t)(int32_t)code;
}

SN_ELEMENT float sn_decode(sn_coding coding, uint8_t code) {
    if (coding.format == SN_FORMAT_FP8) {
        return sn_float_from_fp8(code) * coding.scale;
    }
    int32_t number = coding.format == SN_FORMAT_INT8 ? (int8_t)code : code;
    return (float)(number - coding.zero) * coding.scale;
}

/* Both take a tensor of plain numbers too, whose coding has no format. */
SN_ELEMENT double sn_load_coded(const sn_tensor *tensor, int64_t at, sn_coding coding) {
    return coding.format == SN_FORMAT_NONE ? sn_load_real(tensor, at)
                                           : sn_decode(coding, ((const uint8_t *)tensor->data)[at]);
}

SN_ELEMENT void sn_store_coded(const sn_tensor *tensor, int64_t at, sn_coding coding,
                               double value) {
    if (coding.format == SN_FORMAT_NONE) {
        sn_store_real(tensor, at, value);
    } else {
        ((uint8_t *)tensor->data)[at] = sn_encode(coding, (float)value);
    }
}
