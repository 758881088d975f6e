/* Putting a layer on bytes in the place of a float one. */
#pragma once

#include "passes/quantize/coders.h"

/* Sums of this many products of two centred bytes fit in 32 bits. */
#define SN_LONGEST_BYTE_SUM 32768

typedef struct sn_coded_weights {
    sn_value *codes;  /* a constant of bytes, with the columns along its first axis */
    sn_value *scales; /* a real constant: one, or one for each column */
    sn_value *zeros;  /* NULL, or the same in the dtype of the codes */
} sn_coded_weights;

/* True if a layer on bytes can stand for this Conv, MatMul or Linear with weights of this shape. */
bool sn_suits_bytes(const sn_node *layer, const sn_type *weights);

/* `input` holds the bytes that the layer's input 0 stands for. */
SNUG_MUST_CHECK snug_status sn_replace_with_byte_layer(sn_node *layer, sn_value *input,
                                                       sn_coding coding,
                                                       const sn_coded_weights *weights);

/* A new float32 constant [columns], with a constant's elements or else with `fallback`. One element
 * serves every column. */
SNUG_MUST_CHECK snug_status sn_column_floats(sn_graph *graph, const sn_value *constant,
                                             float fallback, int64_t columns, sn_value **vector);
