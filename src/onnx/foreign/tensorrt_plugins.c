/* The plug-ins of TensorRT and mmdeploy, other than NMS. */
#include "onnx/foreign/foreign.h"
#include "onnx/small_types.h"

/* Moves an attribute to the node that produces `value`, under another name. */
static void rename_onto(sn_onnx_draft *draft, sn_value *value, const char *from, const char *to) {
    const sn_attribute *given = sn_node_attribute(draft->node, from);
    if (given != NULL) {
        sn_draft_with(draft, value, to, given->kind, given->data, given->count);
        sn_node_remove_attribute(draft->node, from);
    }
}

/* Sets a string attribute to the word that an integer one numbers. */
static void choose_word(sn_onnx_draft *draft, sn_value *value, const char *from, int64_t fallback,
                        const char *to, const char *const *words, int64_t count) {
    int64_t index = sn_draft_take_int(draft, from, fallback);
    if (index >= 0 && index < count) {
        sn_draft_with_string(draft, value, to, words[index]);
    } else if (draft->status == SNUG_OK) {
        draft->status =
            sn_fail(SNUG_INVALID_MODEL, "attribute '%s' must be 0 to %d", from, (int)count - 1);
    }
}

/* Deformable convolutions and attention. */

/* `padding` is (height, width), or mmdeploy's (height, height, width, width). */
static snug_status finish_deform_conv(sn_onnx_draft *draft, sn_value *result) {
    const sn_attribute *padding = sn_draft_take(draft, "padding", SN_ATTRIBUTE_INTS);
    if (padding != NULL && padding->count != 2 && padding->count != 4) {
        return sn_fail(SNUG_INVALID_MODEL, "attribute 'padding' must hold 2 or 4 values");
    }
    if (padding != NULL) {
        const int64_t *items = padding->data;
        const int64_t pads[] = {items[0], items[padding->count - 1], items[0],
                                items[padding->count - 1]};
        sn_draft_with(draft, result, "pads", SN_ATTRIBUTE_INTS, pads, 4);
    }
    static const char *const names[][2] = {
        {"stride", "strides"},
        {"dilation", "dilations"},
        {"group", "group"},
        {"groups", "group"},
        {"deformable_group", "offset_group"},
        {"deform_groups", "offset_group"},
    };
    for (size_t i = 0; i < SN_COUNT_OF(names); i++) {
        rename_onto(draft, result, names[i][0], names[i][1]);
    }
    sn_node_remove_attribute(draft->node, "im2col_step");
    sn_node_remove_attribute(draft->node, "bias");
    return SN_FINISH(draft, result);
}

static snug_status lower_modulated_deform_conv(sn_onnx_draft *draft) {
    sn_value *const *inputs = draft->node->inputs;
    return finish_deform_conv(draft, SN_APPLY(draft, "DeformConv", inputs[0], inputs[3], inputs[1],
                                              sn_node_input(draft->node, 4), inputs[2]));
}

static snug_status lower_deform_conv(sn_onnx_draft *draft) {
    sn_value *const *inputs = draft->node->inputs;
    return finish_deform_conv(draft,
                              SN_APPLY(draft, "DeformConv", inputs[0], inputs[2], inputs[1]));
}

static sn_value *deformable_attention(sn_onnx_draft *draft) {
    sn_node_remove_attribute(draft->node, "im2col_step");
    return sn_draft_node(draft, "DeformableAttention", draft->node->inputs, 5);
}

static snug_status lower_deformable_attention(sn_onnx_draft *draft) {
    return SN_FINISH(draft, deformable_attention(draft));
}

static snug_status lower_merged_deformable_attention(sn_onnx_draft *draft) {
    return SN_FINISH(
        draft, SN_APPLY(draft, "Reshape", deformable_attention(draft), SN_INTS(draft, 0, 0, -1)));
}

static snug_status lower_dot_product_attention(sn_onnx_draft *draft) {
    sn_value *const *inputs = draft->node->inputs;
    sn_value *weights = sn_draft_attention_weights(draft, inputs[0], inputs[1], 3, 0,
                                                   sn_node_input(draft->node, 3));
    return SN_FINISH(draft, SN_APPLY(draft, "MatMul", weights, inputs[2]), weights);
}

/* Regions. */

static const char *const pooling_modes[] = {"max", "avg"};
static const char *const corner_modes[] = {"output_half_pixel", "half_pixel"};

static snug_status lower_roi_align(sn_onnx_draft *draft) {
    sn_value *result = sn_draft_node(draft, "RoiAlign", draft->node->inputs, 3);
    choose_word(draft, result, "mode", 1, "mode", pooling_modes, 2);
    choose_word(draft, result, "coordinate_transformation_mode", 1,
                "coordinate_transformation_mode", corner_modes, 2);
    return SN_FINISH(draft, sn_draft_with_rest(draft, result));
}

static sn_value *columns_of(sn_onnx_draft *draft, sn_value *rows, int64_t start, int64_t end) {
    return SN_APPLY(draft, "Slice", rows, sn_draft_int(draft, start), sn_draft_int(draft, end),
                    sn_draft_int(draft, 1));
}

/* Each side s becomes (s + 1) * factor - 1, about the region's centre. */
static sn_value *rescaled(sn_onnx_draft *draft, sn_value *low, sn_value *high, float factor) {
    sn_value *one = sn_draft_float(draft, 1);
    sn_value *sides = sn_draft_scaled(
        draft, SN_APPLY(draft, "Add", SN_APPLY(draft, "Sub", high, low), one), factor);
    sn_value *reach = sn_draft_scaled(draft, SN_APPLY(draft, "Sub", sides, one), 0.5f);
    sn_value *centre = sn_draft_scaled(draft, SN_APPLY(draft, "Add", low, high), 0.5f);
    sn_value *corners = SN_APPLY(draft, "Concat", SN_APPLY(draft, "Sub", centre, reach),
                                 SN_APPLY(draft, "Add", centre, reach));
    return sn_draft_with_int(draft, corners, "axis", 1);
}

/* Samples every region at every level, and then chooses each region's own by its size. */
static snug_status lower_multi_level_roi_align(sn_onnx_draft *draft) {
    const sn_node *node = draft->node;
    SN_TRY(sn_draft_expect_inputs(draft, node->input_count, SN_VARIADIC));
    const sn_attribute *strides = sn_draft_take(draft, "featmap_strides", SN_ATTRIBUTE_FLOATS);
    SN_TRY(draft->status);
    if (strides == NULL || strides->count < (size_t)node->input_count - 1) {
        return sn_fail(SNUG_INVALID_MODEL,
                       "attribute 'featmap_strides' needs a value for each level");
    }
    sn_value *regions = sn_draft_cast(draft, node->inputs[0], SNUG_FLOAT32);
    sn_value *pictures = sn_draft_cast(
        draft, SN_APPLY(draft, "Squeeze", columns_of(draft, regions, 0, 1), sn_draft_int(draft, 1)),
        SNUG_INT64);
    sn_value *low = columns_of(draft, regions, 1, 3);
    sn_value *high = columns_of(draft, regions, 3, 5);
    sn_value *area =
        SN_APPLY(draft, "ReduceProd", SN_APPLY(draft, "Sub", high, low), sn_draft_int(draft, 1));
    sn_value *finest = sn_draft_float(draft, (float)sn_draft_take_int(draft, "finest_scale", 56));
    sn_value *size =
        SN_APPLY(draft, "Add", SN_APPLY(draft, "Div", SN_APPLY(draft, "Sqrt", area), finest),
                 sn_draft_float(draft, 1e-6f));
    size = SN_APPLY(draft, "Unsqueeze", size, SN_INTS(draft, 2, 3));
    float factor = sn_draft_take_float(draft, "roi_scale_factor", -1);
    sn_value *corners =
        factor > 0 ? rescaled(draft, low, high, factor) : columns_of(draft, regions, 1, 5);

    const char *mode = pooling_modes[sn_draft_take_int(draft, "pool_mode", 1) != 0];
    const char *corner_mode = corner_modes[sn_draft_take_int(draft, "aligned", 1) != 0];
    int64_t height = sn_draft_take_int(draft, "output_height", 7);
    int64_t width = sn_draft_take_int(draft, "output_width", 7);
    int64_t samples = sn_draft_take_int(draft, "sampling_ratio", 0);
    sn_value *result = NULL;
    float least = 1;
    for (int level = 0; level < node->input_count - 1; level++) {
        sn_value *own = SN_APPLY(draft, "RoiAlign", node->inputs[1 + level], corners, pictures);
        sn_draft_with_string(draft, own, "mode", mode);
        sn_draft_with_string(draft, own, "coordinate_transformation_mode", corner_mode);
        sn_draft_with_int(draft, own, "output_height", height);
        sn_draft_with_int(draft, own, "output_width", width);
        sn_draft_with_int(draft, own, "sampling_ratio", SN_MAX(samples, 0));
        sn_draft_with_float(draft, own, "spatial_scale", 1 / ((const float *)strides->data)[level]);
        sn_value *reaches = SN_APPLY(draft, "GreaterOrEqual", size, sn_draft_float(draft, least));
        result = level == 0 ? own : SN_APPLY(draft, "Where", reaches, own, result);
        least *= 2;
    }
    return SN_FINISH(draft, result);
}

/* The rest. */

/* The indices' rank decides the axis, and is not known yet, so both inputs go through rank 3. */
static snug_status lower_gather_topk(sn_onnx_draft *draft) {
    sn_value *data = draft->node->inputs[0];
    sn_value *indices = draft->node->inputs[1];
    sn_value *shape = SN_APPLY(draft, "Shape", data);
    sn_value *rank = SN_APPLY(draft, "Shape", SN_APPLY(draft, "Shape", indices));
    sn_value *length =
        SN_APPLY(draft, "Gather", shape, SN_APPLY(draft, "Sub", rank, sn_draft_int(draft, 1)));
    sn_value *inner = SN_APPLY(draft, "Slice", shape, rank, sn_draft_int(draft, SN_MAX_RANK));
    sn_value *rows = SN_APPLY(draft, "ReduceProd", sn_draft_sizes(draft, indices, 0, -1));
    sn_value *lists = SN_RESHAPE(draft, data, rows, length, SN_APPLY(draft, "ReduceProd", inner));
    sn_value *places =
        SN_RESHAPE(draft, indices, rows, sn_draft_sizes(draft, indices, -1, SN_MAX_RANK),
                   sn_draft_int(draft, 1));
    sn_value *result =
        sn_draft_with_int(draft, SN_APPLY(draft, "GatherND", lists, places), "batch_dims", 1);
    return SN_FINISH(draft, SN_RESHAPE(draft, result, SN_APPLY(draft, "Shape", indices), inner));
}

/* Each position along one side times the stride, as [positions, 1, 4], in x or in y. */
static sn_value *grid_shifts(sn_onnx_draft *draft, int input, const char *stride_name,
                             int coordinate) {
    float steps[4] = {0};
    steps[coordinate] = steps[coordinate + 2] = (float)sn_draft_take_int(draft, stride_name, 1);
    sn_value *positions =
        sn_draft_range(draft, sn_draft_sizes(draft, draft->node->inputs[input], 0, 1));
    positions = SN_APPLY(draft, "Unsqueeze", sn_draft_cast(draft, positions, SNUG_FLOAT32),
                         SN_INTS(draft, 1, 2));
    sn_value *shifts =
        SN_APPLY(draft, "Mul", positions, sn_draft_constant(draft, SNUG_FLOAT32, 1, steps, 4));
    return SN_APPLY(draft, "CastLike", shifts, draft->node->inputs[0]);
}

static snug_status lower_grid_priors(sn_onnx_draft *draft) {
    sn_value *rows =
        SN_APPLY(draft, "Unsqueeze", grid_shifts(draft, 1, "stride_h", 1), sn_draft_int(draft, 1));
    sn_value *row =
        SN_APPLY(draft, "Add", draft->node->inputs[0], grid_shifts(draft, 2, "stride_w", 0));
    return SN_FINISH(draft, SN_APPLY(draft, "Reshape", SN_APPLY(draft, "Add", rows, row),
                                     SN_INTS(draft, -1, 4)));
}

static snug_status lower_grid_sampler(sn_onnx_draft *draft) {
    static const char *const modes[] = {"linear", "nearest", "cubic"};
    static const char *const paddings[] = {"zeros", "border", "reflection"};
    sn_value *result = sn_draft_node(draft, "GridSample", draft->node->inputs, 2);
    choose_word(draft, result, "interpolation_mode", 0, "mode", modes, 3);
    choose_word(draft, result, "padding_mode", 0, "padding_mode", paddings, 3);
    rename_onto(draft, result, "align_corners", "align_corners");
    return SN_FINISH(draft, result);
}

static snug_status lower_instance_norm(sn_onnx_draft *draft) {
    sn_value *result = sn_draft_node(draft, "InstanceNormalization", draft->node->inputs, 3);
    rename_onto(draft, result, "epsilon", "epsilon");
    return SN_FINISH(draft, result);
}

static snug_status lower_bicubic(sn_onnx_draft *draft) {
    static const char *const transforms[] = {"half_pixel", "align_corners"};
    const sn_attribute *given = sn_draft_take(draft, "scale_factor", SN_ATTRIBUTE_FLOATS);
    SN_TRY(draft->status);
    if (given == NULL || given->count < 1 || given->count > 2) {
        return sn_fail(SNUG_INVALID_MODEL, "attribute 'scale_factor' must hold 1 or 2 values");
    }
    const float *factors = given->data;
    const float scales[] = {1, 1, factors[0], factors[given->count - 1]};
    sn_value *result = SN_APPLY(draft, "Resize", draft->node->inputs[0], NULL,
                                sn_draft_constant(draft, SNUG_FLOAT32, 1, scales, 4));
    choose_word(draft, result, "align_corners", 0, "coordinate_transformation_mode", transforms, 2);
    return SN_FINISH(draft, sn_draft_with_string(draft, result, "mode", "cubic"));
}

/* TensorRT's INT4 pair dates from before ONNX had the type, so its values are held in int8. */
static snug_status lower_int4_dequantize(sn_onnx_draft *draft) {
    sn_node_remove_attribute(draft->node, "trt_high_precision_dtype");
    return sn_lower_quantization_as(draft, "DequantizeLinear");
}

static snug_status lower_int4_quantize(sn_onnx_draft *draft) {
    sn_node_remove_attribute(draft->node, "trt_high_precision_dtype");
    SN_TRY(sn_node_set_int(draft->node, "output_dtype", SNUG_INT8));
    SN_TRY(sn_lower_quantization_as(draft, "QuantizeLinear"));
    sn_value *const *inputs = draft->node->inputs;
    sn_value *bytes =
        sn_draft_with_rest(draft, SN_APPLY(draft, "QuantizeLinear", inputs[0], inputs[1]));
    sn_value *least = sn_draft_constant(draft, SNUG_INT8, 0, &(int8_t){-8}, 1);
    sn_value *most = sn_draft_constant(draft, SNUG_INT8, 0, &(int8_t){7}, 1);
    return SN_FINISH(draft, SN_APPLY(draft, "Clip", bytes, least, most));
}

const sn_foreign_op sn_tensorrt_plugins[] = {
    {"GatherTopk", lower_gather_topk, 2, 2},
    {"grid_sampler", lower_grid_sampler, 2, 2},
    {"GridPriorsTRT", lower_grid_priors, 3, 3},
    {"MMCVDeformConv2d", lower_deform_conv, 3, 3},
    {"MMCVModulatedDeformConv2d", lower_modulated_deform_conv, 4, 5},
    {"MMCVMultiLevelRoiAlign", lower_multi_level_roi_align, 2, SN_VARIADIC},
    {"MMCVMultiScaleDeformableAttention", lower_merged_deformable_attention, 5, 5},
    {"ModulatedDeformConv2d", lower_modulated_deform_conv, 4, 5},
    {"MultiscaleDeformableAttnPlugin_TRT", lower_deformable_attention, 5, 5},
    {"ROIAlign_TRT", lower_roi_align, 3, 3},
    {"ScaledDotProductAttentionTRT", lower_dot_product_attention, 3, 4},
    {"TRT_FP8DequantizeLinear", sn_lower_fp8_dequantize, 2, 2},
    {"TRT_FP8QuantizeLinear", sn_lower_fp8_quantize, 2, 2},
    {"TRT_INT4DequantizeLinear", lower_int4_dequantize, 2, 2},
    {"TRT_INT4QuantizeLinear", lower_int4_quantize, 2, 2},
    {"TRTBicubicInterpolate", lower_bicubic, 1, 1},
    {"TRTInstanceNormalization", lower_instance_norm, 3, 3},
    {0},
};
