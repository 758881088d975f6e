/* The toolkit of reference kernels, in the common subset of C and CUDA.
 *
 * A reference kernel holds an operator's index logic once:
 *
 *     typedef struct { sn_tensor output; ... } sn_NAME_args;
 *     SN_ELEMENT void sn_NAME_element(const sn_NAME_args *args, int64_t index);
 *
 * The CPU loops over it and the GPU runs a thread per index, in any order and all at once.
 * Arguments travel by value, so they hold no host pointers and fit in SN_MAX_ARGUMENT_BYTES. */
#pragma once

#include <math.h>
#include <string.h>

#include "ir/strided.h"

#ifdef __CUDACC__
#define SN_ELEMENT static __device__ inline
#define SN_HOST_OR_DEVICE static __host__ __device__ inline
#else
#define SN_ELEMENT static inline __attribute__((unused))
#define SN_HOST_OR_DEVICE SN_ELEMENT
#endif

#define SN_MAX_ARGUMENT_BYTES 4000

SN_ELEMENT float sn_float_from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

SN_ELEMENT uint32_t sn_bits_from_float(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

SN_ELEMENT float sn_float_from_half(uint16_t half) {
    uint32_t sign = (uint32_t)(half & 0x8000u) << 16;
    uint32_t rest = (uint32_t)(half & 0x7fffu) << 13;
    if (rest >= 0x0f800000u) {
        return sn_float_from_bits(sign | rest | 0x7f800000u);
    }
    if (rest < 0x00800000u) {
        float subnormal = (float)(half & 0x3ffu) * 5.9604644775390625e-8f;
        return sn_float_from_bits(sign | sn_bits_from_float(subnormal));
    }
    return sn_float_from_bits(sign | (rest + 0x38000000u));
}

/* Rounds to nearest, ties to even. */
SN_ELEMENT uint16_t sn_half_from_float(float value) {
    uint32_t bits = sn_bits_from_float(value);
    uint32_t sign = (bits >> 16) & 0x8000u;
    uint32_t rest = bits & 0x7fffffffu;
    if (rest >= 0x47800000u) {
        return (uint16_t)(sign | (rest > 0x7f800000u ? 0x7e00u : 0x7c00u));
    }
    if (rest < 0x38800000u) {
        /* Adding a half leaves the subnormal's bits, rounded, at the bottom of the mantissa. */
        uint32_t sum = sn_bits_from_float(sn_float_from_bits(rest) + 0.5f);
        return (uint16_t)(sign | (sum - 0x3f000000u));
    }
    return (uint16_t)(sign | ((rest - 0x38000000u + 0xfffu + ((rest >> 13) & 1u)) >> 13));
}

SN_ELEMENT float sn_float_from_bfloat(uint16_t bfloat) {
    return sn_float_from_bits((uint32_t)bfloat << 16);
}

SN_ELEMENT uint16_t sn_bfloat_from_float(float value) {
    uint32_t bits = sn_bits_from_float(value);
    if ((bits & 0x7fffffffu) > 0x7f800000u) {
        return (uint16_t)((bits >> 16) | 0x40u);
    }
    return (uint16_t)((bits + 0x7fffu + ((bits >> 16) & 1u)) >> 16);
}

SN_ELEMENT bool sn_holds_reals(const sn_tensor *tensor) {
    return tensor->dtype == SNUG_FLOAT32 || tensor->dtype == SNUG_FLOAT16 ||
           tensor->dtype == SNUG_BFLOAT16 || tensor->dtype == SNUG_FLOAT64;
}

SN_ELEMENT int sn_element_size(snug_dtype dtype) {
    switch (dtype) {
    case SNUG_INT64:
    case SNUG_UINT64:
    case SNUG_FLOAT64:
        return 8;
    case SNUG_INT32:
    case SNUG_UINT32:
    case SNUG_FLOAT32:
        return 4;
    case SNUG_INT16:
    case SNUG_UINT16:
    case SNUG_FLOAT16:
    case SNUG_BFLOAT16:
        return 2;
    default:
        return 1;
    }
}

/* Truncates, saturating at the ends of the range; NaN gives zero. */
SN_ELEMENT int64_t sn_int_from_real(double value) {
    if (value >= 9223372036854775808.0) {
        return INT64_MAX;
    }
    if (value <= -9223372036854775808.0) {
        return INT64_MIN;
    }
    return isnan(value) ? 0 : (int64_t)value;
}

/* Reads an integer or boolean tensor. `at` counts elements from `data`, here and below. */
SN_ELEMENT int64_t sn_load_int(const sn_tensor *tensor, int64_t at) {
    switch (tensor->dtype) {
    case SNUG_INT64:
    case SNUG_UINT64:
        return ((const int64_t *)tensor->data)[at];
    case SNUG_INT32:
        return ((const int32_t *)tensor->data)[at];
    case SNUG_UINT32:
        return ((const uint32_t *)tensor->data)[at];
    case SNUG_INT16:
        return ((const int16_t *)tensor->data)[at];
    case SNUG_UINT16:
        return ((const uint16_t *)tensor->data)[at];
    case SNUG_INT8:
        return ((const int8_t *)tensor->data)[at];
    case SNUG_BOOL:
        return ((const uint8_t *)tensor->data)[at] != 0;
    default:
        return ((const uint8_t *)tensor->data)[at];
    }
}

/* Reads a tensor of any dtype. */
SN_ELEMENT double sn_load_real(const sn_tensor *tensor, int64_t at) {
    switch (tensor->dtype) {
    case SNUG_FLOAT32:
        return ((const float *)tensor->data)[at];
    case SNUG_FLOAT16:
        return sn_float_from_half(((const uint16_t *)tensor->data)[at]);
    case SNUG_BFLOAT16:
        return sn_float_from_bfloat(((const uint16_t *)tensor->data)[at]);
    case SNUG_FLOAT64:
        return ((const double *)tensor->data)[at];
    case SNUG_UINT64:
        return (double)((const uint64_t *)tensor->data)[at];
    default:
        return (double)sn_load_int(tensor, at);
    }
}

/* Writes an integer or boolean tensor, wrapping to its width. */
SN_ELEMENT void sn_store_int(const sn_tensor *tensor, int64_t at, int64_t value) {
    switch (sn_element_size(tensor->dtype)) {
    case 8:
        ((int64_t *)tensor->data)[at] = value;
        break;
    case 4:
        ((uint32_t *)tensor->data)[at] = (uint32_t)value;
        break;
    case 2:
        ((uint16_t *)tensor->data)[at] = (uint16_t)value;
        break;
    default:
        ((uint8_t *)tensor->data)[at] = tensor->dtype == SNUG_BOOL ? value != 0 : (uint8_t)value;
    }
}

/* Writes a tensor of any dtype. */
SN_ELEMENT void sn_store_real(const sn_tensor *tensor, int64_t at, double value) {
    switch (tensor->dtype) {
    case SNUG_FLOAT32:
        ((float *)tensor->data)[at] = (float)value;
        break;
    case SNUG_FLOAT16:
        ((uint16_t *)tensor->data)[at] = sn_half_from_float((float)value);
        break;
    case SNUG_BFLOAT16:
        ((uint16_t *)tensor->data)[at] = sn_bfloat_from_float((float)value);
        break;
    case SNUG_FLOAT64:
        ((double *)tensor->data)[at] = value;
        break;
    case SNUG_BOOL:
        sn_store_int(tensor, at, value != 0);
        break;
    default:
        sn_store_int(tensor, at, sn_int_from_real(value));
    }
}

/* Copies an element exactly between tensors of one dtype, or converts between two dtypes. */
SN_ELEMENT void sn_move(const sn_tensor *to, int64_t to_at, const sn_tensor *from,
                        int64_t from_at) {
    if (sn_holds_reals(from) || sn_holds_reals(to)) {
        sn_store_real(to, to_at, sn_load_real(from, from_at));
    } else {
        sn_store_int(to, to_at, sn_load_int(from, from_at));
    }
}

/* The coordinates of the index-th element in row-major order. */
SN_ELEMENT void sn_unravel(const sn_tensor *tensor, int64_t index, int64_t *coordinates) {
    for (int axis = tensor->rank - 1; axis >= 0; axis--) {
        coordinates[axis] = index % tensor->dims[axis];
        index /= tensor->dims[axis];
    }
}

SN_ELEMENT int64_t sn_locate(const sn_tensor *tensor, const int64_t *coordinates) {
    int64_t at = 0;
    for (int axis = 0; axis < tensor->rank; axis++) {
        at += coordinates[axis] * tensor->strides[axis];
    }
    return at;
}

/* Where the index-th element in row-major order lies. */
SN_ELEMENT int64_t sn_locate_index(const sn_tensor *tensor, int64_t index) {
    int64_t at = 0;
    for (int axis = tensor->rank - 1; axis >= 0; axis--) {
        at += index % tensor->dims[axis] * tensor->strides[axis];
        index /= tensor->dims[axis];
    }
    return at;
}

/* The two reference kernels that the planner's own steps use. */

typedef struct {
    sn_tensor output;
    sn_tensor input; /* the output's shape */
} sn_copy_args;

SN_ELEMENT void sn_copy_element(const sn_copy_args *args, int64_t index) {
    sn_move(&args->output, sn_locate_index(&args->output, index), &args->input,
            sn_locate_index(&args->input, index));
}

/* Brings a host value to the device inside a launch, so that a captured graph carries it. */
typedef struct {
    uint8_t *output;
    uint8_t bytes[1024];
} sn_literal_args;

SN_ELEMENT void sn_literal_element(const sn_literal_args *args, int64_t index) {
    args->output[index] = args->bytes[index];
}
