/* Converts between doubles and every element type. */
#include "support/tensor.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "support/failure.h"
#include "support/memory.h"

/* A 16-bit format: a sign, then the exponent, then these bits. */
#define FLOAT16_FRACTION_BITS 10
#define BFLOAT16_FRACTION_BITS 7
#define SIGN_BIT 0x8000

bool measure_tensor(const snug_tensor *tensor, size_t *bytes) {
    int64_t size = (int64_t)snug_dtype_size(tensor->dtype);
    bool is_empty = false;
    for (int axis = 0; axis < tensor->shape.rank; axis++) {
        int64_t extent = tensor->shape.dims[axis];
        is_empty = is_empty || extent == 0;
        if (extent != 0 && __builtin_mul_overflow(size, extent, &size)) {
            return fail("the shape is too large: its size in bytes overflows 63 bits");
        }
    }
    *bytes = is_empty ? 0 : (size_t)size;
    return true;
}

size_t element_count(const snug_shape *shape) {
    size_t count = 1;
    for (int axis = 0; axis < shape->rank; axis++) {
        count *= (size_t)shape->dims[axis];
    }
    return count;
}

bool allocate_tensor(snug_tensor *tensor) {
    size_t bytes;
    TRY(measure_tensor(tensor, &bytes));
    tensor->data = allocate(bytes, 1);
    return true;
}

bool is_real(snug_dtype dtype) {
    return dtype == SNUG_FLOAT32 || dtype == SNUG_FLOAT64 || dtype == SNUG_FLOAT16 ||
           dtype == SNUG_BFLOAT16;
}

static int exponent_bias(int fraction_bits) {
    return (SIGN_BIT >> (fraction_bits + 1)) - 1;
}

static double widen(uint16_t bits, int fraction_bits) {
    int bias = exponent_bias(fraction_bits);
    int exponent = (bits & (SIGN_BIT - 1)) >> fraction_bits;
    int fraction = bits & ((1 << fraction_bits) - 1);
    double magnitude = ldexp(fraction, 1 - bias - fraction_bits);
    if (exponent == 2 * bias + 1) {
        magnitude = fraction == 0 ? INFINITY : NAN;
    } else if (exponent > 0) {
        magnitude = ldexp(fraction + (1 << fraction_bits), exponent - bias - fraction_bits);
    }
    return (bits & SIGN_BIT) != 0 ? -magnitude : magnitude;
}

static bool narrow(double value, int fraction_bits, uint64_t *bits) {
    int bias = exponent_bias(fraction_bits);
    double infinity = ldexp(2 * bias + 1, fraction_bits);
    double code = isnan(value) ? SIGN_BIT - 1 : infinity;
    if (isfinite(value)) {
        int exponent = ilogb(fmax(fabs(value), ldexp(1, 1 - bias)));
        /* The leading one, and any carry from rounding, adds itself to the exponent's field. */
        code = nearbyint(ldexp(fabs(value), fraction_bits - exponent)) +
               ldexp(exponent + bias - 1, fraction_bits);
        TRY(code < infinity);
    }
    *bits = (uint64_t)code | (signbit(value) ? SIGN_BIT : 0);
    return true;
}

bool encode_real(double value, snug_dtype dtype, uint64_t *bits) {
    *bits = 0;
    if (dtype == SNUG_FLOAT64) {
        memcpy(bits, &value, sizeof value);
        return true;
    }
    if (dtype == SNUG_FLOAT32) {
        TRY(!isfinite(value) || fabs(value) <= FLT_MAX);
        float single = (float)value;
        memcpy(bits, &single, sizeof single);
        return true;
    }
    return narrow(value, dtype == SNUG_FLOAT16 ? FLOAT16_FRACTION_BITS : BFLOAT16_FRACTION_BITS,
                  bits);
}

bool is_signed(snug_dtype dtype) {
    return dtype == SNUG_INT8 || dtype == SNUG_INT16 || dtype == SNUG_INT32 || dtype == SNUG_INT64;
}

/* Elements of every width are the low bytes of a 64-bit word, as Snug's hosts are little-endian. */
uint64_t get_bits(const snug_tensor *tensor, size_t index) {
    size_t size = snug_dtype_size(tensor->dtype);
    const unsigned char *bytes = (const unsigned char *)tensor->data + index * size;
    uint64_t word = is_signed(tensor->dtype) && bytes[size - 1] > INT8_MAX ? UINT64_MAX : 0;
    memcpy(&word, bytes, size);
    return word;
}

static bool encode_integer(double value, snug_dtype dtype, uint64_t *bits) {
    double span = dtype == SNUG_BOOL ? 2 : ldexp(1, 8 * (int)snug_dtype_size(dtype));
    double lowest = is_signed(dtype) ? -span / 2 : 0;
    double whole = round(value);
    TRY(whole >= lowest && whole < lowest + span);
    *bits = whole < 0 ? (uint64_t)(int64_t)whole : (uint64_t)whole;
    return true;
}

double get_element(const snug_tensor *tensor, size_t index) {
    uint64_t bits = get_bits(tensor, index);
    switch (tensor->dtype) {
    case SNUG_FLOAT32: {
        float single;
        memcpy(&single, &bits, sizeof single);
        return single;
    }
    case SNUG_FLOAT64: {
        double value;
        memcpy(&value, &bits, sizeof value);
        return value;
    }
    case SNUG_FLOAT16:
        return widen((uint16_t)bits, FLOAT16_FRACTION_BITS);
    case SNUG_BFLOAT16:
        return widen((uint16_t)bits, BFLOAT16_FRACTION_BITS);
    default:
        return is_signed(tensor->dtype) ? (double)(int64_t)bits : (double)bits;
    }
}

bool set_element(const snug_tensor *tensor, size_t index, double value) {
    uint64_t bits;
    TRY(isfinite(value) && (is_real(tensor->dtype) ? encode_real(value, tensor->dtype, &bits)
                                                   : encode_integer(value, tensor->dtype, &bits)));
    size_t size = snug_dtype_size(tensor->dtype);
    memcpy((char *)tensor->data + index * size, &bits, size);
    return true;
}
