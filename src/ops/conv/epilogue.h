/* The inputs that convolutions and Linear take for their epilogue. */
#pragma once

#include "ir/op.h"
#include "ops/conv/epilogue_tail.h"
#include "ops/linalg/row_moments.h"

enum {
    SN_BIAS_INPUT = 2,
    SN_RESIDUAL_INPUT = 3,
    SN_AFFINE_INPUT = 4,
};

#define SN_TAIL_ATTRIBUTES "residual_use:i chain:I"

/* Only the last pass for a GPU gives a Conv or a Linear a tail. */
bool sn_layer_has_tail(const sn_node *node);
sn_residual_use sn_node_residual_use(const sn_node *node);
sn_chain sn_node_chain(const sn_node *node);
SNUG_MUST_CHECK snug_status sn_node_set_chain(sn_node *node, const sn_chain *chain);
sn_layer_norm_use sn_node_layer_norm_use(const sn_node *node);
sn_epilogue_tail sn_call_epilogue_tail(const sn_call *call);

bool sn_shapes_conflict(const sn_type *a, const sn_type *b);

/* Checks them against the shape of output 0, whose channels lie along `channel_axis`. */
SNUG_MUST_CHECK snug_status sn_check_epilogue(const sn_infer *infer, int channel_axis);

/* The shape rules of Conv and Linear, which cover inputs 0 to 3. */
snug_status sn_infer_convolution(const sn_infer *infer);
snug_status sn_infer_linear(const sn_infer *infer);
