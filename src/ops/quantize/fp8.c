/* EncodeFp8, DecodeFp8 and LayerNormFp8: the casts at the edges of the layers that compute in FP8.
 */
#include "ops/elements.h"
#include "ops/expect.h"
#include "ops/fused/fused.h"
#include "ops/quantize/layer.h"
#include "ops/walk.h"

static snug_status encode_dtypes(const sn_infer *infer) {
    infer->outputs[0].dtype = SNUG_UINT8;
    return sn_expect_reals(infer, 0);
}

static snug_status decode_dtypes(const sn_infer *infer) {
    return sn_read_dtype(infer->node, "result_dtype", SNUG_FLOAT32, &infer->outputs[0].dtype);
}

static snug_status run_cast(const sn_call *call) {
    sn_recode_args args = {.output = call->outputs[0], .input = call->inputs[0]};
    sn_coding *coding = sn_node_is(call->node, "EncodeFp8") ? &args.to : &args.from;
    *coding = (sn_coding){SN_FORMAT_FP8, sn_node_float(call->node, "scale", 1), 0};
    SN_WALK_TOGETHER(&args.output, &args.input);
    return SN_LAUNCH(call, recode, &args, sn_tensor_count(&args.output));
}

#define FP8_CAST(op_name, own_attributes, dtypes)                                                  \
    {                                                                                              \
        .name = op_name, .attributes = own_attributes, .min_inputs = 1, .max_inputs = 1,           \
        .max_outputs = 1, .flags = SN_OP_INTERNAL, .layout = SN_PREFERS_OUTPUT_LAYOUT,             \
        .rows = sn_rows_broadcast, .infer_dtypes = dtypes, .infer_shapes = sn_shapes_like_input,   \
        .run = run_cast,                                                                           \
    }

const sn_op sn_encode_fp8_op = FP8_CAST("EncodeFp8", "scale:f", encode_dtypes);
const sn_op sn_decode_fp8_op = FP8_CAST("DecodeFp8", "scale:f result_dtype:i", decode_dtypes);

static snug_status norm_shapes(const sn_infer *infer) {
    SN_TRY(sn_check_least_rank(infer, 0, 1));
    const sn_type *input = &infer->inputs[0].type;
    for (int i = 1; i < infer->node->input_count; i++) {
        if (!sn_fact_has_length(sn_infer_input(infer, i), input->dims[input->rank - 1])) {
            return sn_reject("the input %s does not suit the weights", SN_SHAPE_OF(input));
        }
    }
    return sn_shapes_like_input(infer);
}

static int norm_rows(const sn_node *node, int axis, int input) {
    return axis < node->outputs[0]->type.rank - 1 ? sn_rows_broadcast(node, axis, input)
                                                  : SN_ROWS_MIXED;
}

static snug_status run_norm(const sn_call *call) {
    const sn_encode_norm_args args = {
        .output = call->outputs[0],
        .input = call->inputs[0],
        .gains = call->inputs[1],
        .shifts = sn_input_or_absent(call, 2),
        .to = {SN_FORMAT_FP8, sn_node_float(call->node, "scale", 1), 0},
        .epsilon = sn_node_float(call->node, "epsilon", 0),
    };
    return SN_LAUNCH(call, encode_norm, &args,
                     sn_dim_product(NULL, args.input.dims, args.input.rank - 1));
}

const sn_op sn_layer_norm_fp8_op = {
    .name = "LayerNormFp8",
    .attributes = "scale:f epsilon:f",
    .min_inputs = 2,
    .max_inputs = 3,
    .max_outputs = 1,
    .flags = SN_OP_INTERNAL,
    .layout = SN_PREFERS_ROW_MAJOR,
    .rows = norm_rows,
    .infer_dtypes = encode_dtypes,
    .infer_shapes = norm_shapes,
    .run = run_norm,
};
