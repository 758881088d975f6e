/* ScaledConcat and SummedLayerNorm, which join tensors and work on the result at once. */
#include "ops/elements.h"
#include "ops/expect.h"
#include "ops/fused/fused.h"

static bool has_length(const sn_fact *vector, sn_dim length) {
    return vector == NULL || (vector->type.rank == 1 && vector->type.dims[0] == length);
}

static snug_status scaled_shapes(const sn_infer *infer) {
    SN_TRY(sn_check_least_rank(infer, 0, 2));
    SN_TRY(sn_shapes_like_input(infer));
    sn_type *output = &infer->outputs[0];
    int parts = sn_scaled_parts(infer->node);
    for (int i = 1; i < parts; i++) {
        const sn_type *part = &infer->inputs[i].type;
        bool fits = part->rank == output->rank;
        for (int axis = 0; fits && axis < part->rank; axis++) {
            fits = axis == 1 || !sn_dim_conflict(part->dims[axis], output->dims[axis]);
        }
        if (!fits) {
            return sn_reject("cannot join %s and %s along axis 1",
                             SN_SHAPE_OF(&infer->inputs[0].type), SN_SHAPE_OF(part));
        }
        output->dims[1] = sn_dim_add(infer->dims, output->dims[1], part->dims[1]);
    }
    bool fits = has_length(&infer->inputs[parts], output->dims[1]) &&
                has_length(&infer->inputs[parts + 1], output->dims[1]);
    return fits ? SNUG_OK : sn_reject("the scale does not suit %s", SN_SHAPE_OF(output));
}

static snug_status run_scaled(const sn_call *call) {
    int parts = sn_scaled_parts(call->node);
    sn_scale_part_args args = {
        .output = call->outputs[0],
        .scale = call->inputs[parts],
        .shift = call->inputs[parts + 1],
        .activation = sn_node_activation(call->node),
    };
    for (int i = 0; i < parts; i++) {
        args.part = call->inputs[i];
        SN_TRY(SN_LAUNCH(call, scale_part, &args, sn_tensor_count(&args.part)));
        args.first_channel += args.part.dims[1];
    }
    return SNUG_OK;
}

static int scaled_rows(const sn_node *node, int axis, int input) {
    return axis == 0 ? sn_rows_broadcast(node, axis, input) : SN_ROWS_MIXED;
}

const sn_op sn_scaled_concat_op = {
    .name = "ScaledConcat",
    .attributes = SN_ACTIVATION_ATTRIBUTES,
    .min_inputs = 3,
    .max_inputs = SN_VARIADIC,
    .max_outputs = 1,
    .flags = SN_OP_INTERNAL,
    .layout = SN_PREFERS_CHANNELS_LAST,
    .rows = scaled_rows,
    .infer_dtypes = sn_dtypes_real,
    .infer_shapes = scaled_shapes,
    .run = run_scaled,
};

static snug_status summed_shapes(const sn_infer *infer) {
    SN_TRY(sn_check_least_rank(infer, 0, 1));
    const sn_type *input = &infer->inputs[0].type;
    sn_dim length = input->dims[input->rank - 1];
    if (!sn_type_same_shape(input, &infer->inputs[1].type) ||
        !has_length(&infer->inputs[SN_SUMMED_SCALE], length) ||
        !has_length(sn_infer_input(infer, SN_SUMMED_SHIFT), length)) {
        return sn_reject("the input %s does not suit the others", SN_SHAPE_OF(input));
    }
    for (int i = 0; i < infer->node->output_count; i++) {
        sn_copy_shape(&infer->outputs[i], input);
    }
    return SNUG_OK;
}

static snug_status run_summed(const sn_call *call) {
    sn_add_terms_args sum = {.terms = {call->inputs[0], call->inputs[1]}};
    for (int i = 0; i < call->node->output_count && sn_call_output(call, i) != NULL; i++) {
        sum.output = call->outputs[i];
        SN_TRY(SN_LAUNCH(call, add_terms, &sum, sn_tensor_count(&sum.output)));
    }
    int last = call->outputs[0].rank - 1;
    sn_normalize_pixels_args args = {
        .pixels = call->outputs[0],
        .scale = call->inputs[SN_SUMMED_SCALE],
        .shift = sn_input_or_absent(call, SN_SUMMED_SHIFT),
        .channel_stride = call->outputs[0].strides[last],
        .epsilon = sn_node_float(call->node, "epsilon", 0),
    };
    args.pixels.dims[last] = 1;
    return SN_LAUNCH(call, normalize_pixels, &args, sn_tensor_count(&args.pixels));
}

static int summed_rows(const sn_node *node, int axis, int input) {
    bool normalized = axis == node->outputs[0]->type.rank - 1;
    return normalized ? SN_ROWS_MIXED : sn_rows_broadcast(node, axis, input);
}

const sn_op sn_summed_layer_norm_op = {
    .name = "SummedLayerNorm",
    .attributes = "epsilon:f",
    .min_inputs = 3,
    .max_inputs = SN_SUMMED_INPUTS,
    .max_outputs = 2,
    .flags = SN_OP_INTERNAL,
    .layout = SN_PREFERS_ROW_MAJOR,
    .rows = summed_rows,
    .infer_dtypes = sn_dtypes_real,
    .infer_shapes = summed_shapes,
    .run = run_summed,
};
