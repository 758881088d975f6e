/* Attention, with every option of ONNX's. */
#include <inttypes.h>

#include "ops/elements.h"
#include "ops/expect.h"
#include "ops/walk.h"

enum {
    QUERIES,
    KEYS,
    VALUES,
    MASK,
    PAST_KEYS,
    PAST_VALUES,
    LENGTHS,
    INPUT_COUNT
};
enum {
    OUTPUT,
    PRESENT_KEYS,
    PRESENT_VALUES,
    SCORES,
    OUTPUT_COUNT
};

static snug_status attention_dtypes(const sn_infer *infer) {
    const sn_node *node = infer->node;
    int64_t shown = sn_node_int(node, "qk_matmul_output_mode", 0);
    if (shown < SN_SCORES_RAW || shown > SN_SCORES_WEIGHTS) {
        return sn_reject("qk_matmul_output_mode is %" PRId64 ", expected 0 to 3", shown);
    }
    bool has_past = sn_infer_input(infer, PAST_KEYS) != NULL;
    if (has_past != (sn_infer_input(infer, PAST_VALUES) != NULL) ||
        (has_past && sn_infer_input(infer, LENGTHS) != NULL)) {
        return sn_reject("past_key and past_value come together, and without nonpad_kv_seqlen");
    }
    SN_TRY(sn_check_integers(infer, LENGTHS, "nonpad_kv_seqlen"));
    SN_TRY(sn_dtypes_real_but(infer, SN_INPUT(MASK) | SN_INPUT(LENGTHS)));
    if (node->output_count > PRESENT_VALUES) {
        infer->outputs[PRESENT_VALUES].dtype = infer->inputs[VALUES].type.dtype;
    }
    return SNUG_OK;
}

/* An input's sizes as [batch, heads, length, width]. */
static snug_status split_heads(const sn_infer *infer, int input, const char *name, sn_dim *dims) {
    const sn_type *type = &infer->inputs[input].type;
    SN_TRY(sn_expect_rank(infer, input, name, infer->inputs[QUERIES].type.rank == 3 ? 3 : 4));
    if (type->rank == 4) {
        memcpy(dims, type->dims, 4 * sizeof *dims);
        return SNUG_OK;
    }
    const char *heads = input == QUERIES ? "q_num_heads" : "kv_num_heads";
    dims[0] = type->dims[0];
    dims[1] = sn_dim_number(sn_node_int(infer->node, heads, 0));
    dims[2] = type->dims[1];
    return sn_divide_evenly(infer, type->dims[2], dims[1], heads, &dims[3]);
}

/* A mask may stop short of the last keys, which it then hides. */
static snug_status check_mask(const sn_infer *infer, const sn_dim *queries, sn_dim keys) {
    const sn_fact *mask = sn_infer_input(infer, MASK);
    if (mask == NULL || mask->type.rank == 0) {
        return SNUG_OK;
    }
    sn_dim covered = mask->type.dims[mask->type.rank - 1];
    bool too_long = sn_dim_conflict(covered, keys) && covered > keys;
    sn_type scores = {.rank = 4,
                      .dims = {queries[0], queries[1], queries[2], too_long ? keys : covered}};
    SN_TRY_IN(sn_check_stretches(&mask->type, &scores), "attn_mask");
    return SNUG_OK;
}

static snug_status attention_shapes(const sn_infer *infer) {
    sn_dim queries[4] = {0};
    sn_dim keys[4] = {0};
    sn_dim values[4] = {0};
    sn_dim sharers = 0;
    SN_TRY(split_heads(infer, QUERIES, "Q", queries));
    SN_TRY(split_heads(infer, KEYS, "K", keys));
    SN_TRY(split_heads(infer, VALUES, "V", values));
    SN_TRY(sn_divide_evenly(infer, queries[1], keys[1], "kv_num_heads", &sharers));
    if (sn_dim_conflict(queries[0], keys[0]) || sn_dim_conflict(queries[3], keys[3]) ||
        sn_dim_conflict(keys[0], values[0]) || sn_dim_conflict(keys[1], values[1]) ||
        sn_dim_conflict(keys[2], values[2])) {
        return sn_reject("the queries %s, keys %s and values %s do not fit together",
                         sn_shape_text(4, queries).chars, sn_shape_text(4, keys).chars,
                         sn_shape_text(4, values).chars);
    }
    const sn_fact *cached = sn_infer_input(infer, PAST_KEYS);
    sn_dim past = cached != NULL && cached->type.rank == 4 ? cached->type.dims[2] : 0;
    sn_dim total = sn_dim_add(infer->dims, past, keys[2]);
    SN_TRY(SN_EXPECT(infer, PAST_KEYS, "past_key", keys[0], keys[1], past, keys[3]));
    SN_TRY(SN_EXPECT(infer, PAST_VALUES, "past_value", keys[0], keys[1], past, values[3]));
    SN_TRY(SN_EXPECT(infer, LENGTHS, "nonpad_kv_seqlen", queries[0]));
    SN_TRY(check_mask(infer, queries, total));
    if (infer->inputs[QUERIES].type.rank == 3) {
        SN_SHAPE(infer, OUTPUT, queries[0], queries[2],
                 sn_dim_mul(infer->dims, queries[1], values[3]));
    } else {
        SN_SHAPE(infer, OUTPUT, queries[0], queries[1], queries[2], values[3]);
    }
    SN_SHAPE(infer, PRESENT_KEYS, keys[0], keys[1], total, keys[3]);
    SN_SHAPE(infer, PRESENT_VALUES, keys[0], keys[1], total, values[3]);
    SN_SHAPE(infer, SCORES, queries[0], queries[1], queries[2], total);
    return SNUG_OK;
}

static size_t attention_workspace(const sn_call *call) {
    return sn_workspace_bytes(sn_tensor_count(&call->outputs[OUTPUT]), sizeof(double));
}

static snug_status extend_cache(const sn_call *call, int output, const sn_tensor *past,
                                const sn_tensor *fresh) {
    const sn_tensor *present = sn_call_output(call, output);
    if (present == NULL || sn_tensor_count(present) == 0) {
        return SNUG_OK;
    }
    sn_tensor part = sn_tensor_window(present, 2, 0, past->dims[2]);
    SN_TRY(past->dims[2] > 0 ? sn_launch_copy(call, &part, past) : SNUG_OK);
    part = sn_tensor_window(present, 2, past->dims[2], fresh->dims[2]);
    return sn_launch_copy(call, &part, fresh);
}

static sn_tensor stretched_mask(const sn_call *call, const sn_full_attention_args *args) {
    const sn_tensor *mask = sn_call_input(call, MASK);
    if (mask == NULL) {
        return (sn_tensor){0};
    }
    sn_tensor scores = args->queries;
    scores.dims[3] = mask->rank > 0 ? mask->dims[mask->rank - 1] : args->past + args->keys.dims[2];
    return sn_tensor_broadcast(mask, &scores);
}

static snug_status run_attention(const sn_call *call) {
    const sn_node *node = call->node;
    int64_t heads = sn_node_int(node, "q_num_heads", 1);
    int64_t key_heads = sn_node_int(node, "kv_num_heads", 1);
    bool causal = sn_node_int(node, "is_causal", 0) != 0;
    sn_full_attention_args args = {
        .output = sn_tensor_by_heads(&call->outputs[OUTPUT], heads),
        .scores = sn_output_or_absent(call, SCORES),
        .queries = sn_tensor_by_heads(&call->inputs[QUERIES], heads),
        .keys = sn_tensor_by_heads(&call->inputs[KEYS], key_heads),
        .values = sn_tensor_by_heads(&call->inputs[VALUES], key_heads),
        .past_keys = sn_input_or_absent(call, PAST_KEYS),
        .past_values = sn_input_or_absent(call, PAST_VALUES),
        .lengths = sn_input_or_absent(call, LENGTHS),
        .sums = call->workspace,
        .cap = sn_node_float(node, "softcap", 0),
        .left = sn_node_int(node, "left_window_size", -1),
        .right = causal ? 0 : sn_node_int(node, "right_window_size", -1),
        .shown = (int)sn_node_int(node, "qk_matmul_output_mode", 0),
    };
    const int64_t *queries = args.queries.dims;
    args.past = args.past_keys.dims[2];
    args.mask = stretched_mask(call, &args);
    args.scale = sn_node_attribute(node, "scale") != NULL ? sn_node_float(node, "scale", 1)
                                                          : 1 / sqrt((double)SN_MAX(queries[3], 1));
    SN_TRY(extend_cache(call, PRESENT_KEYS, &args.past_keys, &args.keys));
    SN_TRY(extend_cache(call, PRESENT_VALUES, &args.past_values, &args.values));
    return SN_LAUNCH(call, full_attention, &args, queries[0] * queries[1] * queries[2]);
}

/* The softmax is at least as precise as softmax_precision can ask. */
const sn_op sn_attention_op = {
    .name = "Attention",
    .attributes = "is_causal:i kv_num_heads:i left_window_size:i q_num_heads:i "
                  "qk_matmul_output_mode:i right_window_size:i scale:f softcap:f "
                  "softmax_precision:i",
    .min_inputs = 3,
    .max_inputs = INPUT_COUNT,
    .max_outputs = OUTPUT_COUNT,
    .infer_dtypes = attention_dtypes,
    .infer_shapes = attention_shapes,
    .run = run_attention,
    .workspace = attention_workspace,
};
