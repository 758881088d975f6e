/* EncodeFp8 and DecodeFp8: the casts at the edges of the layers that compute in FP8. */
#include "ops/elements.h"
#include "ops/expect.h"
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
