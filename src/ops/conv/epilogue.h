/* The rule for a bias and a residual, which convolutions and Linear take as inputs 2 and 3. */
#pragma once

#include "ir/op.h"

enum {
    SN_BIAS_INPUT = 2,
    SN_RESIDUAL_INPUT = 3,
};

/* Checks them against the shape of output 0, whose channels lie along `channel_axis`. */
SNUG_MUST_CHECK snug_status sn_check_epilogue(const sn_infer *infer, int channel_axis);

/* The shape rules of Conv and Linear, which cover inputs 0 to 3. */
snug_status sn_infer_convolution(const sn_infer *infer);
snug_status sn_infer_linear(const sn_infer *infer);
