/* ONNX's element types of eight bits or fewer that Snug has no dtype for. They exist only between
 * QuantizeLinear and DequantizeLinear, where a wider dtype holds their values. */
#pragma once

#include "ir/op.h"

/* ONNX's number for float8e4m3fn, the FP8 that layers compute in. */
#define SN_FLOAT8_E4M3 17

/* What the codes of a real type stand for that lie outside its finite range. */
typedef enum sn_special_codes {
    SN_ONLY_NAN,             /* NaN, if there are any */
    SN_NEGATIVE_ZERO_IS_NAN, /* the "fnuz" types */
    SN_LIKE_IEEE,
} sn_special_codes;

typedef struct sn_small_type {
    int64_t number; /* ONNX's */
    const char *name;
    snug_dtype holder; /* float32 for reals, else int8 or uint8 */
    int bits;
    float lowest;
    float highest;
    /* For reals. */
    int mantissa_bits;
    int bias;
    sn_special_codes specials;
} sn_small_type;

/* NULL for any other number. */
const sn_small_type *sn_small_type_find(int64_t number);

/* The type that a QuantizeLinear gives or a DequantizeLinear reads, or NULL for a plain dtype. */
const sn_small_type *sn_node_small_type(const sn_node *node);

/* The number that the low bits of `code` stand for. */
float sn_small_type_decode(const sn_small_type *type, unsigned code);
