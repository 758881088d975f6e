/* What a reduction computes, and over which axes. In the common subset of C and CUDA. */
#pragma once

#include "ir/strided.h"

typedef enum sn_reduce_kind {
    SN_REDUCE_NONE = 0,
    SN_REDUCE_SUM,
    SN_REDUCE_MEAN, /* GlobalAveragePool too */
    SN_REDUCE_MAX,  /* GlobalMaxPool too; a NaN wins, here and in MIN */
    SN_REDUCE_MIN,
    SN_REDUCE_PROD,
    SN_REDUCE_L1,
    SN_REDUCE_L2,
    SN_REDUCE_LP, /* GlobalLpPool, whose attribute p is the power */
    SN_REDUCE_SUM_SQUARE,
    SN_REDUCE_LOG_SUM,
    SN_REDUCE_LOG_SUM_EXP,
} sn_reduce_kind;

#ifdef __cplusplus
extern "C" {
#endif

struct sn_infer;
struct sn_node;

/* SN_REDUCE_NONE unless the node is a Reduce* or a Global*Pool. */
sn_reduce_kind sn_node_reduce_kind(const struct sn_node *node);

/* A bit per reduced axis of an input of this rank, which the shape rule has accepted. `axes` is
 * input 1 on the host; it may be NULL or absent. Zero bits means that each element is a set of its
 * own (noop_with_empty_axes, or a scalar). */
unsigned sn_node_reduce_axes(const struct sn_node *node, int rank, const sn_tensor *axes);

/* Gives output 0 the shape of input 0 reduced over these axes, as the node's keepdims asks. */
void sn_set_reduced_shape(const struct sn_infer *infer, unsigned axes);

/* The row rule (ir/op.h) of an operator that reduces input 0 along its attribute `axis`. */
int sn_rows_reducing_axis(const struct sn_node *node, int axis, int input);

/* The output at the input's rank, with size 1 on the reduced axes, whatever keepdims says. */
sn_tensor sn_reduce_keep_axes(const sn_tensor *output, int rank, unsigned axes);

#ifdef __cplusplus
}
#endif
