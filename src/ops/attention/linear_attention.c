/* LinearAttention and CausalConvWithState, which carry a state from one call to the next. */
#include <inttypes.h>

#include "ops/elements.h"
#include "ops/expect.h"

enum {
    QUERIES,
    KEYS,
    VALUES,
    STATE,
    DECAY,
    BETA,
    INPUT_COUNT
};

static snug_status linear_dtypes(const sn_infer *infer) {
    static const char *const rules[] = {"gated_delta", "gated", "delta", "linear", NULL};
    int rule = 0;
    SN_TRY(sn_read_word(infer->node, "update_rule", rules, &rule));
    bool gated = strstr(rules[rule], "gated") != NULL;
    bool delta = strstr(rules[rule], "delta") != NULL;
    if (gated != (sn_infer_input(infer, DECAY) != NULL) ||
        delta != (sn_infer_input(infer, BETA) != NULL)) {
        return sn_reject("the rule '%s' takes %s decay and %s beta", rules[rule],
                         gated ? "a" : "no", delta ? "a" : "no");
    }
    SN_TRY(sn_dtypes_real_but(infer, 0));
    const sn_fact *state = sn_infer_input(infer, STATE);
    for (int output = 1; state != NULL && output < infer->node->output_count; output++) {
        infer->outputs[output].dtype = state->type.dtype;
    }
    return SNUG_OK;
}

typedef struct head_counts {
    int64_t queries, keys, values, outputs;
} head_counts;

static head_counts heads_of(const sn_node *node) {
    int64_t queries = sn_dim_number(sn_node_int(node, "q_num_heads", 0));
    int64_t keys = sn_dim_number(sn_node_int(node, "kv_num_heads", 0));
    int64_t values = sn_dim_number(sn_node_int(node, "v_num_heads", 0));
    return values != 0 ? (head_counts){queries, keys, values, values}
                       : (head_counts){queries, keys, keys, queries};
}

static snug_status check_heads(head_counts heads) {
    if (heads.keys < 1 || heads.queries < 1 || heads.values < 1 ||
        heads.queries % heads.keys != 0 || heads.values % heads.keys != 0 ||
        heads.outputs % heads.queries != 0 ||
        (heads.values != heads.keys && heads.queries != heads.keys)) {
        return sn_reject("%" PRId64 " query, %" PRId64 " key and %" PRId64
                         " value heads do not fit together",
                         heads.queries, heads.keys, heads.values);
    }
    return SNUG_OK;
}

/* [batch, length, either of two widths]. */
static snug_status check_gate(const sn_infer *infer, int input, const char *name, sn_dim one,
                              sn_dim other) {
    const sn_dim *queries = infer->inputs[QUERIES].type.dims;
    const sn_fact *gate = sn_infer_input(infer, input);
    bool is_other =
        gate != NULL && gate->type.rank == 3 && sn_dim_conflict(gate->type.dims[2], one);
    return SN_EXPECT(infer, input, name, queries[0], queries[1], is_other ? other : one);
}

static snug_status linear_shapes(const sn_infer *infer) {
    head_counts heads = heads_of(infer->node);
    SN_TRY(check_heads(heads));
    SN_TRY(sn_expect_rank(infer, QUERIES, "query", 3));
    SN_TRY(sn_expect_rank(infer, VALUES, "value", 3));
    const sn_dim *queries = infer->inputs[QUERIES].type.dims;
    const sn_dim *values = infer->inputs[VALUES].type.dims;
    sn_dim batch = queries[0];
    sn_dim length = queries[1];
    sn_dim depth = 0;
    sn_dim width = 0;
    SN_TRY(sn_divide_evenly(infer, queries[2], heads.queries, "q_num_heads", &depth));
    SN_TRY(sn_divide_evenly(infer, values[2], heads.values, "v_num_heads", &width));
    SN_TRY(
        SN_EXPECT(infer, KEYS, "key", batch, length, sn_dim_mul(infer->dims, heads.keys, depth)));
    SN_TRY(SN_EXPECT(infer, VALUES, "value", batch, length, values[2]));
    SN_TRY(SN_EXPECT(infer, STATE, "past_state", batch, heads.values, depth, width));
    SN_TRY(check_gate(infer, DECAY, "decay", heads.values,
                      sn_dim_mul(infer->dims, heads.values, depth)));
    SN_TRY(check_gate(infer, BETA, "beta", 1, heads.values));
    SN_SHAPE(infer, 0, batch, length, sn_dim_mul(infer->dims, heads.outputs, width));
    SN_SHAPE(infer, 1, batch, heads.values, depth, width);
    SN_SHAPE(infer, 2, batch, length, heads.values, depth, width);
    return SNUG_OK;
}

static int64_t column_count(const sn_call *call) {
    return call->inputs[VALUES].dims[0] * call->inputs[VALUES].dims[2];
}

static int64_t depth_of(const sn_call *call) {
    return call->inputs[KEYS].dims[2] / heads_of(call->node).keys;
}

static size_t linear_workspace(const sn_call *call) {
    return sn_workspace_bytes(column_count(call), depth_of(call) * (int64_t)sizeof(double));
}

static sn_tensor with_one_for_all(sn_tensor gate, int axis) {
    gate.strides[axis] = gate.dims[axis] == 1 ? 0 : gate.strides[axis];
    return gate;
}

static snug_status run_linear(const sn_call *call) {
    head_counts heads = heads_of(call->node);
    sn_tensor decay = sn_input_or_absent(call, DECAY);
    double scale = sn_node_float(call->node, "scale", 0);
    sn_linear_attention_args args = {
        .output = sn_tensor_by_heads(&call->outputs[0], heads.outputs),
        .last_state = sn_output_or_absent(call, 1),
        .states = sn_output_or_absent(call, 2),
        .queries = sn_tensor_by_heads(&call->inputs[QUERIES], heads.queries),
        .keys = sn_tensor_by_heads(&call->inputs[KEYS], heads.keys),
        .values = sn_tensor_by_heads(&call->inputs[VALUES], heads.values),
        .first_state = sn_input_or_absent(call, STATE),
        .decay = with_one_for_all(sn_tensor_by_heads(&decay, heads.values), 3),
        .beta = with_one_for_all(sn_input_or_absent(call, BETA), 2),
        .columns = call->workspace,
        .scale = scale != 0 ? scale : 1 / sqrt((double)SN_MAX(depth_of(call), 1)),
    };
    return SN_LAUNCH(call, linear_attention, &args, column_count(call));
}

const sn_op sn_linear_attention_op = {
    .name = "LinearAttention",
    .attributes = "chunk_size:i kv_num_heads:i q_num_heads:i scale:f update_rule:s v_num_heads:i",
    .min_inputs = 3,
    .max_inputs = INPUT_COUNT,
    .max_outputs = 3,
    .infer_dtypes = linear_dtypes,
    .infer_shapes = linear_shapes,
    .run = run_linear,
    .workspace = linear_workspace,
};

enum {
    SIGNAL,
    WEIGHTS,
    BIAS,
    HISTORY
};

static const char *const activations[] = {"none", "silu", "swish", NULL};

static snug_status causal_shapes(const sn_infer *infer) {
    int activation = 0;
    SN_TRY(sn_read_word(infer->node, "activation", activations, &activation));
    SN_TRY(sn_expect_rank(infer, SIGNAL, "input", 3));
    SN_TRY(sn_expect_rank(infer, WEIGHTS, "weight", 3));
    const sn_dim *input = infer->inputs[SIGNAL].type.dims;
    sn_dim taps = infer->inputs[WEIGHTS].type.dims[2];
    int64_t dilation = sn_node_int(infer->node, "dilation", 1);
    if (taps == 0 || dilation < 1) {
        return sn_reject("the kernel's size and its dilation must be positive");
    }
    sn_dim history = sn_dim_mul(infer->dims, sn_dim_sub(infer->dims, taps, 1), dilation);
    if (sn_dim_known(history) && history > (int64_t)SN_MAX_BYTES) {
        return sn_reject("a dilation of %" PRId64 " is too large", dilation);
    }
    SN_TRY(SN_EXPECT(infer, WEIGHTS, "weight", input[1], 1, taps));
    SN_TRY(SN_EXPECT(infer, BIAS, "bias", input[1]));
    SN_TRY(SN_EXPECT(infer, HISTORY, "past_state", input[0], input[1], history));
    SN_SHAPE(infer, 1, input[0], input[1], history);
    return sn_shapes_like_input(infer);
}

static snug_status causal_dtypes(const sn_infer *infer) {
    return sn_dtypes_real_but(infer, 0);
}

static snug_status run_causal(const sn_call *call) {
    int64_t dilation = sn_node_int(call->node, "dilation", 1);
    sn_causal_conv_args args = {
        .output = call->outputs[0],
        .last_state = sn_output_or_absent(call, 1),
        .input = call->inputs[SIGNAL],
        .weights = call->inputs[WEIGHTS],
        .bias = sn_input_or_absent(call, BIAS),
        .first_state = sn_input_or_absent(call, HISTORY),
        .dilation = dilation,
        .history = (call->inputs[WEIGHTS].dims[2] - 1) * dilation,
        .silu = sn_node_word(call->node, "activation", activations) != 0,
    };
    const int64_t *dims = args.input.dims;
    return SN_LAUNCH(call, causal_conv, &args,
                     dims[0] * dims[1] * (dims[2] + args.last_state.dims[2]));
}

const sn_op sn_causal_conv_op = {
    .name = "CausalConvWithState",
    .attributes = "activation:s dilation:i",
    .min_inputs = 2,
    .max_inputs = 4,
    .max_outputs = 2,
    .infer_dtypes = causal_dtypes,
    .infer_shapes = causal_shapes,
    .run = run_causal,
};
