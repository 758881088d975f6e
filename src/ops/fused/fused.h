/* Operators that the passes make of several layers. Where one has two activations, the inner one
 * follows its first layer, and the ordinary one its second. */
#pragma once

#include "ops/elementwise/pointwise.h"

#define SN_FUSED_ATTRIBUTES "inner:i inner_b:f inner_c:f " SN_ACTIVATION_ATTRIBUTES

sn_activation sn_node_inner_activation(const sn_node *node);
SNUG_MUST_CHECK snug_status sn_node_set_inner_activation(sn_node *node, sn_activation activation);

/* For shape rules. An omitted vector, which is NULL, has any length. */
static inline bool sn_fact_has_length(const sn_fact *vector, sn_dim length) {
    return vector == NULL || (vector->type.rank == 1 && vector->type.dims[0] == length);
}

/* The passes keep all counts of channels to multiples of this. */
#define SN_FUSED_MULTIPLE 8

/* SqueezeExcite scales an input [N, C, ...] by gates that come from its mean over the last axes:
 *
 *     hidden = inner(mean(input) * first + first_bias)
 *     output = input * activation(hidden * second + second_bias) */
extern const sn_op sn_squeeze_excite_op;

enum {
    SN_EXCITE_FIRST = 1,   /* [C, hidden] */
    SN_EXCITE_FIRST_BIAS,  /* [hidden] */
    SN_EXCITE_SECOND,      /* [hidden, C] */
    SN_EXCITE_SECOND_BIAS, /* [C] */
    SN_EXCITE_INPUTS,
};

#define SN_EXCITE_MOST_CHANNELS 8192
#define SN_EXCITE_MOST_HIDDEN 512

/* ExpandedDepthwise is a 1 x 1 convolution and then a depthwise one. Its first three inputs and
 * its attributes are those of the depthwise Conv, except that input 0 is not yet expanded. */
extern const sn_op sn_expanded_depthwise_op;

enum {
    SN_EXPANSION = 3,  /* [C, depth, 1, 1] */
    SN_EXPANSION_BIAS, /* may be omitted */
    SN_EXPANDED_INPUTS,
};

#define SN_EXPANSION_MOST_DEPTH 320

/* NormalizedDepthwise is a depthwise Conv with no activation, whose first three inputs and
 * attributes it has, and then a LayerNormalization of each pixel over its channels. */
extern const sn_op sn_normalized_depthwise_op;

enum {
    SN_NORMALIZED_SCALE = 3,
    SN_NORMALIZED_SHIFT, /* may be omitted */
    SN_NORMALIZED_INPUTS,
};

/* ScaledConcat is activation(concatenation * scale + shift), along axis 1. Its inputs are the
 * parts, then the scale and the shift, each [C]. */
extern const sn_op sn_scaled_concat_op;

#define SN_SCALED_MOST_CHANNELS (1 << 20)

static inline int sn_scaled_parts(const sn_node *node) {
    return node->input_count - 2;
}

/* SoftArgMax is the mean of some bins, weighted by the softmax of input 0 along `axis`. It reads
 * any real type, and gives `result_dtype`. `keepdims` is as for a reduction. */
extern const sn_op sn_soft_arg_max_op;

enum {
    SN_SOFT_BINS = 1, /* a vector as long as the axis */
};

/* SummedLayerNorm normalises the sum of inputs 0 and 1 along its last axis. Output 1, if there is
 * one, is the sum. */
extern const sn_op sn_summed_layer_norm_op;

enum {
    SN_SUMMED_SCALE = 2,
    SN_SUMMED_SHIFT, /* may be omitted */
    SN_SUMMED_INPUTS,
};

#define SN_SUMMED_LONGEST_ROW 4096
