/* SummedLayerNorm: a residual addition with the LayerNormalization after it. */
#include "ops/elements.h"
#include "ops/expect.h"
#include "ops/fused/fused.h"

static snug_status summed_shapes(const sn_infer *infer) {
    SN_TRY(sn_check_least_rank(infer, 0, 1));
    const sn_type *input = &infer->inputs[0].type;
    sn_dim length = input->dims[input->rank - 1];
    if (!sn_type_same_shape(input, &infer->inputs[1].type) ||
        !sn_fact_has_length(&infer->inputs[SN_SUMMED_SCALE], length) ||
        !sn_fact_has_length(sn_infer_input(infer, SN_SUMMED_SHIFT), length)) {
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
