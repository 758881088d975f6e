/* Spells quantisation to and from FP8 with elementwise operators on float32. */
#include "onnx/fp8.h"

#include <math.h>

#include "onnx/compose.h"
#include "onnx/scope.h"

#define LARGEST_FP8 448
#define SMALLEST_NORMAL 0x1p-6f
#define SMALLEST_STEP 0x1p-9f

static bool is_fp8(const sn_importer *importer, const sn_value *value) {
    return value != NULL && sn_map_get(&importer->fp8_values, &value->id, sizeof value->id) != NULL;
}

snug_status sn_mark_fp8(sn_importer *importer, sn_value *value) {
    return sn_map_put(&importer->fp8_values, &value->id, sizeof value->id, value);
}

snug_status sn_refuse_fp8(const sn_importer *importer, const sn_value *value) {
    if (is_fp8(importer, value)) {
        return sn_fail(SNUG_UNSUPPORTED, "the element type float8e4m3fn is supported only between "
                                         "QuantizeLinear and DequantizeLinear");
    }
    return SNUG_OK;
}

/* To a multiple of the step that FP8 has at this size. Where the logarithm errs, x is so close to a
 * power of two that either step gives it. */
static sn_value *rounded(sn_onnx_draft *draft, sn_value *x) {
    x = SN_APPLY(draft, "Clip", x, sn_draft_float(draft, -LARGEST_FP8),
                 sn_draft_float(draft, LARGEST_FP8));
    sn_value *size = sn_draft_scaled(draft, SN_APPLY(draft, "Abs", x), 1 / SMALLEST_NORMAL);
    sn_value *logarithm =
        SN_APPLY(draft, "Log", SN_APPLY(draft, "Max", size, sn_draft_float(draft, 1)));
    sn_value *octave = SN_APPLY(draft, "Floor", sn_draft_scaled(draft, logarithm, (float)M_LOG2E));
    sn_value *power =
        SN_APPLY(draft, "Round", SN_APPLY(draft, "Pow", sn_draft_float(draft, 2), octave));
    sn_value *step = sn_draft_scaled(draft, power, SMALLEST_STEP);
    return SN_APPLY(draft, "Mul", SN_APPLY(draft, "Round", SN_APPLY(draft, "Div", x, step)), step);
}

static snug_status finish_rounded(sn_onnx_draft *draft, sn_value *x) {
    if (sn_draft_take_int(draft, "saturate", 1) == 0) {
        return sn_fail(SNUG_UNSUPPORTED, "float8e4m3fn is supported only with saturation");
    }
    SN_TRY(SN_FINISH(draft, rounded(draft, x)));
    return sn_mark_fp8(draft->importer, draft->results[0]);
}

/* Shapes the scale to broadcast, and gives it as float32. FP8's zero point is always zero. */
static sn_value *shaped_scale(sn_onnx_draft *draft) {
    sn_node_remove_attribute(draft->node, "trt_high_precision_dtype");
    draft->status = draft->status == SNUG_OK ? sn_lower_quantization(draft) : draft->status;
    return draft->status == SNUG_OK ? sn_draft_cast(draft, draft->node->inputs[1], SNUG_FLOAT32)
                                    : NULL;
}

snug_status sn_lower_fp8_quantize(sn_onnx_draft *draft) {
    sn_node_remove_attribute(draft->node, "output_dtype");
    sn_value *scale = shaped_scale(draft);
    SN_TRY(draft->status);
    return finish_rounded(
        draft,
        SN_APPLY(draft, "Div", sn_draft_cast(draft, draft->node->inputs[0], SNUG_FLOAT32), scale));
}

snug_status sn_lower_fp8_dequantize(sn_onnx_draft *draft) {
    sn_value *scale = shaped_scale(draft);
    SN_TRY(draft->status);
    sn_value *const *inputs = draft->node->inputs;
    sn_value *result = SN_APPLY(draft, "Mul", sn_draft_cast(draft, inputs[0], SNUG_FLOAT32), scale);
    int64_t wanted = sn_draft_take_int(draft, "output_dtype", 0);
    return SN_FINISH(draft, wanted != 0 ? sn_draft_cast(draft, result, (snug_dtype)wanted)
                                        : SN_APPLY(draft, "CastLike", result, inputs[1]));
}

static bool names_fp8(const sn_node *node, const char *name) {
    const sn_attribute *type = sn_node_attribute(node, name);
    return type != NULL && type->kind == SN_ATTRIBUTE_INT &&
           *(const int64_t *)type->data == SN_ONNX_FP8;
}

snug_status sn_lower_fp8(sn_bytes op_type, sn_onnx_draft *draft, bool *lowered) {
    const sn_node *node = draft->node;
    bool reads = is_fp8(draft->importer, sn_node_input(node, 0));
    bool has_zero = is_fp8(draft->importer, sn_node_input(node, 2));
    *lowered = true;
    if (sn_bytes_are(op_type, "QuantizeLinear") && (has_zero || names_fp8(node, "output_dtype"))) {
        return sn_lower_fp8_quantize(draft);
    }
    if (sn_bytes_are(op_type, "DequantizeLinear") && (reads || has_zero)) {
        return sn_lower_fp8_dequantize(draft);
    }
    if (sn_bytes_are(op_type, "Cast") && names_fp8(node, "to")) {
        SN_TRY(sn_draft_expect_inputs(draft, 1, 1));
        sn_node_remove_attribute(draft->node, "to");
        return finish_rounded(draft, sn_draft_cast(draft, node->inputs[0], SNUG_FLOAT32));
    }
    *lowered = false;
    bool moves = sn_bytes_are(op_type, "Identity") || sn_bytes_are(op_type, "Transpose") ||
                 sn_bytes_are(op_type, "Reshape");
    for (int i = moves ? 1 : 0; i < node->input_count; i++) {
        SN_TRY(sn_refuse_fp8(draft->importer, node->inputs[i]));
    }
    return reads && draft->result_count > 0 ? sn_mark_fp8(draft->importer, draft->results[0])
                                            : SNUG_OK;
}
