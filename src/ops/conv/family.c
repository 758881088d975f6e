/* Conv and ConvTranspose. */
#include <inttypes.h>

#include "ops/conv/epilogue.h"
#include "ops/conv/geometry.h"
#include "ops/elements.h"
#include "ops/elementwise/pointwise.h"
#include "ops/expect.h"
#include "ops/registry.h"

/* With `result_dtype`, which the passes set, a 16-bit network reads a float32 picture as it is. */
static snug_status convolution_dtypes(const sn_infer *infer) {
    SN_TRY(sn_dtypes_real(infer));
    return sn_read_dtype(infer->node, "result_dtype", infer->inputs[0].type.dtype,
                         &infer->outputs[0].dtype);
}

snug_status sn_infer_convolution(const sn_infer *infer) {
    const sn_type *input = &infer->inputs[0].type;
    const sn_type *weights = &infer->inputs[1].type;
    SN_TRY(sn_infer_window(infer, weights));

    int64_t groups = sn_node_int(infer->node, "group", 1);
    sn_dim whole = weights->dims[0];
    sn_dim grouped = sn_dim_mul(infer->dims, weights->dims[1], groups);
    if (sn_dim_known(whole) && whole % groups != 0) {
        return sn_reject("the weights %s do not divide into %" PRId64 " groups",
                         SN_SHAPE_OF(weights), groups);
    }
    bool transposed = sn_node_is(infer->node, "ConvTranspose");
    sn_dim channels = transposed ? whole : grouped;
    if (sn_dim_conflict(input->dims[1], channels)) {
        return sn_reject("the input %s has %" PRId64 " channels, but the weights %s take %" PRId64,
                         SN_SHAPE_OF(input), input->dims[1], SN_SHAPE_OF(weights), channels);
    }
    infer->outputs[0].dims[1] = transposed ? grouped : whole;
    return sn_check_epilogue(infer, 1);
}

static snug_status run_convolution(const sn_call *call) {
    sn_conv_args args = {
        .output = call->outputs[0],
        .input = call->inputs[0],
        .weights = call->inputs[1],
        .bias = sn_input_or_absent(call, SN_BIAS_INPUT),
        .residual = sn_input_or_absent(call, SN_RESIDUAL_INPUT),
        .window = sn_node_window(call->node, &call->inputs[0], &call->inputs[1]),
        .activation = sn_node_activation(call->node),
        .tail = sn_call_epilogue_tail(call),
        .transposed = sn_node_is(call->node, "ConvTranspose"),
    };
    return SN_LAUNCH(call, conv, &args, sn_tensor_count(&args.output));
}

static int convolution_rows(const sn_node *node, int axis, int input) {
    return sn_rows_per_sample(node, axis, input == SN_RESIDUAL_INPUT ? 0 : input);
}

#define CONVOLUTION(op_name, inputs, own_attributes)                                               \
    &(const sn_op) {                                                                               \
        .name = op_name,                                                                           \
        .attributes = own_attributes " " SN_WINDOW_ATTRIBUTES " " SN_ACTIVATION_ATTRIBUTES,        \
        .min_inputs = 2, .max_inputs = (inputs), .max_outputs = 1,                                 \
        .precision = SN_PRECISION_LAYER, .layout = SN_PREFERS_CHANNELS_LAST,                       \
        .rows = convolution_rows, .region = &sn_convolution_region,                                \
        .infer_dtypes = convolution_dtypes, .infer_shapes = sn_infer_convolution,                  \
        .run = run_convolution,                                                                    \
    }

const sn_op *const sn_conv_ops[] = {
    CONVOLUTION("Conv", 5, "group:i result_dtype:i " SN_TAIL_ATTRIBUTES),
    CONVOLUTION("ConvTranspose", 4, "group:i output_padding:I output_shape:I"),
    NULL,
};
