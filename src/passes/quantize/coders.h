/* Reading and inserting the nodes that turn a whole tensor into bytes, and back: QuantizeLinear and
 * DequantizeLinear with one constant scale and zero point, EncodeFp8 and DecodeFp8. */
#pragma once

#include "ops/quantize/layer.h"
#include "passes/edit.h"

/* Kernels multiply by the scale's inverse, so both must be ordinary floats. */
#define SN_SMALLEST_SCALE 0x1p-100
#define SN_LARGEST_SCALE 0x1p100

/* Both take any node or NULL, and give a coding without a format unless it is such a node. */
sn_coding sn_quantizer_coding(const sn_node *node);
sn_coding sn_dequantizer_coding(const sn_node *node);

/* The coding of a QuantizeLinear or DequantizeLinear whose FP8 values float32 still holds. */
sn_coding sn_held_fp8_coding(const sn_node *node, const char *op_name);

static inline bool sn_same_coding(sn_coding a, sn_coding b) {
    return a.format == b.format && a.scale == b.scale && a.zero == b.zero;
}

/* Each replaces *value by the result of a new node that stands just before `before`. */
SNUG_MUST_CHECK snug_status sn_insert_quantizer(sn_node *before, sn_coding coding,
                                                sn_value **value);
SNUG_MUST_CHECK snug_status sn_insert_dequantizer(sn_node *before, sn_coding coding,
                                                  snug_dtype dtype, sn_value **value);

/* Both in a row, in a form that needs no kernels for FP8. */
SNUG_MUST_CHECK snug_status sn_insert_rounding(sn_node *before, sn_coding coding, sn_value **value);

/* How many of its first inputs the node copies elements of, in a way that commutes with the coding.
 * The order of FP8's bytes is not that of its numbers, so a MaxPool cannot compare them. */
int sn_moved_inputs(const sn_node *node, bool is_fp8);

/* A constant scalar with the coding's zero point. */
SNUG_MUST_CHECK snug_status sn_make_zero_point(sn_graph *graph, sn_coding coding, sn_value **zero);
