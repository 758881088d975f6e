/* FP8 (float8e4m3fn) between QuantizeLinear and DequantizeLinear. Snug has no such type, so it
 * holds these values as float32, rounded as FP8 would round them, and import keeps track of which
 * they are. */
#pragma once

#include "onnx/rewrite.h"

SNUG_MUST_CHECK snug_status sn_mark_fp8(struct sn_importer *importer, sn_value *value);

/* Fails, naming the type, if the value stands for FP8. */
SNUG_MUST_CHECK snug_status sn_refuse_fp8(const struct sn_importer *importer,
                                          const sn_value *value);

/* Lowers the draft if it makes or reads FP8, and says whether it did. */
SNUG_MUST_CHECK snug_status sn_lower_fp8(sn_bytes op_type, sn_onnx_draft *draft, bool *lowered);

/* The rounding of input 0 / input 1, and the product of the two. `axis` and `block_size` apply. */
snug_status sn_lower_fp8_quantize(sn_onnx_draft *draft);
snug_status sn_lower_fp8_dequantize(sn_onnx_draft *draft);
