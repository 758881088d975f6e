/* ExpandedDepthwise and NormalizedDepthwise. */
#include "ops/conv/epilogue.h"
#include "ops/conv/geometry.h"
#include "ops/elements.h"
#include "ops/expect.h"
#include "ops/fused/fused.h"

static bool has_channels(const sn_fact *bias, sn_dim channels) {
    return bias == NULL || (bias->type.rank == 1 && bias->type.dims[0] == channels);
}

/* `suits` is the verdict on input 3. Input 4, like the bias, has a value for each channel. */
static snug_status depthwise_shapes(const sn_infer *infer, bool suits) {
    const sn_type *input = &infer->inputs[0].type;
    const sn_type *filters = &infer->inputs[1].type;
    SN_TRY(sn_infer_window(infer, filters));
    sn_dim channels = filters->dims[0];
    if (!suits || input->rank != 4 || filters->dims[1] != 1 ||
        sn_node_int(infer->node, "group", 1) != channels ||
        !has_channels(sn_infer_input(infer, SN_BIAS_INPUT), channels) ||
        !has_channels(sn_infer_input(infer, 4), channels)) {
        return sn_reject("the input %s does not suit the weights", SN_SHAPE_OF(input));
    }
    infer->outputs[0].dims[1] = channels;
    return SNUG_OK;
}

static snug_status expanded_shapes(const sn_infer *infer) {
    const sn_fact *expansion = sn_infer_input(infer, SN_EXPANSION);
    const sn_type expected = {
        .rank = 4, .dims = {infer->inputs[1].type.dims[0], infer->inputs[0].type.dims[1], 1, 1}};
    return depthwise_shapes(infer,
                            expansion != NULL && sn_type_same_shape(&expansion->type, &expected));
}

static snug_status normalized_shapes(const sn_infer *infer) {
    const sn_fact *scale = sn_infer_input(infer, SN_NORMALIZED_SCALE);
    sn_dim channels = infer->inputs[1].type.dims[0];
    return depthwise_shapes(infer, scale != NULL && has_channels(scale, channels) &&
                                       !sn_dim_conflict(infer->inputs[0].type.dims[1], channels));
}

static size_t expanded_workspace(const sn_call *call) {
    const sn_tensor *input = &call->inputs[0];
    size_t pixels = (size_t)(sn_tensor_count(input) / input->dims[1]);
    size_t size = 0;
    bool overflows = __builtin_mul_overflow(
        pixels, (size_t)call->inputs[1].dims[0] * snug_dtype_size(input->dtype), &size);
    return overflows ? SIZE_MAX : size;
}

static snug_status run_depthwise(const sn_call *call, const sn_tensor *input) {
    const sn_conv_args args = {
        .output = call->outputs[0],
        .input = *input,
        .weights = call->inputs[1],
        .bias = sn_input_or_absent(call, SN_BIAS_INPUT),
        .window = sn_node_window(call->node, input, &call->inputs[1]),
        .activation = sn_node_activation(call->node),
    };
    return SN_LAUNCH(call, conv, &args, sn_tensor_count(&args.output));
}

static snug_status run_expanded(const sn_call *call) {
    const sn_tensor *input = &call->inputs[0];
    const int64_t *dims = input->dims;
    const sn_type type = {input->dtype, 4, {dims[0], call->inputs[1].dims[0], dims[2], dims[3]}};
    const sn_conv_args expansion = {
        .output = sn_tensor_dense(&type, SN_LAYOUT_CHANNELS_LAST, call->workspace),
        .input = *input,
        .weights = call->inputs[SN_EXPANSION],
        .bias = sn_input_or_absent(call, SN_EXPANSION_BIAS),
        .window =
            {.rank = 2, .groups = 1, .kernel = {1, 1}, .strides = {1, 1}, .dilations = {1, 1}},
        .activation = sn_node_inner_activation(call->node),
    };
    SN_TRY(SN_LAUNCH(call, conv, &expansion, sn_tensor_count(&expansion.output)));
    return run_depthwise(call, &expansion.output);
}

static snug_status run_normalized(const sn_call *call) {
    SN_TRY(run_depthwise(call, &call->inputs[0]));
    sn_normalize_pixels_args args = {
        .pixels = call->outputs[0],
        .scale = call->inputs[SN_NORMALIZED_SCALE],
        .shift = sn_input_or_absent(call, SN_NORMALIZED_SHIFT),
        .channel_stride = call->outputs[0].strides[1],
        .epsilon = sn_node_float(call->node, "epsilon", 0),
    };
    args.pixels.dims[1] = 1;
    return SN_LAUNCH(call, normalize_pixels, &args, sn_tensor_count(&args.pixels));
}

const sn_op sn_expanded_depthwise_op = {
    .name = "ExpandedDepthwise",
    .attributes = "group:i " SN_WINDOW_ATTRIBUTES " " SN_FUSED_ATTRIBUTES,
    .min_inputs = 2,
    .max_inputs = SN_EXPANDED_INPUTS,
    .max_outputs = 1,
    .flags = SN_OP_INTERNAL,
    .layout = SN_PREFERS_CHANNELS_LAST,
    .rows = sn_rows_per_sample,
    .region = &sn_window_region,
    .infer_dtypes = sn_dtypes_real,
    .infer_shapes = expanded_shapes,
    .run = run_expanded,
    .workspace = expanded_workspace,
};

const sn_op sn_normalized_depthwise_op = {
    .name = "NormalizedDepthwise",
    .attributes = "epsilon:f group:i " SN_WINDOW_ATTRIBUTES,
    .min_inputs = 2,
    .max_inputs = SN_NORMALIZED_INPUTS,
    .max_outputs = 1,
    .flags = SN_OP_INTERNAL,
    .layout = SN_PREFERS_CHANNELS_LAST,
    .rows = sn_rows_per_sample,
    .region = &sn_window_region,
    .infer_dtypes = sn_dtypes_real,
    .infer_shapes = normalized_shapes,
    .run = run_normalized,
};
