/* The rules of QuantizedConv and QuantizedLinear. */
#include "ops/quantize/layer.h"

#include "ops/conv/geometry.h"
#include "ops/elements.h"
#include "ops/elementwise/pointwise.h"
#include "ops/expect.h"
#include "ops/registry.h"

/* A coding is three floats: its format, its scale and its zero point. */
#define EPILOGUE_ATTRIBUTES                                                                        \
    "fp8:i late:i result_dtype:i inner:F residual:F output:F " SN_ACTIVATION_ATTRIBUTES

static sn_coding read_coding(const sn_node *node, const char *name) {
    size_t count = 0;
    const float *parts = sn_node_floats(node, name, &count);
    return count == 3 ? (sn_coding){(sn_code_format)parts[0], parts[1], (int32_t)parts[2]}
                      : (sn_coding){0};
}

snug_status sn_node_set_coding(sn_node *node, const char *name, sn_coding coding) {
    if (coding.format == SN_FORMAT_NONE) {
        sn_node_remove_attribute(node, name);
        return SNUG_OK;
    }
    const float parts[] = {(float)coding.format, coding.scale, (float)coding.zero};
    return sn_node_set_attribute(node, name, SN_ATTRIBUTE_FLOATS, parts, SN_COUNT_OF(parts));
}

sn_quantized_epilogue sn_node_quantized_epilogue(const sn_node *node) {
    return (sn_quantized_epilogue){
        .is_fp8 = sn_node_int(node, "fp8", 0) != 0,
        .inner = read_coding(node, "inner"),
        .residual = read_coding(node, "residual"),
        .activation = sn_node_activation(node),
        .is_late = sn_node_int(node, "late", 0) != 0,
        .output = read_coding(node, "output"),
    };
}

static snug_status layer_dtypes(const sn_infer *infer) {
    for (int input = 0; input < 2; input++) {
        snug_dtype dtype = infer->inputs[input].type.dtype;
        if (!sn_dtype_is_byte(dtype)) {
            return sn_reject("input %d is %s, expected int8 or uint8", input,
                             snug_dtype_name(dtype));
        }
    }
    SN_TRY(sn_check_alike(infer, 0, SN_INPUT_ZERO_INPUT));
    SN_TRY(sn_check_alike(infer, 1, SN_WEIGHT_ZEROS_INPUT));
    return sn_read_dtype(infer->node, "result_dtype", SNUG_INT32, &infer->outputs[0].dtype);
}

static snug_status check_parameters(const sn_infer *infer) {
    sn_dim columns = infer->inputs[1].type.dims[0];
    const sn_fact *zeros = sn_infer_input(infer, SN_WEIGHT_ZEROS_INPUT);
    if (zeros != NULL && sn_type_count(&zeros->type) != 1) {
        SN_TRY(SN_EXPECT(infer, SN_WEIGHT_ZEROS_INPUT, "the weights' zero point", columns));
    }
    SN_TRY(SN_EXPECT(infer, SN_SCALES_INPUT, "the scale", columns));
    SN_TRY(sn_check_count(infer, SN_INPUT_ZERO_INPUT, 1, "the input's zero point"));
    return sn_check_count(infer, SN_INPUT_SCALE_INPUT, 1, "the input's scale");
}

/* The float layer's rule sees only the inputs that the two have in common. */
static snug_status layer_shapes(const sn_infer *infer) {
    sn_node common = *infer->node;
    common.input_count = SN_MIN(common.input_count, SN_SCALES_INPUT);
    const sn_infer as_float = {&common, infer->dims, infer->inputs, infer->outputs};
    SN_TRY(sn_node_is(&common, "QuantizedConv") ? sn_infer_convolution(&as_float)
                                                : sn_infer_linear(&as_float));
    return check_parameters(infer);
}

static snug_status run_layer(const sn_call *call) {
    sn_quantized_layer_args args = {
        .layer = {.output = call->outputs[0],
                  .input = call->inputs[0],
                  .weights = call->inputs[1],
                  .bias = sn_input_or_absent(call, SN_BIAS_INPUT),
                  .residual = sn_input_or_absent(call, SN_RESIDUAL_INPUT)},
        .scales = sn_input_or_absent(call, SN_SCALES_INPUT),
        .weight_zeros = sn_input_or_absent(call, SN_WEIGHT_ZEROS_INPUT),
        .input_zero = sn_input_or_absent(call, SN_INPUT_ZERO_INPUT),
        .input_scale = sn_input_or_absent(call, SN_INPUT_SCALE_INPUT),
        .epilogue = sn_node_quantized_epilogue(call->node),
        .is_linear = sn_node_is(call->node, "QuantizedLinear"),
    };
    if (!args.is_linear) {
        args.layer.window = sn_node_window(call->node, &call->inputs[0], &call->inputs[1]);
    }
    return SN_LAUNCH(call, quantized_layer, &args, sn_tensor_count(&call->outputs[0]));
}

static int conv_rows(const sn_node *node, int axis, int input) {
    return sn_rows_per_sample(node, axis, input == SN_RESIDUAL_INPUT ? 0 : input);
}

static int linear_rows(const sn_node *node, int axis, int input) {
    int last = node->outputs[0]->type.rank - 1;
    return sn_rows_beside(last, axis, input == SN_RESIDUAL_INPUT ? 0 : input);
}

const sn_op sn_quantized_conv_op = {
    .name = "QuantizedConv",
    .attributes = "group:i " SN_WINDOW_ATTRIBUTES " " EPILOGUE_ATTRIBUTES,
    .min_inputs = 2,
    .max_inputs = SN_QUANTIZED_INPUTS,
    .max_outputs = 1,
    .flags = SN_OP_INTERNAL,
    .precision = SN_PRECISION_LAYER,
    .position_inputs = SN_INPUT(SN_INPUT_SCALE_INPUT),
    .layout = SN_PREFERS_CHANNELS_LAST,
    .rows = conv_rows,
    .region = &sn_convolution_region,
    .infer_dtypes = layer_dtypes,
    .infer_shapes = layer_shapes,
    .run = run_layer,
};

const sn_op sn_quantized_linear_op = {
    .name = "QuantizedLinear",
    .attributes = EPILOGUE_ATTRIBUTES,
    .min_inputs = 2,
    .max_inputs = SN_QUANTIZED_INPUTS,
    .max_outputs = 1,
    .flags = SN_OP_INTERNAL,
    .precision = SN_PRECISION_GEMM,
    .position_inputs = SN_INPUT(SN_INPUT_SCALE_INPUT),
    .layout = SN_PREFERS_ROW_MAJOR,
    .rows = linear_rows,
    .infer_dtypes = layer_dtypes,
    .infer_shapes = layer_shapes,
    .run = run_layer,
};
