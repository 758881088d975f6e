/* Which elements a normalisation takes together. In the common subset of C and CUDA. */
#pragma once

#include "ir/strided.h"

/* Statistics are taken over the axes in [first_axis, end_axis), for each index of the others.
 * The input's dims, in row-major order, multiply to outer x length x inner. GroupNormalization
 * first splits axis 1 into `groups`, so its outer is batch x groups. */
typedef struct sn_norm {
    int32_t first_axis;
    int32_t end_axis;
    int64_t groups; /* 1 for the other operators */
    int64_t outer;
    int64_t length;
    int64_t inner;
    float epsilon; /* 0 where the operator has none */
} sn_norm;

#ifdef __cplusplus
extern "C" {
#endif

struct sn_node;

/* For a Softmax, LogSoftmax, Hardmax, or a Layer-, RMS-, Instance-, Group- or LpNormalization
 * whose shape rule has accepted this input. Reads only dims.
 *
 * The scale and bias of Layer- and RMSNormalization stretch to the input by NumPy's rule; those
 * of Instance- and GroupNormalization have one element per channel. */
sn_norm sn_node_norm(const struct sn_node *node, const sn_tensor *input);

#ifdef __cplusplus
}
#endif
