/* SqueezeExcite, which the passes make of a global mean, two small layers and a scaling:
 *
 *     hidden = activation(mean(input) * first + first_bias)
 *     output = input * gate(hidden * second + second_bias)
 *
 * The input is [N, C, ...], and the mean is over all axes after C. */
#pragma once

#include "ops/elementwise/pointwise.h"

enum {
    SN_EXCITE_FIRST = 1,   /* [C, hidden] */
    SN_EXCITE_FIRST_BIAS,  /* [hidden] */
    SN_EXCITE_SECOND,      /* [hidden, C] */
    SN_EXCITE_SECOND_BIAS, /* [C] */
    SN_EXCITE_INPUTS,
};

/* The passes keep C and `hidden` to multiples of the first, and to at most the others. */
#define SN_EXCITE_MULTIPLE 8
#define SN_EXCITE_MOST_CHANNELS 8192
#define SN_EXCITE_MOST_HIDDEN 512

sn_activation sn_node_gate(const sn_node *node);
SNUG_MUST_CHECK snug_status sn_node_set_gate(sn_node *node, sn_activation gate);
