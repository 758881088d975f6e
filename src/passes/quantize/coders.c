/* Reading and inserting quantisers and dequantisers. */
#include "passes/quantize/coders.h"

#include "ops/quantize/small_types.h"
#include "passes/fuse/build.h"
#include "passes/fuse/match.h"

enum {
    SCALE = 1,
    ZERO_POINT,
};

static sn_coding read_parameters(const sn_node *node, sn_code_format format) {
    double scale = 0;
    double zero = 0;
    const sn_value *zero_point = sn_node_input(node, ZERO_POINT);
    bool known = sn_value_scalar(node->inputs[SCALE], &scale) &&
                 (zero_point == NULL || sn_value_scalar(zero_point, &zero));
    return known && scale >= SN_SMALLEST_SCALE && scale <= SN_LARGEST_SCALE
               ? (sn_coding){format, (float)scale, (int32_t)zero}
               : (sn_coding){0};
}

static sn_coding read_coding(const sn_node *node, const sn_value *codes, const sn_value *reals) {
    if (!sn_dtype_is_byte(codes->type.dtype) || !sn_fusable(reals) ||
        sn_node_small_type(node) != NULL) {
        return (sn_coding){0};
    }
    if (node->input_count == 1) {
        return (sn_coding){SN_FORMAT_FP8, sn_node_float(node, "scale", 1), 0};
    }
    return read_parameters(node, codes->type.dtype == SNUG_INT8 ? SN_FORMAT_INT8 : SN_FORMAT_UINT8);
}

sn_coding sn_quantizer_coding(const sn_node *node) {
    bool quantizes = sn_node_is(node, "QuantizeLinear") || sn_node_is(node, "EncodeFp8");
    return quantizes ? read_coding(node, node->outputs[0], node->inputs[0]) : (sn_coding){0};
}

sn_coding sn_dequantizer_coding(const sn_node *node) {
    bool dequantizes = sn_node_is(node, "DequantizeLinear") || sn_node_is(node, "DecodeFp8");
    return dequantizes ? read_coding(node, node->inputs[0], node->outputs[0]) : (sn_coding){0};
}

sn_coding sn_held_fp8_coding(const sn_node *node, const char *op_name) {
    bool holds = sn_node_is(node, op_name) && sn_fusable(node->inputs[0]) &&
                 sn_fusable(node->outputs[0]) &&
                 sn_node_small_type(node) == sn_small_type_find(SN_FLOAT8_E4M3);
    return holds ? read_parameters(node, SN_FORMAT_FP8) : (sn_coding){0};
}

snug_status sn_make_zero_point(sn_graph *graph, sn_coding coding, sn_value **zero) {
    return sn_make_scalar(graph, sn_format_dtype(coding.format), coding.zero, zero);
}

static snug_status insert_coder(sn_node *before, const char *linear_op, const char *fp8_op,
                                sn_coding coding, sn_value *input, sn_node **node) {
    if (coding.format == SN_FORMAT_FP8) {
        SN_TRY(sn_insert_node(before, fp8_op, &input, 1, node));
        return sn_node_set_float(*node, "scale", coding.scale);
    }
    sn_value *inputs[] = {input, NULL, NULL};
    SN_TRY(sn_make_scalar(before->graph, SNUG_FLOAT32, coding.scale, &inputs[SCALE]));
    SN_TRY(sn_make_zero_point(before->graph, coding, &inputs[ZERO_POINT]));
    return sn_insert_node(before, linear_op, inputs, SN_COUNT_OF(inputs), node);
}

snug_status sn_insert_quantizer(sn_node *before, sn_coding coding, sn_value **value) {
    sn_node *node = NULL;
    SN_TRY(insert_coder(before, "QuantizeLinear", "EncodeFp8", coding, *value, &node));
    *value = node->outputs[0];
    return sn_node_infer(node);
}

snug_status sn_insert_dequantizer(sn_node *before, sn_coding coding, snug_dtype dtype,
                                  sn_value **value) {
    sn_node *node = NULL;
    SN_TRY(insert_coder(before, "DequantizeLinear", "DecodeFp8", coding, *value, &node));
    SN_TRY(sn_node_set_int(node, coding.format == SN_FORMAT_FP8 ? "result_dtype" : "output_dtype",
                           dtype));
    *value = node->outputs[0];
    return sn_node_infer(node);
}

snug_status sn_insert_rounding(sn_node *before, sn_coding coding, sn_value **value) {
    snug_dtype dtype = (*value)->type.dtype;
    if (coding.format != SN_FORMAT_FP8) {
        SN_TRY(sn_insert_quantizer(before, coding, value));
        return sn_insert_dequantizer(before, coding, dtype, value);
    }
    sn_value *scale = NULL;
    SN_TRY(sn_make_scalar(before->graph, SNUG_FLOAT32, coding.scale, &scale));
    for (int step = 0; step < 2; step++) {
        sn_node *node = NULL;
        SN_TRY(sn_insert_node(before, step == 0 ? "QuantizeLinear" : "DequantizeLinear",
                              (sn_value *[]){*value, scale}, 2, &node));
        SN_TRY(sn_node_set_int(node, "small_type", SN_FLOAT8_E4M3));
        SN_TRY(step == 1 ? sn_node_set_int(node, "output_dtype", dtype) : SNUG_OK);
        SN_TRY(sn_node_infer(node));
        *value = node->outputs[0];
    }
    return SNUG_OK;
}

int sn_moved_inputs(const sn_node *node, bool is_fp8) {
    if (node == NULL || node->fp32_required) {
        return 0;
    }
    if (sn_node_is(node, "Concat")) {
        return node->input_count;
    }
    if (sn_node_is(node, "MaxPool")) {
        return !is_fp8 && node->output_count == 1 && node->inputs[0]->type.rank <= 4 &&
               sn_node_attribute(node, "margin_value") == NULL;
    }
    if (sn_node_is(node, "Resize")) {
        const char *transform = sn_node_string(node, "coordinate_transformation_mode", "");
        return strcmp(sn_node_string(node, "mode", "nearest"), "nearest") == 0 &&
               strcmp(transform, "tf_crop_and_resize") != 0;
    }
    return (node->op->flags & SN_OP_RESHAPES) || node->op->view != NULL;
}
