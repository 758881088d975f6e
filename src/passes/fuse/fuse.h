/* The passes that merge nodes into larger operators, and the choice of layouts.
 *
 * Each covers every graph of the model. It expects inferred types, folded constants and no dead
 * nodes, and leaves types inferred and no dead nodes. */
#pragma once

#include "passes/passes.h"

/* Finds what exporters write out in pieces: LayerNormalization, Gelu, Silu, HardSigmoid,
 * HardSwish, ScaledAttention, channel shuffles, and the padding of a convolution or a pool. Then
 * removes the arithmetic on positions that sizes alone decide. */
SNUG_MUST_CHECK snug_status sn_fuse_patterns(sn_model *model);

/* Turns MatMuls by constants into Linear. Folds scales and shifts into the weights of Conv,
 * ConvTranspose and Linear, and gives those the residual and the activation that follow them. */
SNUG_MUST_CHECK snug_status sn_fuse_layers(sn_model *model);

/* Makes ScaledConcat, and splits the convolution of a U-Net's largest concatenation. Where launches
 * are worth saving, also makes SqueezeExcite, WeightedSampling and SoftArgMax, and joins the
 * Linears of one input. */
SNUG_MUST_CHECK snug_status sn_fuse_across_layers(sn_model *model, const sn_pass_options *options);

/* Likewise, once the precision is set: makes SummedLayerNorm and the fused depthwise convolutions,
 * and gives epilogues their tails. */
SNUG_MUST_CHECK snug_status sn_fuse_narrow_layers(sn_model *model, const sn_pass_options *options);

/* Likewise: joins a first convolution with its MaxPool and its quantiser. */
SNUG_MUST_CHECK snug_status sn_fuse_stems(sn_model *model, const sn_pass_options *options);

/* Once the precision is set: spares the conversion of a last layer's result to float32. */
SNUG_MUST_CHECK snug_status sn_widen_heads(sn_model *model);

/* Sets each value's `layout`. Changes nothing else, and runs last. */
SNUG_MUST_CHECK snug_status sn_hint_layouts(sn_model *model);
