/* Tells QuantizeLinear and DequantizeLinear which small type they work with. */
#include "onnx/small_types.h"

#include "onnx/compose.h"
#include "onnx/scope.h"

#define ZERO_POINT 2

const sn_small_type *sn_small_type_of(const sn_importer *importer, const sn_value *value) {
    return value != NULL ? sn_map_get(&importer->small_types, &value->id, sizeof value->id) : NULL;
}

snug_status sn_mark_small_type(sn_importer *importer, sn_value *value, const sn_small_type *type) {
    return type != NULL
               ? sn_map_put(&importer->small_types, &value->id, sizeof value->id, (void *)type)
               : SNUG_OK;
}

snug_status sn_refuse_small_type(const sn_importer *importer, const sn_value *value) {
    const sn_small_type *type = sn_small_type_of(importer, value);
    if (type != NULL) {
        return sn_fail(SNUG_UNSUPPORTED,
                       "the element type %s is supported only between QuantizeLinear and "
                       "DequantizeLinear",
                       type->name);
    }
    return SNUG_OK;
}

/* The zero point of a real type is always zero. */
static snug_status lower_as(sn_onnx_draft *draft, const char *op_name, const sn_small_type *type) {
    SN_TRY(sn_screen_attributes(draft->node));
    sn_node_remove_attribute(draft->node, "trt_high_precision_dtype");
    if (type->holder == SNUG_FLOAT32 && sn_node_input(draft->node, ZERO_POINT) != NULL) {
        sn_draft_set_input(draft, ZERO_POINT, NULL);
    }
    SN_TRY(sn_lower_quantization_as(draft, op_name));
    return sn_node_set_int(draft->node, "small_type", type->number);
}

static snug_status lower_quantize(sn_onnx_draft *draft, const sn_small_type *type) {
    if (sn_draft_take_int(draft, "saturate", 1) == 0 && type->bits == 8) {
        return sn_fail(SNUG_UNSUPPORTED, "%s is supported only with saturation", type->name);
    }
    sn_node_remove_attribute(draft->node, "output_dtype");
    SN_TRY(lower_as(draft, "QuantizeLinear", type));
    return sn_mark_small_type(draft->importer, draft->results[0], type);
}

snug_status sn_lower_fp8_quantize(sn_onnx_draft *draft) {
    return lower_quantize(draft, sn_small_type_find(SN_FLOAT8_E4M3));
}

snug_status sn_lower_fp8_dequantize(sn_onnx_draft *draft) {
    return lower_as(draft, "DequantizeLinear", sn_small_type_find(SN_FLOAT8_E4M3));
}

static const sn_small_type *named_type(const sn_node *node, const char *name) {
    const sn_attribute *type = sn_node_attribute(node, name);
    bool is_number = type != NULL && type->kind == SN_ATTRIBUTE_INT;
    return is_number ? sn_small_type_find(*(const int64_t *)type->data) : NULL;
}

/* A cast to a real type rounds as a QuantizeLinear with a scale of 1 does. */
static snug_status lower_cast(sn_onnx_draft *draft, const sn_small_type *type) {
    SN_TRY(sn_draft_expect_inputs(draft, 1, 1));
    sn_node_remove_attribute(draft->node, "to");
    sn_node_remove_attribute(draft->node, "round_mode");
    sn_draft_set_input(draft, 1, sn_draft_float(draft, 1));
    return lower_quantize(draft, type);
}

/* The result of an operator that only moves input 0's elements has their type. */
static snug_status pass_through(sn_bytes op_type, sn_onnx_draft *draft) {
    const sn_node *node = draft->node;
    bool moves = sn_bytes_are(op_type, "Identity") || sn_bytes_are(op_type, "Transpose") ||
                 sn_bytes_are(op_type, "Reshape");
    bool widens = sn_bytes_are(op_type, "Cast") || sn_bytes_are(op_type, "TRT_FP8DequantizeLinear");
    for (int i = moves || widens ? 1 : 0; i < node->input_count; i++) {
        SN_TRY(sn_refuse_small_type(draft->importer, node->inputs[i]));
    }
    const sn_small_type *type = sn_small_type_of(draft->importer, sn_node_input(node, 0));
    return moves && draft->result_count > 0
               ? sn_mark_small_type(draft->importer, draft->results[0], type)
               : SNUG_OK;
}

snug_status sn_lower_small_types(sn_bytes op_type, sn_onnx_draft *draft, bool *lowered) {
    const sn_node *node = draft->node;
    const sn_small_type *of_zero =
        sn_small_type_of(draft->importer, sn_node_input(node, ZERO_POINT));
    const sn_small_type *read = sn_small_type_of(draft->importer, sn_node_input(node, 0));
    const sn_small_type *made = of_zero != NULL ? of_zero : named_type(node, "output_dtype");
    const sn_small_type *cast = named_type(node, "to");
    *lowered = true;
    if (sn_bytes_are(op_type, "QuantizeLinear") && made != NULL) {
        return lower_quantize(draft, made);
    }
    if (sn_bytes_are(op_type, "DequantizeLinear") && (read != NULL || of_zero != NULL)) {
        return lower_as(draft, "DequantizeLinear", read != NULL ? read : of_zero);
    }
    if (sn_bytes_are(op_type, "Cast") && cast != NULL && cast->holder == SNUG_FLOAT32) {
        return lower_cast(draft, cast);
    }
    *lowered = false;
    return pass_through(op_type, draft);
}
