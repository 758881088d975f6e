/* The passes that turn a quantised model's pairs of Q and DQ into layers on bytes, in their order.
 * Where the device has no kernels for those, the pairs stay elementwise operators around float
 * layers, and the weights are widened by constant folding. */
#pragma once

#include "passes/passes.h"

/* Import makes layers on bytes of ConvInteger and MatMulInteger. For a device without INT8 kernels,
 * this spells them with float layers whose sums are exact. */
SNUG_MUST_CHECK snug_status sn_spell_byte_layers(sn_model *model, const sn_pass_options *options);

/* Keeps constant folding off the DequantizeLinear of weights that the device can use as bytes. */
SNUG_MUST_CHECK snug_status sn_hold_coded_weights(sn_model *model, const sn_pass_options *options);

/* Makes a layer on bytes, with a real result, of each Conv and MatMul that has such weights and
 * whose input is dequantised too. Then lets go of all that was held. */
SNUG_MUST_CHECK snug_status sn_make_quantized_layers(sn_model *model,
                                                     const sn_pass_options *options);

/* Does the same for a float model that has been calibrated: passes/quantize/calibration.h. */
SNUG_MUST_CHECK snug_status sn_apply_calibration(sn_model *model, const sn_pass_options *options);

/* Gives those layers the scales, shifts, residuals, activations and quantisers that follow them,
 * and keeps bytes as they are through the operators that only move them. */
SNUG_MUST_CHECK snug_status sn_fuse_quantized_epilogues(sn_model *model);

/* Once the precision is set: lets a layer norm or an attention write FP8 itself. */
SNUG_MUST_CHECK snug_status sn_fuse_encoders(sn_model *model);
