/* Values of the small element types (ops/quantize/small_types.h). A wider dtype holds them, so
 * import keeps track of which they are, and lets only the operators that know of that read them. */
#pragma once

#include "onnx/rewrite.h"
#include "ops/quantize/small_types.h"

/* `type` may be NULL, for a value that is what its dtype says. */
SNUG_MUST_CHECK snug_status sn_mark_small_type(struct sn_importer *importer, sn_value *value,
                                               const sn_small_type *type);

/* NULL unless the value, which may be NULL, has been marked. */
const sn_small_type *sn_small_type_of(const struct sn_importer *importer, const sn_value *value);

/* Fails, naming the type, if the value has been marked. */
SNUG_MUST_CHECK snug_status sn_refuse_small_type(const struct sn_importer *importer,
                                                 const sn_value *value);

/* Lowers the draft if it makes or reads a small type, and says whether it did. */
SNUG_MUST_CHECK snug_status sn_lower_small_types(sn_bytes op_type, sn_onnx_draft *draft,
                                                 bool *lowered);

/* TensorRT's own operators for FP8, which have no zero point. */
snug_status sn_lower_fp8_quantize(sn_onnx_draft *draft);
snug_status sn_lower_fp8_dequantize(sn_onnx_draft *draft);
