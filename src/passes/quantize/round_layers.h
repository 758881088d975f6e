/* Quantises the weights of a float Conv or Linear: symmetric, with a scale for each column. */
#pragma once

#include "passes/quantize/layers.h"

/* Puts a layer on bytes in its place. Its input is the result of a dequantiser with this coding. */
SNUG_MUST_CHECK snug_status sn_quantize_layer(sn_node *layer, sn_coding coding);

/* Leaves it a float layer, with the weights that those bytes would stand for. */
SNUG_MUST_CHECK snug_status sn_round_weights(sn_node *layer, bool is_fp8);
