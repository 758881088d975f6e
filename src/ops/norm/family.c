/* The normalisations, and Softmax with its relatives. */
#include <inttypes.h>

#include "ops/elements.h"
#include "ops/elementwise/pointwise.h"
#include "ops/norm/rows.h"
#include "ops/region.h"
#include "ops/registry.h"
#include "ops/rules.h"

/* Operators along `axis`. */

static snug_status axis_shapes(const sn_infer *infer) {
    const sn_type *input = &infer->inputs[0].type;
    int axis;
    SN_TRY(sn_resolve_axis(sn_node_int(infer->node, "axis", -1), input->rank, &axis));
    return sn_shapes_like_input(infer);
}

static snug_status lp_shapes(const sn_infer *infer) {
    int64_t power = sn_node_int(infer->node, "p", 2);
    if (power != 1 && power != 2) {
        return sn_reject("p is %" PRId64 ", but must be 1 or 2", power);
    }
    return axis_shapes(infer);
}

static snug_status layer_dtypes(const sn_infer *infer) {
    enum {
        ONNX_BFLOAT16 = 16
    };
    SN_TRY(sn_dtypes_real(infer));
    bool brief = sn_node_int(infer->node, "stash_type", 1) == ONNX_BFLOAT16;
    for (int output = 1; output < infer->node->output_count; output++) {
        infer->outputs[output].dtype = brief ? SNUG_BFLOAT16 : SNUG_FLOAT32;
    }
    return SNUG_OK;
}

static snug_status layer_shapes(const sn_infer *infer) {
    const sn_type *input = &infer->inputs[0].type;
    SN_TRY(axis_shapes(infer));
    for (int index = 1; index < infer->node->input_count; index++) {
        const sn_fact *parameter = sn_infer_input(infer, index);
        if (parameter != NULL) {
            SN_TRY_IN(sn_check_stretches(&parameter->type, input), index == 1 ? "scale" : "bias");
        }
    }
    for (int output = 1; output < infer->node->output_count; output++) {
        sn_copy_shape(&infer->outputs[output], input);
        for (int axis = sn_node_axis(infer->node, -1, input->rank); axis < input->rank; axis++) {
            infer->outputs[output].dims[axis] = 1;
        }
    }
    return SNUG_OK;
}

static snug_status mean_variance_shapes(const sn_infer *infer) {
    unsigned axes;
    SN_TRY(sn_mean_variance_axes(infer->node, infer->inputs[0].type.rank, &axes));
    return sn_shapes_like_input(infer);
}

/* Operators over channels. */

static snug_status check_parameters(const sn_infer *infer, sn_dim channels) {
    static const char *const names[] = {"input", "scale", "bias", "mean", "variance"};
    const sn_type *input = &infer->inputs[0].type;
    for (int index = 1; index < infer->node->input_count; index++) {
        const sn_type *parameter = &infer->inputs[index].type;
        if (parameter->rank != 1 || sn_dim_conflict(parameter->dims[0], channels)) {
            return sn_reject("the %s is %s, but needs one element per channel of the input %s",
                             names[index], SN_SHAPE_OF(parameter), SN_SHAPE_OF(input));
        }
    }
    return SNUG_OK;
}

static snug_status channel_shapes(const sn_infer *infer) {
    const sn_type *input = &infer->inputs[0].type;
    if (input->rank < 2) {
        return sn_reject("the input needs a batch and channels, but is %s", SN_SHAPE_OF(input));
    }
    SN_TRY(check_parameters(infer, input->dims[1]));
    return sn_shapes_like_input(infer);
}

static snug_status group_shapes(const sn_infer *infer) {
    SN_TRY(channel_shapes(infer));
    const sn_type *input = &infer->inputs[0].type;
    int64_t groups = sn_node_int(infer->node, "num_groups", 0);
    if (groups < 1 || (sn_dim_known(input->dims[1]) && input->dims[1] % groups != 0)) {
        return sn_reject("the channels of the input %s do not divide into %" PRId64 " groups",
                         SN_SHAPE_OF(input), groups);
    }
    if (input->rank == SN_MAX_RANK) {
        return sn_reject("the input has %d axes, but at most %d can be split into groups",
                         input->rank, SN_MAX_RANK - 1);
    }
    return SNUG_OK;
}

static snug_status find_rescalings(const sn_call *call) {
    const sn_tensor *moments = &call->inputs[0];
    int64_t channels = moments->dims[1];
    const sn_norm_rescaling_args args = {
        .rescalings = call->outputs[0].data,
        .moments = moments->data,
        .scale = call->inputs[1],
        .bias = call->inputs[2],
        .group_channels = channels / sn_node_int(call->node, "num_groups", channels),
        .epsilon = sn_node_float(call->node, "epsilon", 1e-5f),
    };
    return SN_LAUNCH(call, norm_rescaling, &args, moments->dims[0] * channels);
}

static const sn_region_rule group_region = {.find_rescalings = find_rescalings, .activates = true};

static snug_status batch_dtypes(const sn_infer *infer) {
    if (sn_node_int(infer->node, "training_mode", 0) != 0 || infer->node->output_count > 1) {
        return sn_fail(SNUG_UNSUPPORTED,
                       "training mode is not supported; export the model for inference");
    }
    return sn_dtypes_real(infer);
}

/* A one-dimensional input is a batch with one channel. */
static snug_status batch_shapes(const sn_infer *infer) {
    if (infer->inputs[0].type.rank != 1) {
        return channel_shapes(infer);
    }
    SN_TRY(check_parameters(infer, 1));
    return sn_shapes_like_input(infer);
}

static snug_status run_batch(const sn_call *call) {
    sn_batch_norm_args args = {
        .output = call->outputs[0],
        .input = call->inputs[0],
        .scale = call->inputs[1],
        .bias = call->inputs[2],
        .mean = call->inputs[3],
        .variance = call->inputs[4],
        .epsilon = sn_node_float(call->node, "epsilon", 1e-5f),
    };
    return SN_LAUNCH(call, batch_norm, &args, sn_tensor_count(&args.output));
}

static snug_status local_response_shapes(const sn_infer *infer) {
    int64_t size = sn_node_int(infer->node, "size", 0);
    if (size < 1) {
        return sn_reject("size is %" PRId64 ", but must be at least 1", size);
    }
    return channel_shapes(infer);
}

static snug_status run_local_response(const sn_call *call) {
    sn_local_response_args args = {
        .output = call->outputs[0],
        .input = call->inputs[0],
        .size = sn_node_int(call->node, "size", 1),
        .alpha = sn_node_float(call->node, "alpha", 1e-4f),
        .beta = sn_node_float(call->node, "beta", 0.75f),
        .bias = sn_node_float(call->node, "bias", 1),
    };
    return SN_LAUNCH(call, local_response, &args, sn_tensor_count(&args.output));
}

static const sn_op batch_normalization = {
    .name = "BatchNormalization",
    .attributes = "epsilon:f momentum:f training_mode:i",
    .min_inputs = 5,
    .max_inputs = 5,
    .max_outputs = 3,
    .layout = SN_PREFERS_OUTPUT_LAYOUT,
    .rows = sn_rows_per_sample,
    .infer_dtypes = batch_dtypes,
    .infer_shapes = batch_shapes,
    .run = run_batch,
};

static const sn_op local_response_normalization = {
    .name = "LRN",
    .attributes = "alpha:f beta:f bias:f size:i",
    .min_inputs = 1,
    .max_inputs = 1,
    .max_outputs = 1,
    .rows = sn_rows_per_sample,
    .infer_dtypes = sn_dtypes_real,
    .infer_shapes = local_response_shapes,
    .run = run_local_response,
};

/* Some of these operators work on every axis from theirs on. */
static int axis_rows(const sn_node *node, int axis, int input) {
    bool before = axis < sn_node_axis(node, -1, node->inputs[0]->type.rank);
    return before ? sn_rows_broadcast(node, axis, input) : SN_ROWS_MIXED;
}

static int softmax_rows(const sn_node *node, int axis, int input) {
    if (sn_node_int(node, "flatten_from_axis", 0) != 0) {
        return axis_rows(node, axis, input);
    }
    return sn_rows_beside(sn_node_axis(node, -1, node->inputs[0]->type.rank), axis, input);
}

static const sn_op layer_normalization = {
    .name = "LayerNormalization",
    .attributes = "axis:i epsilon:f stash_type:i",
    .min_inputs = 1,
    .max_inputs = 3,
    .max_outputs = 3,
    .precision = SN_PRECISION_NORM,
    .rows = axis_rows,
    .infer_dtypes = layer_dtypes,
    .infer_shapes = layer_shapes,
    .run = sn_norm_run,
    .workspace = sn_norm_workspace,
};

#define ROW_NORM(op_name, own_attributes, inputs, shapes, ...)                                     \
    &(const sn_op) {                                                                               \
        .name = op_name, .attributes = own_attributes, .min_inputs = inputs, .max_inputs = inputs, \
        .max_outputs = 1, .infer_dtypes = sn_dtypes_real, .infer_shapes = shapes,                  \
        .run = sn_norm_run, .workspace = sn_norm_workspace, __VA_ARGS__                            \
    }

const sn_op *const sn_norm_ops[] = {
    &batch_normalization,
    &layer_normalization,
    &local_response_normalization,
    ROW_NORM("GroupNormalization", "epsilon:f num_groups:i stash_type:i " SN_ACTIVATION_ATTRIBUTES,
             3, group_shapes, .precision = SN_PRECISION_NORM, .layout = SN_PREFERS_OUTPUT_LAYOUT,
             .rows = sn_rows_per_sample, .region = &group_region),
    ROW_NORM("InstanceNormalization", "epsilon:f " SN_ACTIVATION_ATTRIBUTES, 3, channel_shapes,
             .precision = SN_PRECISION_NORM, .layout = SN_PREFERS_OUTPUT_LAYOUT,
             .rows = sn_rows_per_sample, .region = &group_region),
    ROW_NORM("LpNormalization", "axis:i p:i", 1, lp_shapes, .precision = SN_PRECISION_UNIT,
             .rows = axis_rows),
    ROW_NORM("MeanVarianceNormalization", "axes:I epsilon:f", 1, mean_variance_shapes,
             .rows = NULL),
    ROW_NORM("RMSNormalization", "axis:i epsilon:f stash_type:i", 2, layer_shapes,
             .precision = SN_PRECISION_NORM, .rows = axis_rows),
    ROW_NORM("Hardmax", "axis:i flatten_from_axis:i", 1, axis_shapes, .rows = softmax_rows),
    ROW_NORM("LogSoftmax", "axis:i flatten_from_axis:i", 1, axis_shapes, .rows = softmax_rows),
    ROW_NORM("Softmax", "axis:i flatten_from_axis:i", 1, axis_shapes,
             .precision = SN_PRECISION_UNIT, .rows = softmax_rows),
    NULL,
};
